import { status, type StatusObject } from "@grpc/grpc-js";
import type { Limits } from "@x/protocol";
import { limitError } from "@x/protocol/internal";
import { malformedReply, STOPPING_TRAILER } from "@x/protocol/grpc";
import type { Outcome } from "../channel.js";
import { proxyFailure } from "../proxy.js";

/** What a status has to be read against. */
export interface OutcomeSettings {
  readonly limits: Limits;
  readonly proxy: URL | undefined;
}

// grpc-js reports its own failures in the same form as the server's, so only their wording tells them apart.
const CONNECTION_LOST =
  /^(Connection dropped$|Write error: |(read|write) E[A-Z]+$|Received RST_STREAM with code \d+ triggered by)/;
const CALL_RESET = /^(Call cancelled$|Received RST_STREAM with code|No status information received$)/;
const UNDECODABLE = /^(Failed to decompress|Received compressed message but|Compression method not supported)/;

/** What the status of a grpc-js call means. `wasConnected` is whether the call was put on a connection. */
export function outcomeOf(result: StatusObject, wasConnected: boolean, { limits, proxy }: OutcomeSettings): Outcome {
  const { code, details, metadata } = result;
  if (code === status.OK)
    return { kind: "status", code, details, isStopping: metadata.get(STOPPING_TRAILER).length > 0 };
  const cause = Object.assign(new Error(details), result);
  if (!wasConnected) {
    if (details.startsWith("Failed to start HTTP/2 stream")) return { kind: "untaken", cause };
    const given = details
      .replace(/^No connection established\. Last error: (Error: )?/, "")
      .replace(/\.? Resolution note: $/, "")
      .trim();
    // grpc-js gives no reason when a proxy fails it.
    const reason = proxy && given === "undefined" ? proxyFailure(proxy, "refused, or cannot be reached") : given;
    // A failure of call credentials also comes before the connection, under a code of its own.
    return { kind: "not-connected", reason, cause, ...(code !== status.INTERNAL && { code }) };
  }
  if (details === "Stream refused by server") return { kind: "untaken", cause };
  if (details === "Bandwidth exhausted or memory limit exceeded") return { kind: "excessive-load", cause };
  if (CONNECTION_LOST.test(details)) return { kind: "connection-lost", reason: details, cause };
  if (CALL_RESET.test(details)) return { kind: "reset", reason: details, cause };
  if (UNDECODABLE.test(details)) return { kind: "error", error: malformedReply(cause) };
  const httpStatus = Number(/^Received HTTP status code (\d+)$/.exec(details)?.[1]);
  if (httpStatus) return { kind: "not-grpc", httpStatus, cause };

  const most = limits.maxMessageBytes;
  const [, size, limit] = /^Received message larger than max \((\d+) vs (\d+)\)/.exec(details)?.map(Number) ?? [];
  if (size !== undefined && limit === most)
    return { kind: "error", error: limitError(limits, "maxMessageBytes", size, "the reply is").with({ cause }) };
  if (details === `Received message that decompresses to a size larger than ${most}`) {
    const error = limitError(limits, "maxMessageBytes", most + 1, "the decompressed reply is at least");
    return { kind: "error", error: error.with({ cause }) };
  }
  return { kind: "status", code, details, isStopping: false, cause };
}
