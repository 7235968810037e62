import { codeFromMessage, deliveryOfAnswer } from "../error-phrases.js";
import { type ErrorCode, InferenceError, isErrorCode, toInferenceError } from "../errors.js";
import { decodeUtf8, encodeUtf8 } from "../platform/index.js";
import { isRecord } from "../records.js";
import { oneLine, quote } from "../text.js";

/** The header in which our own server gives the code of an error, since several codes share a status. */
export const ERROR_CODE_HEADER = "xinfer-error-code";

const STATUS_BY_CODE: Partial<Record<ErrorCode, number>> = {
  UNAUTHENTICATED: 401,
  PERMISSION_DENIED: 403,
  NOT_FOUND: 404,
  INTERNAL: 500,
  DATA_LOSS: 500,
  UNIMPLEMENTED: 501,
  UNAVAILABLE: 503,
  DEADLINE_EXCEEDED: 504,
};
const CODE_BY_STATUS: Readonly<Record<number, ErrorCode>> = {
  400: "INVALID_ARGUMENT",
  401: "UNAUTHENTICATED",
  403: "PERMISSION_DENIED",
  404: "NOT_FOUND",
  405: "UNIMPLEMENTED",
  407: "UNAUTHENTICATED",
  408: "DEADLINE_EXCEEDED",
  409: "ABORTED",
  413: "RESOURCE_EXHAUSTED",
  415: "INVALID_ARGUMENT",
  422: "INVALID_ARGUMENT",
  429: "RESOURCE_EXHAUSTED",
  431: "RESOURCE_EXHAUSTED",
  500: "INTERNAL",
  501: "UNIMPLEMENTED",
  502: "UNAVAILABLE",
  503: "UNAVAILABLE",
  504: "UNAVAILABLE",
};
const EVENT_START = "data:";
const EXCERPT_LENGTH = 200;

/** A reply that is not the one asked for. */
export interface ErrorReply {
  readonly status: number;
  /** The body, or its start. */
  readonly text: string;
  /** The value of {@link ERROR_CODE_HEADER}. */
  readonly code?: string | undefined;
  /** Where a redirect points. */
  readonly location?: string | undefined;
  /** The value of `Retry-After`. */
  readonly retryAfter?: string | undefined;
}

/** The status that Triton gives an error of this code. */
export function statusOf(code: ErrorCode): number {
  return STATUS_BY_CODE[code] ?? 400;
}

/** The status that we give an error: Triton's, or 429 for a server that is too busy, which Triton has no error for. */
export function statusOfError({ code, delivery, httpStatus }: InferenceError): number {
  return code === "RESOURCE_EXHAUSTED" && (delivery === "not-run" || httpStatus === 429) ? 429 : statusOf(code);
}

/** The headers of a reply that carries an error. */
export function errorHeaders({ code, retryAfterMs }: InferenceError): [name: string, value: string][] {
  const headers: [string, string][] = [[ERROR_CODE_HEADER, code]];
  const seconds = Math.ceil((retryAfterMs ?? NaN) / 1000);
  if (Number.isSafeInteger(seconds) && seconds >= 0) headers.push(["retry-after", String(seconds)]);
  return headers;
}

/** The JSON of an error. */
export function encodeError(error: InferenceError): string {
  // A message cut within a surrogate pair would be JSON that strict readers refuse.
  return JSON.stringify({ error: decodeUtf8(encodeUtf8(error.details)) });
}

/** The server's message, if the body is an error of this protocol, or of the web framework under MLServer and KServe. */
export function readErrorMessage(text: string): { message: string; fromFramework: boolean } | undefined {
  let body: unknown;
  try {
    // A stream that fails at its first response frames the error as an event.
    body = JSON.parse(text.startsWith(EVENT_START) ? text.slice(EVENT_START.length).split("\n", 1)[0]! : text);
    if (!isRecord(body)) return undefined;
    const { error, detail } = body;
    if (typeof error === "string") return { message: error, fromFramework: false };
    if (detail === undefined) return undefined;
    return {
      message: typeof detail === "string" ? detail : JSON.stringify(detail).slice(0, 2000),
      fromFramework: true,
    };
  } catch {
    return undefined;
  }
}

