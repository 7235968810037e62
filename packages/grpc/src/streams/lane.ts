import type { InferenceError } from "@x/protocol";
import { STREAM_INFER_PATH } from "@x/protocol/grpc";
import type { ChannelSet } from "../calls/connection.js";
import type { ManagedChannel } from "../calls/managed-channel.js";
import { Rpc, type RpcContext } from "../calls/rpc.js";
import { withErrorCodes } from "./single-stream.js";

/** How long a lane waits for a reader that takes nothing. After that its responses pile up, until the cap. */
const PATIENCE_MS = 500;

/** Hears what the lanes of a shared stream receive. */
export interface LaneListener {
  onMessage(lane: Lane, bytes: Uint8Array): void;
  onEnd(lane: Lane, error: InferenceError | undefined, isStopping: boolean): void;
  /** While this is set, nothing more is to be read. */
  hold(): Promise<void> | undefined;
}

/** One `ModelStreamInfer` call under a shared stream: the models that it has requests for, and the pace of its reading. */
export class Lane {
  readonly rpc: Rpc;
  /** How many requests are open for each model. */
  readonly models = new Map<string, number>();
  hasReplies = false;
  readonly #listener: LaneListener;
  #pause: ReturnType<typeof setTimeout> | undefined;

  constructor(connection: ChannelSet, channel: ManagedChannel, context: RpcContext, listener: LaneListener) {
    this.#listener = listener;
    this.rpc = new Rpc(connection, channel, STREAM_INFER_PATH, withErrorCodes(context), {
      onMessage: (bytes) => {
        this.hasReplies = true;
        listener.onMessage(this, bytes);
      },
      onEnd: (error, isStopping) => {
        clearTimeout(this.#pause);
        listener.onEnd(this, error, isStopping);
      },
    });
  }

  /** Counts a request that has been sent, or with -1, one that the server has finished with. */
  count(model: string, change: 1 | -1): void {
    const count = (this.models.get(model) ?? 0) + change;
    if (count > 0) this.models.set(model, count);
    else this.models.delete(model);
  }

  /** Asks for the next message. */
  read(): void {
    const hold = this.#listener.hold();
    if (hold) void hold.then(() => this.read());
    else this.rpc.read();
  }

  /** Asks for the next message once there is `room`, or calls `onImpatient` and asks anyway. */
  readAfter(room: Promise<void>, onImpatient: () => void): void {
    const pause = (this.#pause = setTimeout(() => {
      onImpatient();
      this.resume();
    }, PATIENCE_MS));
    void room.then(() => this.#pause === pause && this.resume());
  }

  /** Ends a wait for room. */
  resume(): void {
    if (!this.#pause) return;
    clearTimeout(this.#pause);
    this.#pause = undefined;
    this.read();
  }
}
