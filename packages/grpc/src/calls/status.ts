import type { Endpoint } from "@x/client";
import { type ErrorCode, InferenceError } from "@x/protocol";
import { clockMs, deliveryOfAnswer, isErrorCode, STATUS_NAMES } from "@x/protocol/internal";
import type { Outcome } from "../channels/channel.js";

/** What a call knows about itself when it fails. */
export interface CallFacts {
  readonly endpoint: Endpoint;
  /** Whether the connection was there before the request, and nothing came back over it. */
  readonly unansweredOnOldConnection: boolean;
  /** Whether the server closed the connection because of our pings. */
  readonly pingedTooOften: boolean;
  readonly deadlineMs: number | undefined;
  /** The size of the last message that was sent. */
  readonly sentBytes: number;
}

const NOT_HTTP2 =
  /Protocol error|Failed to connect|Connection closed before|Socket closed|ECONNRESET|EPIPE|no application protocol/;
const NOT_TLS = /wrong version number|packet length too long|before secure TLS connection/;
const UNKNOWN_METHOD = /^$|^Method not found|^The server does not implement the method|^unknown (method|service)/;
/** What gRPC makes of an HTTP status that comes without one of its own. */
const CODE_OF_HTTP_STATUS: Readonly<Record<number, ErrorCode>> = {
  400: "INTERNAL",
  401: "UNAUTHENTICATED",
  403: "PERMISSION_DENIED",
  404: "UNIMPLEMENTED",
  429: "UNAVAILABLE",
  502: "UNAVAILABLE",
  503: "UNAVAILABLE",
  504: "UNAVAILABLE",
};

/** The error of a call that did not end with OK. */
export function outcomeError(outcome: Outcome, facts: CallFacts): InferenceError {
  const { address } = facts.endpoint;
  const { cause } = outcome;
  const ifLost = { cause, delivery: facts.unansweredOnOldConnection ? "stale-connection" : "unknown" } as const;
  switch (outcome.kind) {
    case "status":
      return statusError(codeOf(outcome.code), outcome.details, cause, facts);
    case "not-connected": {
      const details = `cannot connect to ${address}: ${outcome.reason}${connectionHint(outcome.reason, facts.endpoint)}`;
      const code = outcome.code === undefined ? "UNAVAILABLE" : codeOf(outcome.code);
      return new InferenceError(code, details, { cause, delivery: "not-run" });
    }
    case "untaken":
      return new InferenceError("UNAVAILABLE", `${address} refused the call`, {
        cause,
        delivery: "not-run",
        untaken: true,
      });
    case "connection-lost":
      return new InferenceError("UNAVAILABLE", `the connection to ${address} was lost (${outcome.reason})`, ifLost);
    case "reset": {
      // Some servers reset a call at its deadline, and that can arrive before our own timer fires.
      const isLate = facts.deadlineMs !== undefined && clockMs() >= facts.deadlineMs;
      const details = `${address} cut the call short (${outcome.reason})`;
      return new InferenceError(isLate ? "DEADLINE_EXCEEDED" : "UNAVAILABLE", details, { cause });
    }
    case "excessive-load": {
      const details = facts.pingedTooOften
        ? `${address} closed the connection because it was pinged too often; raise keepAlive.timeMs (Triton allows a ping every 5 minutes, unless --grpc-http2-min-recv-ping-interval-without-data says otherwise)`
        : `${address} cut the call short to protect its memory or bandwidth (ENHANCE_YOUR_CALM); a server that is short of memory does this to a caller that has stopped reading replies`;
      return new InferenceError("UNAVAILABLE", details, { cause });
    }
    case "not-grpc": {
      const { httpStatus } = outcome;
      const details = `${address} answered HTTP ${httpStatus}, which is not a gRPC reply; check the address, and any proxy in front of the server`;
      return new InferenceError(CODE_OF_HTTP_STATUS[httpStatus] ?? "UNKNOWN", details, { cause, httpStatus });
    }
    default:
      return outcome.error;
  }
}

function codeOf(status: number): ErrorCode {
  const name = STATUS_NAMES[status];
  return isErrorCode(name) ? name : "UNKNOWN";
}

function statusError(code: ErrorCode, details: string, cause: unknown, facts: CallFacts): InferenceError {
  const { address } = facts.endpoint;
  if (code === "RESOURCE_EXHAUSTED") {
    const [, size, limit] = /^(?:SERVER: )?Received message larger than max \((\d+) vs\.? (\d+)\)/.exec(details) ?? [];
    const message = `the request is ${size} bytes, over the server's limit of ${limit} bytes; raise its gRPC message size (${details})`;
    if (Number(size) === facts.sentBytes) return new InferenceError(code, message, { cause, delivery: "answered" });
  }
  if (code === "UNIMPLEMENTED" && UNKNOWN_METHOD.test(details)) {
    const message = `${address} does not have this method${details && ` (${details})`}`;
    return new InferenceError(code, message, { cause, delivery: "not-run" });
  }
  return new InferenceError(code, details || `${address} gave no reason`, {
    cause,
    delivery: deliveryOfStatus(code, details),
  });
}

function deliveryOfStatus(code: ErrorCode, details: string): InferenceError["delivery"] {
  // A server, or a proxy, gives up on a call without waiting for the model to stop.
  if (code === "DEADLINE_EXCEEDED" || code === "CANCELLED") return "unknown";
  if (/^(upstream |no healthy upstream)/.test(details)) return "unknown";
  return deliveryOfAnswer(code, details);
}

function connectionHint(reason: string, { secure }: Endpoint): string {
  if (reason.startsWith("the proxy")) return "";
  if (secure && NOT_TLS.test(reason)) return "; the server does not seem to speak TLS on this port";
  if (!NOT_HTTP2.test(reason)) return "";
  const other = secure ? "it may want a client certificate" : "it may want TLS";
  return `; the server did not answer in HTTP/2, so this may be its HTTP port and not its gRPC port (Triton's are 8000 and 8001), or ${other}`;
}
