import type { Endpoint } from "@x/client";
import { InferenceError } from "@x/protocol";

/** A host and a port as a URL or a Host header has them. */
export function authority(host: string, { port, secure }: Endpoint): string {
  return `${host.includes(":") ? `[${host}]` : host}${port === (secure ? 443 : 80) ? "" : `:${port}`}`;
}

/** The scheme, host and port that a sender connects to. */
export function originOf(endpoint: Endpoint): string {
  return `${endpoint.secure ? "https" : "http"}://${authority(endpoint.host, endpoint)}`;
}

/** The failure of a call whose sender has been closed. */
export function closedError(wasSent: boolean): InferenceError {
  return new InferenceError("CANCELLED", "the client was closed", { delivery: wasSent ? "unknown" : "not-run" });
}

/** The failure of a call whose body no longer has its size. */
export function resizedError(cause?: unknown): InferenceError {
  const details = "a tensor was resized or transferred before it had been sent";
  return new InferenceError("FAILED_PRECONDITION", details, { cause, delivery: "not-run" });
}
