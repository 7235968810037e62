import type { CallContext, InferenceError } from "@x/protocol";
import { clockMs } from "@x/protocol/internal";
import { decodeStreamReply, malformedReply, STREAM_INFER_PATH, type StreamReply } from "@x/protocol/grpc";
import type { ChannelSet } from "../calls/connection.js";
import type { Headers } from "../calls/headers.js";
import type { ManagedChannel } from "../calls/managed-channel.js";
import { Rpc } from "../calls/rpc.js";
import { unfinishedError } from "./responses.js";
import { withErrorCodes } from "./single-stream.js";

interface Waiter {
  resolve(reply: StreamReply): void;
  reject(error: InferenceError): void;
  stopListening(): void;
}

/** A stream that carries one request at a time, so that cancelling the call cancels that request alone. */
export class ReusedStream {
  readonly headers: Headers;
  readonly openedMs = clockMs();
  readonly #rpc: Rpc;
  #waiter: Waiter | undefined;
  #ended = false;

  constructor(connection: ChannelSet, channel: ManagedChannel, headers: Headers) {
    this.headers = headers;
    this.#rpc = new Rpc(connection, channel, STREAM_INFER_PATH, withErrorCodes({ headers }), {
      onMessage: (bytes) => {
        if (!this.#waiter) throw malformedReply("it answers no request");
        const reply = decodeStreamReply(bytes, connection.decoding);
        if (!reply.error) this.#rpc.releaseSent();
        this.#takeWaiter()?.resolve(reply);
        this.#rpc.read();
      },
      onEnd: (error, isStopping) => {
        this.#ended = true;
        this.#takeWaiter()?.reject(error ?? unfinishedError(isStopping));
      },
    });
  }

  get channel(): ManagedChannel {
    return this.#rpc.channel;
  }

  /** Whether another request may be sent. */
  get usable(): boolean {
    return !this.#ended && !this.#rpc.isWriting;
  }

  /** Sends a request, and gives its first reply. */
  exchange(frame: Buffer, { cancellation }: CallContext): Promise<StreamReply> {
    return new Promise((resolve, reject) => {
      this.#waiter = { resolve, reject, stopListening: cancellation.onCancel((reason) => this.#rpc.cancel(reason)) };
      this.#rpc.send(frame);
    });
  }

  /** Lets the server end the stream. */
  halfClose(): void {
    this.#rpc.halfClose();
  }

  cancel(reason: InferenceError): void {
    this.#rpc.cancel(reason);
  }

  #takeWaiter(): Waiter | undefined {
    const waiter = this.#waiter;
    this.#waiter = undefined;
    waiter?.stopListening();
    return waiter;
  }
}
