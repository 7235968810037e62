import type { CallContext } from "@x/protocol";
import { clockMs, invalidArgument, quote, setOwn } from "@x/protocol/internal";
import { formatTimeout } from "@x/protocol/internal/grpc";

/** Header values by name. */
export type Headers = CallContext["headers"];

// Node throws on these, and grpc-js answers that by dropping the connection with every call on it.
const NOT_IN_HTTP2 = new Set([
  "connection",
  "http2-settings",
  "keep-alive",
  "proxy-connection",
  "transfer-encoding",
  "upgrade",
]);

/** The headers that a call sends. Refuses any that gRPC cannot carry. */
export function wireHeaders(headers: Headers, deadlineMs: number | undefined): Record<string, string> {
  const checked: Record<string, string> = {};
  for (const [name, value] of headers ? Object.entries(headers) : []) {
    const isBinary = name.endsWith("-bin");
    if (NOT_IN_HTTP2.has(name))
      throw invalidArgument(`header ${quote(name)} is not allowed in HTTP/2`, { delivery: "not-run" });
    if (!/^[\w.-]+$/.test(name) || (!isBinary && /[^ -~]/.test(value))) {
      // The value is not shown: it may be a secret.
      const rule = "gRPC takes letters, digits, '-', '_' and '.' in a name, and printable ASCII in a value";
      throw invalidArgument(`header ${quote(name)} cannot be sent: ${rule}`, { delivery: "not-run" });
    }
    // HTTP/2 forbids a space at either end of a value, and servers and proxies drop such a header or refuse the call.
    setOwn(checked, name, isBinary ? Buffer.from(value, "base64").toString("base64") : value.trim());
  }
  // Only the server is told. The client runs the deadline itself.
  const timeout = deadlineMs !== undefined && formatTimeout(Math.max(Math.ceil(deadlineMs - clockMs()), 0) + 1);
  if (timeout) checked["grpc-timeout"] = timeout;
  return checked;
}

/** Whether two calls would send the same headers. */
export function sameHeaders(a: Headers, b: Headers): boolean {
  if (a === b) return true;
  const names = Object.keys(a ?? {});
  return names.length === Object.keys(b ?? {}).length && names.every((name) => a?.[name] === b?.[name]);
}
