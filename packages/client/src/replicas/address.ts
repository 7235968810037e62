import type { InferenceError } from "@x/protocol";
import { invalidArgument, quote } from "@x/protocol/internal";
import { wrongValue } from "../options/check.js";
import type { Connector, Endpoint } from "../transport.js";

/** An endpoint, and whether its address asked for every IP address of its name. */
export interface ParsedAddress {
  readonly endpoint: Endpoint;
  readonly discover: boolean;
}

type Protocol = Pick<Connector, "protocol" | "defaultPort">;

/** Whether each scheme means TLS. `dns` leaves it to the options. */
const SCHEMES = new Map([
  ["http", false],
  ["https", true],
  ["grpc", false],
  ["grpcs", true],
  ["dns", undefined],
]);
const SCHEME = /^(?:([a-z][a-z\d+.-]*):\/\/|(dns):(?!\d+(?:\/|$)))/i;
const BARE_IPV6 = /^[\da-f]*:[\da-f]*:[\da-f:.]*(?=\/|$)/i;
const HOST_AND_PORT = /^(\[[^\]]*\]|[^:]*)(?::(\d+))?$/;

/** Reads an address as people type it. `tls` is what the client's options say, if they say anything. */
export function parseAddress(input: string | URL, connector: Protocol, tls?: boolean): ParsedAddress {
  if (typeof input !== "string" && !(input instanceof URL)) {
    throw wrongValue("an address", 'a string such as "localhost:8000", or a URL', input);
  }
  const text = String(input).trim();
  // These two come first, and do not show the address, which may hold a secret.
  if (/[?#]/.test(text)) throw invalidArgument("an address cannot have a query or a fragment; use the query option");
  if (text.includes("@")) throw invalidArgument("an address cannot hold credentials; use basicAuth() or headers");
  const refuse = (why: string): InferenceError => invalidArgument(`the address ${quote(text)} ${why}`);

  const match = SCHEME.exec(text);
  const scheme = (match?.[1] ?? match?.[2])?.toLowerCase() ?? "";
  if (match && !SCHEMES.has(scheme)) throw refuse("has an unknown scheme; use http, https, grpc, grpcs or none");
  if (scheme.startsWith("grpc") && connector.protocol !== "grpc") throw refuse("is for gRPC; use a GrpcClient");
  const secure = SCHEMES.get(scheme) ?? tls ?? false;
  if (tls !== undefined && tls !== secure) {
    throw refuse(`is ${secure ? "secure" : "not secure"}, but the tls option says otherwise; change one of them`);
  }

  let rest = text.slice(match?.[0].length ?? 0);
  if (scheme === "dns") rest = rest.replace(/^\//, "");
  const [authority = "", ...segments] = rest.replace(BARE_IPV6, "[$&]").split("/");
  const [, name, digits] = HOST_AND_PORT.exec(authority) ?? [];
  if (!name || !URL.canParse(`http://${name}`) || name.includes("\\")) {
    throw refuse(`is not a host and a port, such as "localhost:${connector.defaultPort}"`);
  }
  const impliedPort = scheme === "https" ? 443 : scheme === "http" ? 80 : connector.defaultPort;
  const port = digits === undefined ? impliedPort : Number(digits);
  if (port < 1 || port > 65_535) throw refuse("has a port outside 1 to 65535");

  const path = segments.filter(Boolean);
  const prefix = path.length === 0 ? "" : new URL(`http://host/${path.join("/")}`).pathname.replace(/\/$/, "");
  if (prefix && connector.protocol === "grpc") throw refuse("has a path, but gRPC's paths are fixed; leave it out");
  const host = new URL(`http://${name}`).hostname.replace(/^\[|\]$/g, "");
  return {
    endpoint: { host, port, secure, prefix, address: formatAddress(host, port, prefix) },
    discover: scheme === "dns",
  };
}

/** The endpoint of one answer of a resolver: an IP address, which may have a port of its own. */
export function resolvedEndpoint(named: Endpoint, answer: string): Endpoint {
  const { host, port } = parseAddress(answer, { protocol: "grpc", defaultPort: named.port }).endpoint;
  return { ...named, host, port, hostname: named.host, address: formatAddress(host, port, named.prefix) };
}

function formatAddress(host: string, port: number, prefix: string): string {
  return `${host.includes(":") ? `[${host}]` : host}:${port}${prefix}`;
}
