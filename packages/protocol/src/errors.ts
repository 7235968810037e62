/** The gRPC status names, each at the index of its number. */
export const STATUS_NAMES = [
  "OK",
  "CANCELLED",
  "UNKNOWN",
  "INVALID_ARGUMENT",
  "DEADLINE_EXCEEDED",
  "NOT_FOUND",
  "ALREADY_EXISTS",
  "PERMISSION_DENIED",
  "RESOURCE_EXHAUSTED",
  "FAILED_PRECONDITION",
  "ABORTED",
  "OUT_OF_RANGE",
  "UNIMPLEMENTED",
  "INTERNAL",
  "UNAVAILABLE",
  "DATA_LOSS",
  "UNAUTHENTICATED",
] as const;

/** Why a call failed: a gRPC status name, on every transport. */
export type ErrorCode = Exclude<(typeof STATUS_NAMES)[number], "OK">;

/**
 * How far a failed call is known to have got, which decides whether it may be repeated.
 * - `"not-run"`: it never reached a model (no connection, a refused stream, a draining server).
 * - `"stale-connection"`: a reused connection died before any byte of a reply.
 * - `"answered"`: the server itself reported the failure, so it has finished with the request.
 * - `"unknown"`: it may have run, and may still be running.
 */
export type Delivery = "not-run" | "stale-connection" | "answered" | "unknown";

/** What an {@link InferenceError} may carry besides its code and message. */
export interface InferenceErrorOptions {
  /** The original failure. */
  cause?: unknown;
  delivery?: Delivery | undefined;
  /** The id of the request that failed. */
  requestId?: string | undefined;
  /** The status of the HTTP reply, when there was one. */
  httpStatus?: number | undefined;
  /** How long the server asked its caller to wait before trying again, from a `Retry-After` header. */
  retryAfterMs?: number | undefined;
  /**
   * Set by a transport, with the delivery `"not-run"`, when a healthy server or proxy declined the call, because it was
   * closing the connection or had no free stream. The client sends the call again, and does not count that as a retry.
   */
  untaken?: boolean | undefined;
}

const BRAND = Symbol.for("xinfer.InferenceError");

/**
 * Every failure of a call, a codec or a model.
 * @example throw new InferenceError("INVALID_ARGUMENT", "TEXT is empty");
 */
export class InferenceError extends Error {
  readonly code: ErrorCode;
  /** The message without the leading code: what travels on the wire. */
  readonly details: string;
  readonly delivery: Delivery;
  declare readonly requestId?: string;
  declare readonly httpStatus?: number;
  /** How long the server asked its caller to wait before trying again. */
  declare readonly retryAfterMs?: number;
  /**
   * Whether a healthy server or proxy declined the call without starting it. See {@link InferenceErrorOptions.untaken}.
   */
  declare readonly untaken?: boolean;

  constructor(code: ErrorCode, details: string, options: InferenceErrorOptions = {}) {
    if (!isErrorCode(code)) {
      throw new TypeError(`InferenceError takes a gRPC status name and then a message, but got ${String(code)} first`);
    }
    super(`${code}: ${details}`, options.cause === undefined ? undefined : { cause: options.cause });
    this.code = code;
    this.details = details;
    this.delivery = options.delivery ?? "unknown";
    if (options.requestId) this.requestId = options.requestId;
    if (options.httpStatus !== undefined) this.httpStatus = options.httpStatus;
    if (options.retryAfterMs !== undefined) this.retryAfterMs = options.retryAfterMs;
    if (options.untaken && this.delivery === "not-run") this.untaken = true;
  }

  /** A copy with some parts replaced. One error may fail many calls, so none is ever changed in place. */
  with(changes: InferenceErrorOptions & { code?: ErrorCode; details?: string }): InferenceError {
    const { cause, delivery, requestId, httpStatus, retryAfterMs, untaken } = this;
    const options = { cause, delivery, requestId, httpStatus, retryAfterMs, untaken, ...changes };
    return new InferenceError(changes.code ?? this.code, changes.details ?? this.details, options);
  }

  /** Also recognises errors made by another installed copy of this package. */
  static override [Symbol.hasInstance](value: unknown): boolean {
    if (this !== InferenceError) return Function.prototype[Symbol.hasInstance].call(this, value);
    try {
      return typeof value === "object" && value !== null && BRAND in value;
    } catch {
      // Anything can be thrown, and a revoked Proxy refuses even this question.
      return false;
    }
  }
}
Object.defineProperties(InferenceError.prototype, {
  name: { value: "InferenceError", writable: true, configurable: true },
  [BRAND]: { value: true },
});

/** Whether `value` is one of the error codes. */
export function isErrorCode(value: unknown): value is ErrorCode {
  return value !== "OK" && (STATUS_NAMES as readonly unknown[]).includes(value);
}

/** Whether `value` is an {@link InferenceError} of any installed copy of this package. */
export function isInferenceError(value: unknown): value is InferenceError {
  return value instanceof InferenceError;
}

/** The error for input that can never be right. */
export function invalidArgument(details: string, options?: InferenceErrorOptions): InferenceError {
  return new InferenceError("INVALID_ARGUMENT", details, options);
}

/** The text of anything that was thrown, without a leading error code. */
export function messageOf(thrown: unknown): string {
  try {
    if (thrown instanceof InferenceError) return String(thrown.details as unknown);
    const isErrorLike = typeof thrown === "object" && thrown !== null && "message" in thrown;
    return String(isErrorLike ? thrown.message : thrown);
  } catch {
    return "a value that has no text";
  }
}

/** Returns an {@link InferenceError} as it is, and wraps anything else under `code`. */
export function toInferenceError(thrown: unknown, code: ErrorCode = "INTERNAL"): InferenceError {
  return thrown instanceof InferenceError ? thrown : new InferenceError(code, messageOf(thrown), { cause: thrown });
}
