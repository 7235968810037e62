import type { ErrorCode } from "@x/protocol";
import { eventChannel } from "../platform/index.js";

/** The message of `xinfer:call:start`. No message holds a header, a tensor or a request. */
export interface CallStartEvent {
  /** Ties together the events of one call. */
  readonly callId: number;
  readonly operation: string;
  /** Empty for a call that names no model. */
  readonly model: string;
}

/** The message of `xinfer:call:retry`, published when an attempt has failed and another will follow. */
export interface CallRetryEvent extends CallStartEvent {
  readonly address: string;
  readonly attempt: number;
  readonly code: ErrorCode;
  readonly delayMs: number;
}

/** The message of `xinfer:call:end`. */
export interface CallEndEvent extends CallStartEvent {
  /** The replica of the last attempt, or empty if there was none. */
  readonly address: string;
  readonly attempts: number;
  readonly code: ErrorCode | "OK";
  readonly durationMs: number;
}

/** The message of `xinfer:replica`. */
export interface ReplicaEvent {
  readonly address: string;
  readonly change: "added" | "removed" | "set-aside" | "restored";
}

/** The `node:diagnostics_channel` channels that every client publishes on. */
export const CHANNELS = {
  callStart: eventChannel("xinfer:call:start"),
  callRetry: eventChannel("xinfer:call:retry"),
  callEnd: eventChannel("xinfer:call:end"),
  replica: eventChannel("xinfer:replica"),
};

/** Publishes a change of a replica's standing. */
export function publishReplica(address: string, change: ReplicaEvent["change"]): void {
  CHANNELS.replica.publish({ address, change } satisfies ReplicaEvent);
}
