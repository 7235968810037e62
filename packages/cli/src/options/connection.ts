import { readFileSync } from "node:fs";
import type { ClientOptions, InferenceClient, TlsOptions } from "@x/client";
import { invalidArgument, messageOf, setOwn } from "@x/protocol/internal";
import { type Command, Option } from "commander";
import { oneOf, parseDuration, wholeNumber } from "../values.js";
import { addAlias, repeated } from "./shared.js";

/** The flags that say how to reach a server. */
export interface ConnectionFlags {
  readonly url?: string[];
  readonly protocol?: Protocol;
  readonly grpc?: boolean;
  readonly header?: string[];
  readonly timeoutMs?: number;
  readonly tls?: boolean;
  readonly ca?: string;
  readonly cert?: string;
  readonly key?: string;
  readonly servername?: string;
  readonly insecure?: boolean;
  readonly limit?: (readonly [name: string, value: number])[];
  readonly verbose?: boolean;
}

/** How a server is spoken to. */
export type Protocol = "http" | "grpc";

/** What a command decides about its client. */
export interface ClientChoices extends ClientOptions {
  /** HTTP only. */
  readonly maxConnections?: number | undefined;
}

/** Adds the flags of {@link ConnectionFlags}. */
export function addConnectionOptions(command: Command, defaultTimeoutMs?: number): void {
  const url = new Option("-u, --url <address>", "host:port or a URL; repeat it for replicas (localhost:8000 or :8001)");
  command
    .optionsGroup("Connection:")
    .addOption(url.env("XINFER_URL").argParser(repeated(String)))
    .option("-i, --protocol <name>", "http or grpc; a grpc:// address implies it (http)", oneOf("http", "grpc"))
    .option("--grpc", "the same as --protocol grpc")
    .option("-H, --header <name:value>", "send this header; may be repeated", repeated(String))
    .option("--timeout-ms <n>", "the deadline of each call", wholeNumber(1, 2 ** 31 - 1), defaultTimeoutMs)
    .option("--tls", "use TLS; https://, grpcs:// and the flags below imply it")
    .option("--ca <file>", "the certificate authorities to trust, as PEM")
    .option("--cert <file>", "a client certificate, for mutual TLS")
    .option("--key <file>", "its private key")
    .option("--servername <name>", "the name to expect in the server's certificate")
    .option("-k, --insecure", "accept any certificate")
    .option("--limit <name=n>", "change a limit of the client, such as maxMessageBytes", repeated(parseLimit))
    .option("-v, --verbose", "log each call on stderr");
  addAlias(command, "--timeout <time>", "timeoutMs", parseDuration);
  addAlias(command, "--cacert <file>", "ca");
  command.addOption(new Option("--http").hideHelp().implies({ protocol: "http" }));
}

/** The protocol that the flags ask for. */
export function protocolOf({ url = [], protocol, grpc }: ConnectionFlags): Protocol {
  const wantsGrpc = grpc === true || url.some((address) => /^\s*grpcs?:\/\//i.test(address));
  if (wantsGrpc && protocol === "http")
    throw invalidArgument("--protocol http contradicts --grpc or a grpc:// address; drop one of them");
  return wantsGrpc ? "grpc" : (protocol ?? "http");
}

/** A client for the server that the flags name. Only the transport in use is loaded. */
export async function connect(flags: ConnectionFlags, choices: ClientChoices = {}): Promise<InferenceClient> {
  const addresses = flags.url?.flatMap((list) => list.split(",")) ?? "localhost";
  const { maxConnections, interceptors = [], ...rest } = choices;
  const { logging } = await import("@x/client");
  const options: ClientOptions = {
    headers: readHeaders(flags.header ?? []),
    tls: readTls(flags),
    timeoutMs: flags.timeoutMs,
    limits: Object.fromEntries(flags.limit ?? []),
    interceptors: flags.verbose ? [logging(), ...interceptors] : interceptors,
    ...rest,
  };
  if (protocolOf(flags) === "grpc") return new (await import("@x/grpc")).GrpcClient(addresses, options);
  return new (await import("@x/http")).HttpClient(addresses, { ...options, maxConnections });
}

function parseLimit(text: string): [name: string, value: number] {
  const [name = "", value = ""] = text.replace(/^limits\./, "").split("=");
  return [name, wholeNumber(1)(value)];
}

function readHeaders(lines: readonly string[]): Record<string, string> {
  const headers: Record<string, string> = {};
  for (const line of lines) {
    const [, name, value] = /^([^:=]+)[:=](.*)$/s.exec(line) ?? [];
    // The line is not shown, since it may hold a secret.
    if (name === undefined || value === undefined) throw invalidArgument('write each --header as "Name: value"');
    const key = name.trim().toLowerCase();
    setOwn(headers, key, Object.hasOwn(headers, key) ? `${headers[key]}, ${value.trim()}` : value.trim());
  }
  return headers;
}

function readTls({ tls, ca, cert, key, servername, insecure }: ConnectionFlags): TlsOptions | undefined {
  if (!tls && !insecure && (ca ?? cert ?? key ?? servername) === undefined) return undefined;
  if ((cert === undefined) !== (key === undefined)) throw invalidArgument("mutual TLS needs both --cert and --key");
  const read = (flag: string, path: string | undefined): Uint8Array | undefined => {
    try {
      return path === undefined ? undefined : readFileSync(path);
    } catch (cause) {
      throw invalidArgument(`cannot read ${flag}: ${messageOf(cause)}`, { cause });
    }
  };
  const files = { ca: read("--ca", ca), cert: read("--cert", cert), key: read("--key", key) };
  return { ...files, servername, rejectUnauthorized: !insecure };
}
