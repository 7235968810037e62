import { type Delivery, type ErrorCode, InferenceError } from "@x/protocol";
import { messageOf, oneLine } from "@x/protocol/internal";
import { closedError, resizedError } from "../common.js";

/** How far a call had got when its connection failed. */
export type Progress = "unsent" | "sent" | "sent-on-reused" | "replying";

const DELIVERY: Readonly<Record<Progress, Delivery>> = {
  unsent: "not-run",
  sent: "unknown",
  "sent-on-reused": "stale-connection",
  replying: "unknown",
};
const HTTP2_SETTINGS_FRAME = 4;
const TLS_ALERT_RECORD = 21;

/** Says what a failure of undici, TCP or TLS means for a call, and what to do about it. */
export function connectionError(cause: Error, address: string, progress: Progress): InferenceError {
  const { code = "", data } = cause as { code?: string; data?: string };
  const reason = oneLine(describe(cause));
  const fail = (errorCode: ErrorCode, details: string, delivery = DELIVERY[progress]): InferenceError =>
    new InferenceError(errorCode, details, { cause, delivery });
  const grpcPort = `${address} speaks HTTP/2, so it is probably a gRPC port; use the server's HTTP port (8000 by default), or GrpcClient`;

  if (code === "UND_ERR_INVALID_ARG" || code === "UND_ERR_NOT_SUPPORTED") {
    return fail("INVALID_ARGUMENT", `the request cannot be sent: ${reason}`);
  }
  if (code === "UND_ERR_REQ_CONTENT_LENGTH_MISMATCH") return resizedError(cause);
  if (code === "UND_ERR_DESTROYED") return closedError(progress !== "unsent");
  if (code === "UND_ERR_HEADERS_TIMEOUT" || code === "UND_ERR_BODY_TIMEOUT") {
    return fail("DEADLINE_EXCEEDED", `${address} did not answer in the time that the undici options allow`, "unknown");
  }
  if (code === "UND_ERR_HEADERS_OVERFLOW" || code === "UND_ERR_RES_EXCEEDED_MAX_SIZE") {
    const option = code === "UND_ERR_HEADERS_OVERFLOW" ? "maxHeaderSize" : "maxResponseSize";
    return fail("RESOURCE_EXHAUSTED", `the reply of ${address} is too large (${reason}); raise undici.${option}`);
  }
  if (code.includes("NO_APPLICATION_PROTOCOL")) return fail("UNAVAILABLE", grpcPort);
  if (cause.name === "HTTPParserError" && data) {
    if (data.startsWith("\0\0") && data.charCodeAt(3) === HTTP2_SETTINGS_FRAME) return fail("UNAVAILABLE", grpcPort);
    if (data.charCodeAt(0) === TLS_ALERT_RECORD)
      return fail("UNAVAILABLE", `${address} speaks TLS; use an https:// address`);
    return fail("UNAVAILABLE", `${address} sent something that is not HTTP/1.1: ${reason}`, "unknown");
  }
  if (progress === "unsent" || code.startsWith("ERR_SSL_")) {
    return fail("UNAVAILABLE", `cannot connect to ${address}: ${reason}${connectHint(code, reason)}`);
  }
  if (progress === "replying") return fail("UNAVAILABLE", `the reply of ${address} was cut short: ${reason}`);
  const hint =
    progress === "sent"
      ? "; if this happens on every call, the port may be a gRPC port, or may require TLS (https://) or a client certificate"
      : "";
  return fail("UNAVAILABLE", `${address} closed the connection before it replied (${reason})${hint}`);
}

/** A name with several addresses fails with one error for each, and no message of its own. */
function describe(cause: Error): string {
  if (cause instanceof AggregateError) return cause.errors.map(messageOf).join(", ");
  const { reason } = cause as { reason?: unknown };
  return typeof reason === "string" ? reason : cause.message.trim();
}

function connectHint(code: string, reason: string): string {
  if (code === "ECONNREFUSED") return "; check that the server is running and that this is its HTTP port";
  if (/WRONG_VERSION_NUMBER|PACKET_LENGTH_TOO_LONG/.test(code))
    return "; it does not speak TLS, so use an http:// address";
  if (code === "ECONNRESET" && reason.includes("TLS")) return "; if it does not speak TLS, use an http:// address";
  if (code === "ERR_TLS_CERT_ALTNAME_INVALID") return "; set tls.servername to a name in its certificate";
  if (/SELF_SIGNED|UNABLE_TO_(VERIFY|GET_ISSUER)/.test(code)) return "; pass its certificate authority as tls.ca";
  if (/ALERT_.*(CERTIFICATE|UNKNOWN_CA)/.test(code))
    return "; it wants a client certificate, so check tls.cert and tls.key";
  return "";
}
