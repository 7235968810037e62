import { RELEASE_FROM_BYTES, releaseMemory, releaseMessage } from "../tensor/release.js";
import type { SpareFrames } from "./spare-frames.js";

/** A frame starts with a flag for compression and the size of its message. */
export const PREFIX_BYTES = 5;
const HTTP2_HEADER_BYTES = 9;
/** A smaller frame comes from Node's buffer pool. */
export const POOLED_BELOW_BYTES = 4096;

/** The part of a socket read that is done with: some chunks, each with the HTTP/2 frame header before it. */
interface Copied {
  bytes: number;
  hasFirst: boolean;
}

/** Reads that some streams have finished with, and others have not. */
const sharedReads = new WeakMap<ArrayBufferLike, Copied>();

/** Gathers gRPC frames from the chunks of an HTTP/2 stream. It copies each chunk as it comes, and frees it. */
export class FrameReader {
  readonly #maxMessageBytes: number;
  readonly #spares: SpareFrames | undefined;
  readonly #onSize: ((size: number) => void) | undefined;
  readonly #prefix = Buffer.allocUnsafe(PREFIX_BYTES);
  #frame: Buffer = this.#prefix;
  #filled = 0;
  /** The socket read that the last chunk was part of, and what this stream has copied from it. */
  #read: ArrayBufferLike | undefined;
  #copied: Copied = { bytes: 0, hasFirst: false };

  /** -1 sets no limit. `onSize` hears the size of each message before it is allocated, and throws to refuse it. */
  constructor(maxMessageBytes: number, spares?: SpareFrames, onSize?: (size: number) => void) {
    this.#onSize = onSize;
    this.#spares = spares;
    this.#maxMessageBytes = maxMessageBytes < 0 ? Infinity : maxMessageBytes;
  }

  /** @deprecated It gives nothing and leaves the call as it is: a grpc-js call reads its own frames. */
  static install(_call: unknown, _spares?: SpareFrames): FrameReader | undefined {
    return undefined;
  }

  /** Whether part of a frame has arrived, and the rest has not. */
  get partial(): boolean {
    return this.#filled > 0;
  }

  /** Takes a chunk, whose memory it may free later, and adds the frames that are now whole, each with its prefix. */
  write(chunk: Buffer, frames: Buffer[] = []): Buffer[] {
    for (let offset = 0; offset < chunk.length;) {
      const copied = chunk.copy(this.#frame, this.#filled, offset);
      offset += copied;
      this.#filled += copied;
      if (this.#frame === this.#prefix && this.#filled === PREFIX_BYTES) this.#frame = this.#allocate();
      if (this.#filled === this.#frame.length) {
        frames.push(this.#frame);
        this.#frame = this.#prefix;
        this.#filled = 0;
      }
    }
    this.#account(chunk);
    return frames;
  }

  /** Takes a chunk that is not wanted, whose memory it may free later. */
  skip(chunk: Buffer): void {
    this.#account(chunk);
  }

  /** Frees the frame that has partly arrived. */
  discard(): void {
    releaseMessage(this.#frame);
    this.#frame = this.#prefix;
    this.#filled = 0;
  }

  #allocate(): Buffer {
    const size = this.#prefix.readUInt32BE(1);
    if (size > this.#maxMessageBytes)
      throw new Error(`Received message larger than max (${size} vs ${this.#maxMessageBytes})`);
    this.#onSize?.(size);
    const length = PREFIX_BYTES + size;
    // A message ends with its last tensor, so aligning its end aligns that tensor.
    const padding = -length & 7;
    const frame =
      length < POOLED_BELOW_BYTES
        ? Buffer.allocUnsafe(length)
        : (this.#spares?.take(padding + length) ?? Buffer.allocUnsafeSlow(padding + length)).subarray(padding);
    frame.set(this.#prefix);
    return frame;
  }

  /**
   * Node hands out views of each socket read, which may hold other streams' data too. A stream reports what it has
   * copied from a read only once a later read shows that Node has finished with that one.
   */
  #account({ buffer, byteOffset, length }: Buffer): void {
    if (buffer !== this.#read) {
      if (this.#read) settleRead(this.#read, this.#copied);
      this.#read = buffer;
      this.#copied = { bytes: 0, hasFirst: false };
    }
    this.#copied.bytes += Math.min(byteOffset, HTTP2_HEADER_BYTES) + length;
    this.#copied.hasFirst ||= byteOffset <= HTTP2_HEADER_BYTES;
  }
}

/** Frees a read once what is left of it is too small to hold another chunk, since each but the first follows a header. */
function settleRead(read: ArrayBufferLike, own: Copied): void {
  if (read.byteLength < RELEASE_FROM_BYTES) return;
  const others = sharedReads.get(read);
  const bytes = own.bytes + (others?.bytes ?? 0);
  const hasFirst = own.hasFirst || others?.hasFirst === true;
  if (hasFirst && read.byteLength - bytes <= HTTP2_HEADER_BYTES) releaseMemory(read);
  else sharedReads.set(read, { bytes, hasFirst });
}
