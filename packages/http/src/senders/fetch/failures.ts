import { InferenceError } from "@x/protocol";
import { describeValue, invalidArgument, messageOf, oneLine } from "@x/protocol/internal";
import { JSON_SIZE_HEADER } from "@x/protocol/http";

/** How Node and Bun, by a code, and Deno, by a phrase, say that no connection was made. Browsers do not say. */
const NOT_CONNECTED_CODE =
  /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|UND_ERR_CONNECT_TIMEOUT|ConnectionRefused|FailedToOpenSocket|ERR_TLS_CERT_ALTNAME_INVALID|CERT_HAS_EXPIRED)$|SELF_SIGNED|^UNABLE_TO_(VERIFY|GET_ISSUER)/;
const NOT_CONNECTED_PHRASE = /client error \(Connect\)/;
/** All that Chromium, Firefox and Safari tell a page, whatever went wrong. */
const BROWSER_FAILURE = /^(Failed to fetch|NetworkError when attempting|Load failed)/;
const MOST_CAUSES = 8;

/** What a rejection of `fetch` means for a call. It counts as not run only where the runtime says so. */
export function fetchError(cause: unknown, address: string): InferenceError {
  // A caller's own `fetch` can choose the error.
  if (cause instanceof InferenceError) return cause;
  const reason = describe(cause);
  if (causesOf(cause).some(isNotConnected)) {
    const details = `cannot connect to ${address}: ${reason}; check that the server is running and that this is its HTTP port`;
    return new InferenceError("UNAVAILABLE", details, { cause, delivery: "not-run" });
  }
  const hint = BROWSER_FAILURE.test(reason)
    ? "; check that the server is running, and that it allows this page's origin (xinfer serve --cors-origin)"
    : "";
  return new InferenceError("UNAVAILABLE", `the request to ${address} failed: ${reason}${hint}`, { cause });
}

/** What a failure to read the body means. */
export function cutShortError(cause: unknown, address: string): InferenceError {
  return new InferenceError("UNAVAILABLE", `the reply of ${address} was cut short: ${describe(cause)}`, { cause });
}

/** Refuses a reply that is not a web `Response`, or of which a browser hides what the client needs. */
export function checkReply(response: Response, address: string): void {
  if (typeof response?.headers?.get !== "function" || (response.body && !response.body.getReader)) {
    const details = `the fetch option must give a standard Response with a web stream as its body, but gave ${describeValue(response)}`;
    throw invalidArgument(details);
  }
  const { type, headers, status } = response;
  if (type === "opaqueredirect") {
    throw new InferenceError("UNKNOWN", `${address} answered with a redirect; check the address, and any proxy`);
  }
  const isBinary = status === 200 && headers.get("content-type") === "application/octet-stream";
  if (type === "cors" && isBinary && !headers.has(JSON_SIZE_HEADER)) {
    const details = `the browser hides a header of the reply; ${address} must send "Access-Control-Expose-Headers: ${JSON_SIZE_HEADER}", or the client needs binaryData: false`;
    throw new InferenceError("FAILED_PRECONDITION", details, { delivery: "answered" });
  }
}

function isNotConnected(error: unknown): boolean {
  const { code } = error as { code?: unknown };
  return NOT_CONNECTED_CODE.test(String(code)) || NOT_CONNECTED_PHRASE.test(messageOf(error));
}

function causesOf(error: unknown): unknown[] {
  const causes: unknown[] = [];
  for (let next = error; next && causes.length < MOST_CAUSES; next = (next as Error).cause) causes.push(next);
  return causes;
}

/** Node's own message is "fetch failed", with the reason in its cause. Deno's has the URL, whose query may be secret. */
function describe(error: unknown): string {
  const text = causesOf(error).map(messageOf).filter(Boolean).join(": ");
  return oneLine(text.replace(/(https?:\/\/[^\s?]*)\?[^\s)]*/g, "$1")) || "no reason was given";
}
