import { checkCount, checkOptionNames, wrongValue } from "@x/client/internal";
import { isRecord, LONGEST_TIMER_MS } from "@x/protocol/internal";
import type { Client } from "undici";

/** Options of undici's `Client`. Each connection is one `Client`. The transport speaks HTTP/1.1, one call at a time. */
export type UndiciOptions = Omit<Client.Options, "pipelining" | "allowH2" | "useH2c">;

/** What a {@link Fetch} is given. It is a `RequestInit`, with plain values that are easy to sign or change. */
export interface FetchInit {
  readonly method: "GET" | "POST";
  /** Names are in lower case. */
  readonly headers: Record<string, string>;
  readonly body?: Uint8Array<ArrayBuffer>;
  readonly signal: AbortSignal;
  readonly redirect: "manual";
}

/** The standard `fetch`, or a function around it. */
export type Fetch = (url: string, init: FetchInit) => Promise<Response> | Response;

/** How connections are kept between calls. */
export interface KeepAliveOptions {
  /** How long an unused connection stays open, unless the server announces a time of its own. 4 s by default. */
  readonly idleTimeoutMs?: number | undefined;
  /** How long a connection is silent before TCP keep-alive probes start. 60 s by default. */
  readonly probeDelayMs?: number | undefined;
}

/** The options that only the HTTP transport has. */
export interface HttpOptions {
  /**
   * Whether tensors travel as binary data or as JSON. By default (`"auto"`) the first inference asks the server for its
   * metadata, and JSON is used for a server that lacks the binary extension.
   */
  readonly binaryData?: boolean | "auto" | undefined;
  /**
   * Sends every request, in place of undici or the runtime's `fetch`. It then makes the connections, so the settings in
   * `tls`, `connectTimeoutMs`, `keepAlive` and `undici` are refused.
   */
  readonly fetch?: Fetch | undefined;
  /**
   * Calls in flight to one server, each on its own connection; further calls are queued. Streams are not counted.
   * 1024 by default, and no limit in browsers and workers.
   */
  readonly maxConnections?: number | undefined;
  /** 10 s by default. */
  readonly connectTimeoutMs?: number | undefined;
  /** `false` uses a new connection for each call. */
  readonly keepAlive?: KeepAliveOptions | boolean | undefined;
  /** Passed to undici. They override the settings above. */
  readonly undici?: UndiciOptions | undefined;
}

/** The names of {@link HttpOptions}. */
export const HTTP_OPTION_NAMES = [
  "binaryData",
  "fetch",
  "maxConnections",
  "connectTimeoutMs",
  "keepAlive",
  "undici",
] as const satisfies readonly (keyof HttpOptions)[];

const KEEP_ALIVE_NAMES = new Set(["idleTimeoutMs", "probeDelayMs"] satisfies (keyof KeepAliveOptions)[]);

/** Refuses a value that cannot be meant. */
export function checkHttpOptions(options: HttpOptions): void {
  const { binaryData = "auto", maxConnections = 1, connectTimeoutMs, keepAlive = true, undici = {} } = options;
  if (binaryData !== "auto" && typeof binaryData !== "boolean")
    throw wrongValue("binaryData", 'true, false or "auto"', binaryData);
  if (!isRecord(undici as unknown)) throw wrongValue("undici", "an object", undici);
  if (options.fetch !== undefined && typeof options.fetch !== "function")
    throw wrongValue("fetch", "a function", options.fetch);
  checkCount(maxConnections, "maxConnections");
  checkTimer(connectTimeoutMs, "connectTimeoutMs");
  if (typeof keepAlive === "boolean") return;
  checkOptionNames(keepAlive, KEEP_ALIVE_NAMES, "keepAlive");
  checkTimer(keepAlive.idleTimeoutMs, "keepAlive.idleTimeoutMs");
  checkTimer(keepAlive.probeDelayMs, "keepAlive.probeDelayMs");
}

function checkTimer(value: number | undefined, name: string): void {
  if (value !== undefined && checkCount(value, name) > LONGEST_TIMER_MS)
    throw wrongValue(name, `at most ${LONGEST_TIMER_MS}`, value);
}
