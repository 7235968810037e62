import type { Addresses, ClientOptions } from "@x/client";
import { invalidArgument, isRecord } from "@x/protocol/internal";
import type { HttpOptions } from "../options.js";
import { undiciSenders } from "../platform/index.js";
import { FetchSender } from "./fetch/sender.js";
import type { SenderMaker } from "./sender.js";

/** undici on Node, and `fetch` elsewhere or when the options give one. Refuses an option that `fetch` cannot honour. */
export function chooseSender(addresses: Addresses, options: ClientOptions & HttpOptions): SenderMaker {
  const socketOption = firstSocketOption(addresses, options);
  const undici = options.fetch
    ? "the fetch option makes the connections; configure that fetch instead"
    : undiciSenders(options, socketOption !== undefined);
  if (typeof undici !== "string") return undici;
  if (socketOption) throw invalidArgument(`${socketOption} cannot be used here, because ${undici}`);
  return (endpoint, { limits }) => new FetchSender(endpoint, limits, options.fetch);
}

function firstSocketOption(addresses: Addresses, options: ClientOptions & HttpOptions): string | undefined {
  const { tls, dns, keepAlive, connectTimeoutMs, undici } = options;
  const hasScheme = (scheme: RegExp): boolean => [addresses].flat().some((address) => scheme.test(String(address)));
  const resolves = Boolean(dns) || hasScheme(/^\s*dns:\//i);
  const given: [string, unknown][] = [
    ...Object.entries(isRecord(tls) ? tls : {}).map(([name, value]): [string, unknown] => [`tls.${name}`, value]),
    ...Object.entries({ keepAlive: keepAlive === true ? undefined : keepAlive, connectTimeoutMs, undici }),
    // `fetch` would check the certificate against the IP address.
    ["TLS with dns:/// or the dns option", (resolves && (Boolean(tls) || hasScheme(/^\s*https:/i))) || undefined],
  ];
  return given.find(([, value]) => value !== undefined)?.[0];
}