/** The error that a reply stands for. `address` names the server when the reply is not this protocol's. */
export function decodeError(reply: ErrorReply, address: string): InferenceError {
  const { status: httpStatus, text, location } = reply;
  const byStatus = CODE_BY_STATUS[httpStatus] ?? "UNKNOWN";
  const retryAfterMs = readRetryAfter(reply.retryAfter);
  const message = readErrorMessage(text)?.message;
  if (message === undefined) {
    const content = location ? `a redirect to ${quote(location)}` : describeBody(text);
    return new InferenceError(
      byStatus,
      `${address} answered HTTP ${httpStatus} with ${content}, which is not a reply of the inference protocol; check the address, and any proxy in front of the server`,
      { httpStatus, retryAfterMs },
    );
  }
  // Triton's 400 covers several codes, and before December 2023 it covered all of them.
  // An error framed as an event comes from the model, and Triton 2.51 gives all of those a 400.
  const usual = text.startsWith(EVENT_START) ? "INTERNAL" : byStatus;
  const inferred = httpStatus === 400 ? codeFromMessage(message, usual) : byStatus;
  const code = isErrorCode(reply.code) ? reply.code : inferred;
  const fromGateway = reply.code === undefined && (httpStatus === 502 || httpStatus === 504);
  return new InferenceError(code, message, {
    httpStatus,
    retryAfterMs,
    delivery: fromGateway ? "unknown" : deliveryOfAnswer(code, message),
  });
}

/** The error that a server reported inside a reply with status 200. */
export function errorFromMessage(message: string): InferenceError {
  return new InferenceError(codeFromMessage(message, "INTERNAL"), message, { delivery: "answered", httpStatus: 200 });
}

/** Runs a check within a reply's decoder whose failure {@link replyError} is to leave as it is. */
export function blameCaller(check: () => void): void {
  try {
    check();
  } catch (error) {
    throw toInferenceError(error).with({ delivery: "answered" });
  }
}

/** What a decoder's failure means to a client: bad data in a reply is not a bad argument of the caller's. */
export function replyError(thrown: unknown, address: string): InferenceError {
  const error = toInferenceError(thrown);
  if (error.delivery !== "unknown" || !["INVALID_ARGUMENT", "UNIMPLEMENTED"].includes(error.code)) return error;
  return error.with({ code: "INTERNAL", details: `${address} sent a malformed reply: ${error.details}`, cause: error });
}

/** The wait that a `Retry-After` asks for, in seconds or up to a date. A value that is neither is passed over. */
function readRetryAfter(header = ""): number | undefined {
  if (/^\d{1,9}(\.\d+)?$/.test(header)) return Math.ceil(Number(header) * 1000);
  // `Date.parse` finds a date in nearly anything. HTTP's three forms start with a weekday, and are all in GMT.
  const date = /^(Mon|Tue|Wed|Thu|Fri|Sat|Sun)/.test(header) ? Date.parse(header.replace(/( GMT)?$/, " GMT")) : NaN;
  return Number.isNaN(date) ? undefined : Math.max(0, date - Date.now());
}

function describeBody(text: string): string {
  const start = text.slice(0, 16_384).trim();
  if (!start) return "an empty body";
  const excerpt = (part: string): string => oneLine(part.replace(/\s+/g, " ").trim().slice(0, EXCERPT_LENGTH));
  if (!start.startsWith("<")) return `"${excerpt(start)}"`;
  const title = /<title>([^<]+)/i.exec(start)?.[1] ?? start.replace(/<[^<>]*>/g, " ");
  return `an HTML page ("${excerpt(title)}")`;
}
