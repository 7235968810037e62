import type { Readable } from "node:stream";
import { InferenceError, invalidArgument, messageOf, toInferenceError } from "../errors.js";
import { checkLimit, type Limits } from "../limits.js";
import { transcode } from "../platform/index.js";
import { quote } from "../text.js";
import { FrameReader, PREFIX_BYTES } from "./frame-reader.js";
import type { SpareFrames } from "./spare-frames.js";

/** The largest HTTP/2 frame that a peer may send. Node calls into JavaScript for each, and the default is 16 KiB. */
export const HTTP2_FRAME_BYTES = 1024 * 1024;

/** Takes what a {@link MessageReader} reads. None of its methods may throw. */
export interface MessageSink {
  /** One message, whose bytes are the sink's. `reservedBytes` is what `reserve` was told of for it. */
  onMessage(bytes: Uint8Array, reservedBytes: number): void;
  /** The last call: the stream has ended, or cannot be read further. `isCutShort` if it ended inside a message. */
  onEnd(error: InferenceError | undefined, isCutShort: boolean): void;
}

/** How a {@link MessageReader} reads. */
export interface MessageReaderOptions {
  readonly limits: Limits;
  /** What errors call a message. */
  readonly subject: "request" | "reply";
  /** The stream's `grpc-encoding`. */
  readonly encoding: string | undefined;
  readonly spares?: SpareFrames | undefined;
  /** Hears of memory before it is allocated, and throws to refuse it. */
  readonly reserve?: ((bytes: number) => void) | undefined;
}

/** The gRPC messages of an HTTP/2 stream, one for each `read()`. While one waits, flow control holds the sender back. */
export class MessageReader {
  readonly #stream: Readable;
  readonly #options: MessageReaderOptions;
  readonly #sink: MessageSink;
  readonly #frames: FrameReader;
  readonly #queue: (Buffer | undefined)[] = [];
  #next = 0;
  #isWanted = false;
  #isDelivering = false;
  #isPaused = false;
  #mayPause = true;
  #hasEnded = false;
  #isStopped = false;
  #error: InferenceError | undefined;

  constructor(stream: Readable, options: MessageReaderOptions, sink: MessageSink) {
    this.#stream = stream;
    this.#options = options;
    this.#sink = sink;
    this.#frames = new FrameReader(-1, options.spares, (size) => {
      if (size > options.limits.maxMessageBytes)
        checkLimit(options.limits, "maxMessageBytes", size, `the ${options.subject} is`);
      options.reserve?.(size);
    });
    stream.on("data", (chunk: Buffer) => this.#onData(chunk));
    stream.on("end", () => {
      this.#hasEnded = true;
      this.#deliver();
    });
  }

  /** Whether part of a message has arrived, and the rest has not. */
  get isPartial(): boolean {
    return this.#frames.partial;
  }

  /** Whether all that the stream will give has been taken from it. */
  get hasEnded(): boolean {
    return this.#hasEnded;
  }

  /** Asks for the next message, or the end. The sink may be called before this returns. */
  read(): void {
    this.#isWanted = true;
    this.#deliver();
  }

  /** Takes all that is left in a stream whose sender has finished, since a closing connection would discard it. */
  takeRest(): void {
    this.#mayPause = false;
    this.#setPaused(false);
  }

  /** Drops what has been read and what is still to come. The sink hears no more. */
  stop(): void {
    this.#isStopped = this.#hasEnded = true;
    this.#queue.length = this.#next = 0;
    this.#frames.discard();
    this.takeRest();
  }

  #onData(chunk: Buffer): void {
    if (this.#hasEnded) return this.#frames.skip(chunk);
    try {
      this.#frames.write(chunk, this.#queue as Buffer[]);
    } catch (error) {
      // The messages before the fault are still delivered.
      this.#error = toInferenceError(error);
      this.#hasEnded = true;
    }
    if (this.#hasEnded || this.#queue.length > 0) this.#deliver();
  }

  #deliver(): void {
    if (this.#isDelivering) return;
    this.#isDelivering = true;
    while (this.#isWanted && !this.#isStopped) {
      const frame = this.#take();
      if (!frame) {
        if (this.#hasEnded) this.#finish(this.#error);
        break;
      }
      this.#isWanted = false;
      if (frame[0] !== 0) return void this.#deliverInflated(frame);
      this.#sink.onMessage(frame.subarray(PREFIX_BYTES), frame.length - PREFIX_BYTES);
    }
    this.#isDelivering = false;
    this.#setPaused(this.#mayPause && this.#queue.length > 0);
  }

  #take(): Buffer | undefined {
    const frame = this.#queue[this.#next];
    if (!frame) return undefined;
    this.#queue[this.#next++] = undefined;
    if (this.#next === this.#queue.length) this.#queue.length = this.#next = 0;
    return frame;
  }

  async #deliverInflated(frame: Buffer): Promise<void> {
    this.#setPaused(this.#mayPause);
    try {
      const message = await this.#inflate(frame);
      if (!this.#isStopped) this.#sink.onMessage(message, frame.length - PREFIX_BYTES + message.length);
    } catch (error) {
      this.#finish(toInferenceError(error));
    }
    this.#isDelivering = false;
    this.#deliver();
  }

  /** Inflates piece by piece, so that a small message that claims a huge size is stopped early. */
  async #inflate(frame: Buffer): Promise<Buffer> {
    const { limits, subject, encoding = "identity", reserve } = this.#options;
    if (frame[0] !== 1) throw invalidArgument(`a message starts with byte ${frame[0]}, so it is not in gRPC's framing`);
    if (encoding === "identity") throw invalidArgument("a message is compressed, but no grpc-encoding says how");
    if (encoding !== "gzip" && encoding !== "deflate") {
      const details = `grpc-encoding ${quote(encoding)} is not supported; use gzip or deflate`;
      throw new InferenceError("UNIMPLEMENTED", details);
    }
    const chunks: Uint8Array[] = [];
    let size = 0;
    try {
      await transcode("decompress", encoding, [frame.subarray(PREFIX_BYTES)].values(), (chunk) => {
        if (this.#isStopped) throw new InferenceError("CANCELLED", "the call has ended");
        size += chunk.length;
        checkLimit(limits, "maxDecompressedBytes", size, `the decompressed ${subject} is at least`);
        checkLimit(limits, "maxMessageBytes", size, `the decompressed ${subject} is at least`);
        reserve?.(chunk.length);
        chunks.push(chunk);
      });
    } catch (cause) {
      if (cause instanceof InferenceError) throw cause;
      throw invalidArgument(`a message is not valid ${encoding} data: ${messageOf(cause)}`, { cause });
    }
    return Buffer.concat(chunks, size);
  }

  #finish(error: InferenceError | undefined): void {
    if (this.#isStopped) return;
    const isCutShort = !error && this.#frames.partial;
    this.stop();
    this.#sink.onEnd(error, isCutShort);
  }

  #setPaused(isPaused: boolean): void {
    if (isPaused === this.#isPaused) return;
    this.#isPaused = isPaused;
    if (isPaused) this.#stream.pause();
    else this.#stream.resume();
  }
}
