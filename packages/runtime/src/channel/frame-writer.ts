import { InferenceError } from "@x/protocol";

/** A frame starts with the length of the rest, in four bytes. */
export const LENGTH_BYTES = 4;
/** The longest frame. Tensors in shared memory do not count towards it. */
export const MAX_FRAME_BYTES = 2 ** 31 - 1;
const INITIAL_BYTES = 64 * 1024;
// Up to this length a loop in JavaScript beats a call into the runtime.
const SHORT_TEXT = 32;

/** Gathers frames in one buffer, so that many go out in one write. Little-endian. */
export class FieldWriter {
  #buffer = Buffer.allocUnsafeSlow(INITIAL_BYTES);
  #length = 0;
  #frameStart = 0;

  /** The bytes gathered since the last {@link take}. */
  get length(): number {
    return this.#length;
  }

  begin(): void {
    this.#frameStart = this.#length;
    this.#advance(LENGTH_BYTES);
  }

  end(): void {
    this.#buffer.writeUInt32LE(this.#length - this.#frameStart - LENGTH_BYTES, this.#frameStart);
  }

  /** Drops the frame that was begun. */
  abandon(): void {
    this.#length = this.#frameStart;
  }

  u8(value: number): void {
    const offset = this.#advance(1);
    this.#buffer[offset] = value;
  }

  u32(value: number): void {
    const offset = this.#advance(4);
    this.#buffer.writeUInt32LE(value, offset);
  }

  flag(value: boolean): void {
    this.u8(value ? 1 : 0);
  }

  /** An `i64`, or a `u64` when it is too large for that. Throws for a value that is neither. */
  int64(value: number | bigint): void {
    const offset = this.#advance(8);
    if (typeof value === "number" && value >>> 0 === value) {
      this.#buffer.writeUInt32LE(value, offset);
      this.#buffer.writeUInt32LE(0, offset + 4);
    } else if (value < 0) {
      this.#buffer.writeBigInt64LE(BigInt(value), offset);
    } else {
      this.#buffer.writeBigUInt64LE(BigInt(value), offset);
    }
  }

  f64(value: number): void {
    const offset = this.#advance(8);
    this.#buffer.writeDoubleLE(value, offset);
  }

  text(value: string): void {
    if (value.length <= SHORT_TEXT && this.#shortAscii(value)) return;
    const byteSize = Buffer.byteLength(value);
    this.u32(byteSize);
    const offset = this.#advance(byteSize);
    this.#buffer.write(value, offset);
  }

  bytes(value: Uint8Array): void {
    this.block(value.length, (target, offset) => target.set(value, offset));
  }

  /** Writes `byteSize` bytes through `fill`, after their length. */
  block(byteSize: number, fill: (target: Uint8Array, offset: number) => void): void {
    const offset = this.#advance(4 + byteSize);
    this.#buffer.writeUInt32LE(byteSize, offset);
    fill(this.#buffer, offset + 4);
  }

  /** Passes the gathered frames to `write`, which returns whether it has finished with them. */
  take(write: (frames: Buffer) => boolean): void {
    const frames = this.#buffer.subarray(0, this.#length);
    this.#length = 0;
    if (!write(frames) || this.#buffer.length > 4 * INITIAL_BYTES) this.#buffer = Buffer.allocUnsafeSlow(INITIAL_BYTES);
  }

  #shortAscii(value: string): boolean {
    const start = this.#advance(4 + value.length);
    const buffer = this.#buffer;
    for (let index = 0; index < value.length; index++) {
      const code = value.charCodeAt(index);
      if (code > 0x7f) {
        this.#length = start;
        return false;
      }
      buffer[start + 4 + index] = code;
    }
    buffer.writeUInt32LE(value.length, start);
    return true;
  }

  #advance(byteSize: number): number {
    const offset = this.#length;
    if (offset + byteSize > this.#buffer.length) this.#grow(offset + byteSize);
    this.#length += byteSize;
    return offset;
  }

  #grow(needed: number): void {
    if (needed - this.#frameStart > MAX_FRAME_BYTES) {
      const details = `a message of more than ${MAX_FRAME_BYTES} bytes cannot pass to or from a model process; split it`;
      throw new InferenceError("RESOURCE_EXHAUSTED", details);
    }
    const larger = Buffer.allocUnsafeSlow(Math.max(needed + INITIAL_BYTES, Math.ceil(this.#buffer.length * 1.5)));
    this.#buffer.copy(larger, 0, 0, this.#length);
    this.#buffer = larger;
  }
}
