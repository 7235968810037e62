import { setFlagsFromString } from "node:v8";
import type { Command } from "commander";
import { GATEWAY_HELP, type GatewayFlags, readGatewayOptions } from "../gateway/flags.js";
import { startGateway } from "../gateway/listen.js";
import { addConnectionOptions, connect, type ConnectionFlags } from "../options/connection.js";
import { addModelOptions } from "../options/language-models.js";
import { addExamples, repeated } from "../options/shared.js";
import { note, print } from "../output.js";
import { wholeNumber } from "../values.js";
import { readTls } from "./serve/tls.js";

interface Flags extends ConnectionFlags, GatewayFlags {
  readonly host: string;
  readonly port: number;
  readonly httpServerCert?: string;
  readonly httpServerKey?: string;
  readonly exitTimeoutSecs: number;
}

/** Over HTTP each answer holds a connection. The handler limits the requests, so the client need not. */
const MAX_CONNECTIONS = 65_536;
const positive = wholeNumber(1, 2 ** 31 - 1);

/** `xinfer openai`. */
export function define(command: Command): void {
  command
    .description("Serves OpenAI's API for the language and embedding models of another server.")
    .optionsGroup("Gateway:")
    .option("--host <address>", "the address to listen on; 0.0.0.0 for all interfaces", "127.0.0.1")
    .option("-p, --port <port>", "0 picks a free one", wholeNumber(0, 65_535), 9000)
    .option("--api-key <key>", GATEWAY_HELP.apiKey, repeated(String))
    .option("--max-body-bytes <n>", GATEWAY_HELP.maxBodyBytes, positive)
    .option("--max-requests <n>", GATEWAY_HELP.maxRequests, positive)
    .option("--http-server-cert <file>", "serve HTTPS with this certificate chain, as PEM")
    .option("--http-server-key <file>", "its private key")
    .option("--exit-timeout-secs <n>", "how long a shutdown waits for answers", wholeNumber(0, 2_000_000), 30)
    .optionsGroup("Models:")
    .option("--default-max-tokens <n>", GATEWAY_HELP.defaultMaxTokens, positive);
  addModelOptions(command, { hasTools: true });
  addConnectionOptions(command);
  addExamples(
    command,
    "xinfer openai -u grpc://triton:8001 --tokenizer Qwen/Qwen2.5-7B-Instruct",
    "xinfer openai --tokenizer llama=./llama-3 --tokenizer minilm=sentence-transformers/all-MiniLM-L6-v2",
  );
  command.action(serveUntilSignalled);
}

async function serveUntilSignalled(flags: Flags): Promise<void> {
  const { host, port, httpServerCert: cert, httpServerKey: key } = flags;
  const tls = readTls("http", { ...(cert !== undefined && { cert }), ...(key !== undefined && { key }) });
  const client = await connect(flags, { maxConnections: MAX_CONNECTIONS });
  const gateway = await startGateway(client, { ...(await readGatewayOptions(flags)), host, port, tls });
  // V8 lets a heap grow to four times what is live before it collects. Streams leave much garbage in the old
  // generation, so that would double the gateway's memory.
  setFlagsFromString("--heap-growing-percent=30");
  const signalled = new Promise((resolve) => {
    for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, resolve);
  });
  await print(`Serving the OpenAI API for ${client.address} at ${gateway.url}\n`);
  // The server may start later, so this only warns.
  client.isServerLive({ timeoutMs: 5000, retry: false }).then(
    (isLive) => isLive || note(`warning: no server answers at ${client.address} yet; --url names another`),
    (error: Error) => note(`warning: ${error.message}`),
  );
  await signalled;
  const isInTime = await gateway.close(flags.exitTimeoutSecs * 1000);
  // Whatever outlived the timeout must not keep the process alive.
  process.stderr.write("", () => process.exit(isInTime ? 0 : 1));
}
