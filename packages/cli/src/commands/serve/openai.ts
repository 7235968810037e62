import { invalidArgument } from "@x/protocol/internal";
import type { Server, ServerTlsOptions } from "@x/stub";
import { GATEWAY_HELP, readGatewayOptions } from "../../gateway/flags.js";
import type { Gateway } from "../../gateway/listen.js";
import { MODEL_FLAGS, type ModelFlags } from "../../options/language-models.js";
import { wholeNumber } from "../../values.js";
import type { Draft } from "./draft.js";
import type { Flag } from "./flags.js";

const positive = wholeNumber(1, 2 ** 31 - 1);

function append(name: keyof ModelFlags | "apiKey"): Flag[2] {
  return (value, { openai }) => (openai[name] ??= []).push(value);
}

function setCount(name: "maxBodyBytes" | "maxRequests" | "defaultMaxTokens"): Flag[2] {
  return (value, { openai }) => (openai[name] = positive(value));
}

/** The flags of `xinfer serve` for the OpenAI API. */
export const OPENAI_FLAGS: readonly Flag[] = [
  [
    "openai-port <port>",
    "serve OpenAI's API too, with HTTP's TLS settings; 0 picks a free port",
    (value, { openai }) => (openai.port = wholeNumber(0, 65_535)(value)),
  ],
  [
    "openai-address <address>",
    "the address to listen on (the same as HTTP's)",
    (value, { openai }) => (openai.address = value),
  ],
  ["openai-api-key <key>", GATEWAY_HELP.apiKey, append("apiKey")],
  ["openai-max-body-bytes <n>", GATEWAY_HELP.maxBodyBytes, setCount("maxBodyBytes")],
  ["openai-max-requests <n>", GATEWAY_HELP.maxRequests, setCount("maxRequests")],
  ["default-max-tokens <n>", GATEWAY_HELP.defaultMaxTokens, setCount("defaultMaxTokens")],
  ...Object.entries(MODEL_FLAGS).map(([name, [usage, help]]): Flag => [usage, help, append(name as keyof ModelFlags)]),
];

/** Checks the flags before any model is loaded. Gives what opens the port, if they ask for one. */
export async function prepareGateway(
  { options, openai }: Draft,
  tls: ServerTlsOptions | undefined,
): Promise<((server: Server) => Promise<Gateway>) | undefined> {
  const { port, address: host = options.httpAddress ?? options.host ?? "127.0.0.1" } = openai;
  if (port === undefined) {
    if (Object.keys(openai).length > 0) throw invalidArgument("the flags of the OpenAI API need --openai-port");
    return undefined;
  }
  const handlerOptions = await readGatewayOptions(openai);
  // The gateway calls the server from inside, where no restriction applies.
  const restrictions = [...options.httpRestrictedApis, ...options.grpcRestrictedProtocols];
  if (handlerOptions.apiKey === undefined && restrictions.some(({ apis }) => apis.includes("inference")))
    throw invalidArgument("inference is restricted, and --openai-port would open it to anyone; add --openai-api-key");
  const { startGateway } = await import("../../gateway/listen.js");
  return (server) => startGateway(server.client, { ...handlerOptions, host, port, tls });
}
