import { InferenceError } from "@x/protocol";
import { LENGTH_BYTES, MAX_FRAME_BYTES } from "./frame-writer.js";
import { readText } from "./recent-texts.js";

/** The error for bytes that are not what the other process writes. */
export function brokenFrame(problem: string, cause?: unknown): InferenceError {
  return new InferenceError("INTERNAL", `a frame on the channel is broken: ${problem}`, { cause });
}

/** Reads the fields of one frame. No read passes its end. */
export class FieldReader {
  readonly #buffer: Buffer;
  readonly #end: number;
  #offset: number;

  constructor(buffer: Buffer, start: number, end: number) {
    this.#buffer = buffer;
    this.#offset = start;
    this.#end = end;
  }

  u8(): number {
    return this.#buffer[this.#advance(1)]!;
  }

  u32(): number {
    return this.#buffer.readUInt32LE(this.#advance(4));
  }

  flag(): boolean {
    return this.u8() !== 0;
  }

  /** A number where that is exact, and otherwise a bigint. */
  int64(signed: boolean): number | bigint {
    const buffer = this.#buffer;
    const offset = this.#advance(8);
    const high = signed ? buffer.readInt32LE(offset + 4) : buffer.readUInt32LE(offset + 4);
    const low = buffer.readUInt32LE(offset);
    const value = high === 0 ? low : high * 2 ** 32 + low;
    if (Number.isSafeInteger(value)) return value;
    return signed ? buffer.readBigInt64LE(offset) : buffer.readBigUInt64LE(offset);
  }

  /** An `i64` that is a size. */
  count(): number {
    const value = this.int64(true);
    if (typeof value === "bigint" || value < 0) throw brokenFrame(`it has a size of ${value}`);
    return value;
  }

  f64(): number {
    return this.#buffer.readDoubleLE(this.#advance(8));
  }

  text(): string {
    const start = this.#advance(this.u32());
    return start === this.#offset ? "" : readText(this.#buffer, start, this.#offset);
  }

  /** A view that is valid only while the frame is being read. */
  block(): Uint8Array {
    const byteSize = this.u32();
    return new Uint8Array(this.#buffer.buffer, this.#buffer.byteOffset + this.#advance(byteSize), byteSize);
  }

  expectEnd(): void {
    if (this.#offset < this.#end) throw brokenFrame(`${this.#end - this.#offset} bytes follow its last field`);
  }

  #advance(byteSize: number): number {
    const offset = this.#offset;
    if (byteSize > this.#end - offset) throw brokenFrame("it ends inside a field");
    this.#offset += byteSize;
    return offset;
  }
}

/** Cuts a byte stream into frames. It keeps no chunk, so the socket may reuse its buffer. */
export class FrameSplitter {
  readonly #onFrame: (frame: FieldReader) => void;
  readonly #prefix = Buffer.alloc(LENGTH_BYTES);
  /** The length or the body that is arriving in pieces. */
  #partial: Buffer | undefined;
  #filled = 0;

  constructor(onFrame: (frame: FieldReader) => void) {
    this.#onFrame = onFrame;
  }

  push(chunk: Buffer, end = chunk.length): void {
    let offset = 0;
    while (offset < end) {
      if (this.#partial) {
        offset += this.#gather(this.#partial, chunk, offset, end);
      } else if (end - offset < LENGTH_BYTES) {
        this.#partial = this.#prefix;
      } else {
        const length = lengthAt(chunk, offset);
        offset += LENGTH_BYTES;
        if (offset + length > end) this.#partial = Buffer.allocUnsafe(length);
        else this.#onFrame(new FieldReader(chunk, offset, (offset += length)));
      }
    }
  }

  #gather(partial: Buffer, chunk: Buffer, offset: number, end: number): number {
    const copied = chunk.copy(partial, this.#filled, offset, end);
    this.#filled += copied;
    if (this.#filled < partial.length) return copied;
    this.#filled = 0;
    this.#partial = partial === this.#prefix ? Buffer.allocUnsafe(lengthAt(partial, 0)) : undefined;
    if (!this.#partial) this.#onFrame(new FieldReader(partial, 0, partial.length));
    return copied;
  }
}

function lengthAt(bytes: Buffer, offset: number): number {
  const length = bytes.readUInt32LE(offset);
  if (length === 0 || length > MAX_FRAME_BYTES) throw brokenFrame(`it claims ${length} bytes`);
  return length;
}
