import type { CallContext, InferenceError } from "@x/protocol";
import { toInferenceError } from "@x/protocol/internal";
import { PREFIX_BYTES } from "@x/protocol/internal/grpc";
import type { ChannelCall, ChannelListener, Outcome } from "../channels/channel.js";
import type { ChannelSet } from "./connection.js";
import { wireHeaders } from "./headers.js";
import { LATE_FRAMES_ARE_FATAL } from "./late-frames.js";
import type { ManagedChannel } from "./managed-channel.js";
import { outcomeError } from "./status.js";

/** The size of an HTTP/2 frame, unless both ends agree on more. */
const FRAME_BYTES = 16 * 1024;

/** What a call tells the server. Whoever starts the call listens for its cancellation. */
export type RpcContext = Omit<CallContext, "cancellation">;

/** Hears what a call receives. */
export interface RpcListener {
  /** One message, whose bytes are the listener's. The next comes only after `read()`. Throwing cancels the call. */
  onMessage(bytes: Uint8Array): void;
  /** Called once. `isStopping` if the call ended well, from a server that says it is stopping. */
  onEnd(error: InferenceError | undefined, isStopping: boolean): void;
}

/** One gRPC call of any kind, on either kind of channel. */
export class Rpc implements ChannelListener {
  /** Whether part of a message has yet to reach the socket. */
  isWriting = false;
  readonly channel: ManagedChannel;
  readonly #connection: ChannelSet;
  readonly #listener: RpcListener;
  readonly #deadlineMs: number | undefined;
  readonly #call: ChannelCall;
  #wasConnected: boolean;
  #isAnswered = false;
  #sentBytes = 0;
  #lastReplyBytes = 0;
  /** The frame of the last message, once it has been written. */
  #writtenFrame: Uint8Array | undefined;
  #hasEnded = false;

  /** Starts the call, and asks for its first message. */
  constructor(
    connection: ChannelSet,
    channel: ManagedChannel,
    path: string,
    { headers, deadlineMs, compression }: RpcContext,
    listener: RpcListener,
  ) {
    this.channel = channel;
    this.#connection = connection;
    this.#listener = listener;
    this.#deadlineMs = deadlineMs;
    this.#wasConnected = channel.channel.state === "ready";
    this.#call = channel.channel.open({ path, headers: wireHeaders(headers, deadlineMs), compression }, this);
    connection.calls.add(this);
    channel.onCallStart();
  }

  /** Sends a frame that `Connection.frame` made. Send no other before `onWritten`. */
  send(frame: Buffer, onWritten?: () => void): void {
    if (this.#hasEnded) return;
    this.#sentBytes = frame.length - PREFIX_BYTES;
    this.#isAnswered = false;
    this.isWriting = true;
    this.channel.onSend();
    this.#call.send(frame, () => {
      this.isWriting = false;
      this.#writtenFrame = frame;
      onWritten?.();
    });
  }

  /**
   * Gives up the frame of the last message. Call it only once the server has answered that message: a write is also
   * called done when it has failed, and the socket may then still be reading the frame.
   */
  releaseSent(): void {
    if (this.#writtenFrame) this.#connection.spareRequests.give(this.#writtenFrame);
    this.#writtenFrame = undefined;
  }

  halfClose(): void {
    if (!this.#hasEnded) this.#call.halfClose();
  }

  /** Asks for the next message. The listener may get it before this returns. */
  read(): void {
    if (!this.#hasEnded) this.#call.read();
  }

  /** Ends the call now, with this error, and tells the server. */
  cancel(reason: InferenceError): void {
    if (this.#hasEnded) return;
    this.#call.cancel();
    this.channel.onCallReset();
    // Hundreds of frames may still be on their way.
    if (LATE_FRAMES_ARE_FATAL && this.#lastReplyBytes >= FRAME_BYTES) this.channel.retire();
    this.#end(reason, false);
  }

  onHeaders(): void {
    this.#isAnswered = true;
    this.channel.onHeard();
  }

  onMessage(bytes: Uint8Array): void {
    this.#wasConnected = this.#isAnswered = true;
    this.#lastReplyBytes = bytes.length;
    this.channel.onHeard();
    try {
      this.#listener.onMessage(bytes);
    } catch (error) {
      this.cancel(toInferenceError(error));
    }
  }

  onEnd(outcome: Outcome): void {
    const connection = this.#connection;
    if (outcome.kind === "status" || outcome.kind === "not-grpc") this.channel.onHeard();
    if (outcome.kind === "status" && outcome.code === 0) {
      if (!outcome.isStopping) this.releaseSent();
      return this.#end(undefined, outcome.isStopping);
    }
    // A reset for too many pings takes the connection with it, and one for unread replies does not.
    const pingedTooOften =
      outcome.kind === "excessive-load" && (outcome.forPings ?? (connection.sendsPings && !this.channel.isAlive));
    if (pingedTooOften) connection.slowPings(this.channel);
    const error = outcomeError(outcome, {
      endpoint: connection.endpoint,
      unansweredOnOldConnection: this.#wasConnected && !this.#isAnswered,
      pingedTooOften,
      deadlineMs: this.#deadlineMs,
      sentBytes: this.#sentBytes,
    });
    this.#end(error, false);
  }

  #end(error: InferenceError | undefined, isStopping: boolean): void {
    this.#hasEnded = true;
    this.#connection.calls.delete(this);
    this.channel.onCallEnd();
    this.#listener.onEnd(error, isStopping);
  }
}
