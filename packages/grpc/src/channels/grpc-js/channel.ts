import { setImmediate as nextTurn } from "node:timers/promises";
import {
  type Client,
  connectivityState,
  InterceptingCall,
  type Interceptor,
  Metadata,
  type NextCall,
  status,
} from "@grpc/grpc-js";
import { releaseMessage } from "@x/protocol/grpc";
import { expectGarbage } from "@x/protocol/internal";
import { PREFIX_BYTES } from "@x/protocol/internal/grpc";
import type { CallHead, ChannelCall, ChannelListener, GrpcChannel } from "../channel.js";
import { type OutcomeSettings, outcomeOf } from "./outcome.js";

/** gRPC's write flag that sends one message uncompressed on a channel that compresses. */
const NO_COMPRESS = 2;
/** grpc-js copies a request once and a reply twice, so a frame this large is freed before the reply comes. */
const HUGE_BYTES = 64 * 1024 * 1024;

const unchanged = (message: Buffer): Buffer => message;
const nothing = (): void => undefined;

interface Settings extends OutcomeSettings {
  /** Whether the user's channel options ask for every message to be compressed. */
  readonly compressesAll: boolean;
}

/** A grpc-js client, for as long as its first connection lasts. */
export class GrpcJsChannel implements GrpcChannel {
  readonly #client: Client;
  readonly #settings: Settings;
  #wasReady = false;

  constructor(client: Client, settings: Settings) {
    this.#client = client;
    this.#settings = settings;
  }

  get state(): GrpcChannel["state"] {
    const state = this.#client.getChannel().getConnectivityState(false);
    if (state === connectivityState.READY) return "ready";
    // After a failure, grpc-js refuses calls for up to two minutes, even once the server is back. After a lost
    // connection it makes another unseen. Both decisions are the transport's, so it gets a new channel.
    const isTrying = state === connectivityState.IDLE || state === connectivityState.CONNECTING;
    return isTrying && !this.#wasReady ? "connecting" : "closed";
  }

  open({ path, headers, compression }: CallHead, listener: ChannelListener): ChannelCall {
    const flags = compression || this.#settings.compressesAll ? 0 : NO_COMPRESS;
    let call: ReturnType<NextCall> | undefined;
    let unsent: [Buffer, () => void] | undefined;
    let isHalfClosed = false;
    let hasHeaders = false;
    let isOver = false;
    const write = (frame: Buffer, onWritten: () => void): void => {
      const callback = (): void => {
        // A turn later, a write that had failed would have ended the call.
        if (frame.length >= HUGE_BYTES) setImmediate(() => isOver || releaseMessage(frame));
        onWritten();
      };
      // grpc-js sends a copy.
      expectGarbage(frame.length);
      call!.sendMessageWithContext({ callback, flags }, frame.subarray(PREFIX_BYTES));
    };

    // Cancelled in the tick in which it starts, a grpc-js call goes on to connect and open its stream all the same.
    queueMicrotask(() => {
      if (isOver) return;
      const started = (call = this.#bareCall(path));
      started.start(toMetadata(headers), {
        onReceiveMetadata: () => {
          this.#wasReady = hasHeaders = true;
          if (!isOver) listener.onHeaders();
        },
        onReceiveMessage: (bytes: Buffer) => {
          expectGarbage(bytes.length);
          if (!isOver) listener.onMessage(bytes);
        },
        onReceiveStatus: (result) => {
          if (isOver) return;
          isOver = true;
          const wasConnected = hasHeaders || started.getAuthContext() !== null;
          this.#wasReady ||= wasConnected;
          listener.onEnd(outcomeOf(result, wasConnected, this.#settings));
        },
      });
      started.startRead();
      if (unsent) write(...unsent);
      if (isHalfClosed) started.halfClose();
      unsent = undefined;
    });
    return {
      send(frame, onWritten) {
        if (call) write(frame, onWritten);
        else unsent = [frame, onWritten];
      },
      halfClose() {
        isHalfClosed = true;
        call?.halfClose();
      },
      read: () => call?.startRead(),
      cancel() {
        isOver = true;
        const reset = (): void => call?.cancelWithStatus(status.CANCELLED, "cancelled by the client");
        reset();
        // The same holds for a call that grpc-js was still setting up.
        if (!hasHeaders) setImmediate(reset);
      },
    };
  }

  async close(): Promise<void> {
    // The second resets come first. A call that was still being set up would connect a closed channel, for good.
    await nextTurn();
    this.#client.close();
  }

  /**
   * A call as an interceptor sees it, which reads one message at a time. The Node stream that grpc-js puts on top would
   * read sixteen ahead, whatever their size, so it is never started.
   */
  #bareCall(path: string): ReturnType<NextCall> {
    let bare!: ReturnType<NextCall>;
    const take: Interceptor = (options, nextCall) =>
      new InterceptingCall((bare = nextCall(options)), { start: nothing });
    this.#client.makeBidiStreamRequest(path, unchanged, unchanged, { interceptors: [take] });
    return bare;
  }
}

function toMetadata(headers: CallHead["headers"]): Metadata {
  const metadata = new Metadata();
  for (const [name, value] of Object.entries(headers))
    metadata.set(name, name.endsWith("-bin") ? Buffer.from(value, "base64") : value);
  return metadata;
}
