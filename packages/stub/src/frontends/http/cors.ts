import type { IncomingMessage } from "node:http";
import { invalidArgument, quote } from "@x/protocol/internal";
import { ERROR_CODE_HEADER, JSON_SIZE_HEADER } from "@x/protocol/http";

const ANY = "*";
/** A page can read no other reply header than those listed, and the client needs these. */
const EXPOSED = [JSON_SIZE_HEADER, ERROR_CODE_HEADER, "content-encoding", "retry-after"].join(", ");
const PREFLIGHT_SECONDS = "600";

/** Lets the pages of some origins call the server from a browser. Headers are names and values in turn. */
export class Cors {
  readonly #origins: ReadonlySet<string>;

  constructor(origins: readonly string[]) {
    this.#origins = new Set(origins.map(readOrigin));
  }

  /** What every reply to this request carries. */
  replyHeaders(request: IncomingMessage): string[] {
    const origin = this.#allowedOrigin(request);
    const allowed = origin ? ["access-control-allow-origin", origin, "access-control-expose-headers", EXPOSED] : [];
    return ["vary", "origin", ...allowed];
  }

  /** The rest of the answer to a preflight from an allowed origin, or nothing for any other request. */
  preflightHeaders(request: IncomingMessage): string[] | undefined {
    const { method, headers } = request;
    if (method !== "OPTIONS" || !headers["access-control-request-method"]) return undefined;
    if (!this.#allowedOrigin(request)) return undefined;
    return Object.entries({
      "access-control-allow-methods": "GET, POST",
      "access-control-allow-headers": headers["access-control-request-headers"] ?? "",
      "access-control-max-age": PREFLIGHT_SECONDS,
    }).flat();
  }

  #allowedOrigin({ headers: { origin } }: IncomingMessage): string | undefined {
    if (this.#origins.has(ANY)) return ANY;
    return origin !== undefined && this.#origins.has(origin) ? origin : undefined;
  }
}

/** An origin as a browser sends it, from one as people type it. */
function readOrigin(text: string): string {
  if (text === ANY) return ANY;
  const url = URL.canParse(text) ? new URL(text) : undefined;
  // `url.origin` is "null" for the schemes of extensions and app shells.
  const origin = url?.host ? `${url.protocol}//${url.host}` : undefined;
  if (origin && !/[*,]/.test(origin) && [origin, `${origin}/`].includes(url!.href)) return origin;
  throw invalidArgument(
    `${quote(text)} is not a CORS origin; give one scheme and host with no path, such as "http://localhost:5173", or "*" for every page`,
  );
}
