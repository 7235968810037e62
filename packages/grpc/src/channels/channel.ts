import type { Compression, InferenceError } from "@x/protocol";

/** How a call ended, in terms that do not depend on the channel. */
export type Outcome = { readonly cause?: unknown } & (
  | /** The server's own status. `isStopping` if it came with the trailer of a server that is stopping. */
    { readonly kind: "status"; readonly code: number; readonly details: string; readonly isStopping: boolean }
  /** There was no connection to put the call on. `code` is set if the failure had a gRPC status of its own. */
  | { readonly kind: "not-connected"; readonly reason: string; readonly code?: number }
  /** The peer refused the stream, or retired the connection without taking it. */
  | { readonly kind: "untaken" }
  | { readonly kind: "connection-lost"; readonly reason: string }
  /** The peer ended this one call without a status. */
  | { readonly kind: "reset"; readonly reason: string }
  /** HTTP/2's ENHANCE_YOUR_CALM. `forPings` is absent if the channel cannot tell whether pings were the cause. */
  | { readonly kind: "excessive-load"; readonly forPings?: boolean }
  /** Something that is not a gRPC server answered. */
  | { readonly kind: "not-grpc"; readonly httpStatus: number }
  /** A failure at this end, such as a reply that cannot be read or is over a limit. */
  | { readonly kind: "error"; readonly error: InferenceError }
);

/** Hears what one call receives. Nothing is heard before `open` has returned, or after `cancel`. */
export interface ChannelListener {
  onHeaders(): void;
  /** One message, whose bytes are the listener's. */
  onMessage(bytes: Uint8Array): void;
  onEnd(outcome: Outcome): void;
}

/** One call on a channel. It starts by asking for its first message. */
export interface ChannelCall {
  /** Sends an uncompressed frame. Send no other before `onWritten`, which may also be called if the write has failed. */
  send(frame: Buffer, onWritten: () => void): void;
  halfClose(): void;
  /** Asks for the next message. */
  read(): void;
  /** Resets the call. One that is cancelled in the tick in which it was opened never reaches the server. */
  cancel(): void;
}

/** What a call says about itself. */
export interface CallHead {
  readonly path: string;
  /** Checked, and with `grpc-timeout` among them. The value of a `-bin` header is base64. */
  readonly headers: Readonly<Record<string, string>>;
  readonly compression: Compression | undefined;
}

/** One HTTP/2 connection to one server. It connects on first use, and keeps the process alive only while it has calls. */
export interface GrpcChannel {
  /** Once `closed` it takes no more calls, though those that it has may still finish. */
  readonly state: "connecting" | "ready" | "closed";
  open(head: CallHead, listener: ChannelListener): ChannelCall;
  /** Drops the connection. Its calls have all ended. */
  close(): Promise<void>;
}

/** HTTP/2 pings, with their defaults filled in. */
export interface Pings {
  readonly timeMs: number;
  readonly timeoutMs: number;
  readonly permitWithoutCalls: boolean;
}

/** Makes the channels to one server. */
export interface ChannelFactory {
  /** Whether a channel has one compression algorithm, with which it sends every call that asks for any. */
  readonly compressesByChannel: boolean;
  create(compression: Compression | undefined, pings: Pings | undefined): GrpcChannel;
}

/** The 64 KiB of HTTP/2's default allow 16 MB/s at a round trip of 4 ms. */
export const DEFAULT_WINDOW_BYTES = 4 * 1024 * 1024;
