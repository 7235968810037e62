import { InferenceError } from "../errors.js";
import { tensorToBytes, writeTensorBytes } from "../tensor/binary.js";
import { packedForm } from "../tensor/packed.js";
import type { TensorLike } from "../tensor/tensor.js";
import { POOLED_BELOW_BYTES, PREFIX_BYTES } from "./frame-reader.js";
import type { SpareFrames } from "./spare-frames.js";

/** A tensor whose bytes belong at offset `at` of a message's other bytes. */
export interface Splice {
  at: number;
  readonly tensor: TensorLike;
  readonly byteSize: number;
}

/** A protobuf message whose tensors still lie where their owner keeps them, so that they are copied once at most. */
export class EncodedMessage {
  readonly length: number;
  #bytes: Uint8Array;
  #splices: readonly Splice[];

  constructor(bytes: Uint8Array, splices: readonly Splice[] = []) {
    this.#bytes = bytes;
    this.#splices = splices;
    this.length = splices.reduce((length, splice) => length + splice.byteSize, bytes.length);
  }

  /** Writes the whole message into `target`, which must have room. */
  copy(target: Uint8Array, offset = 0): void {
    const bytes = this.#bytes;
    let copied = 0;
    for (const { at, tensor, byteSize } of this.#splices) {
      target.set(bytes.subarray(copied, at), offset);
      const start = offset + at - copied;
      offset = writeTensorBytes(tensor, target, start);
      // The target is not zeroed, so a tensor that has shrunk would leave stale memory in the message.
      if (offset - start !== byteSize) throw resizedError();
      copied = at;
    }
    if (copied < bytes.length) target.set(copied === 0 ? bytes : bytes.subarray(copied), offset);
  }

  /** The message as an uncompressed gRPC frame. */
  toFrame(spares: SpareFrames): Buffer {
    const length = PREFIX_BYTES + this.length;
    const frame = length < POOLED_BELOW_BYTES ? Buffer.allocUnsafe(length) : spares.take(length);
    frame[0] = 0;
    frame.writeUInt32BE(this.length, 1);
    this.copy(frame, PREFIX_BYTES);
    return frame;
  }

  /** The message as an uncompressed gRPC frame in pieces, of which the large ones are the tensors' own memory. */
  toFramePieces(): Uint8Array[] {
    const rest = Buffer.allocUnsafe(PREFIX_BYTES + this.#bytes.length);
    rest[0] = 0;
    rest.writeUInt32BE(this.length, 1);
    rest.set(this.#bytes, PREFIX_BYTES);
    const pieces: Uint8Array[] = [];
    let taken = 0;
    for (const { at, tensor, byteSize } of this.#splices) {
      const bytes = packedForm(tensor) ?? tensorToBytes(tensor);
      if (bytes.length !== byteSize) throw resizedError();
      pieces.push(rest.subarray(taken, (taken = PREFIX_BYTES + at)), bytes);
    }
    if (taken < rest.length) pieces.push(taken === 0 ? rest : rest.subarray(taken));
    return pieces;
  }

  /** The message in one piece. From then on it no longer reads its tensors. */
  toBuffer(): Buffer {
    if (this.#splices.length > 0) {
      const whole = Buffer.allocUnsafe(this.length);
      this.copy(whole);
      this.#bytes = whole;
      this.#splices = [];
    }
    return Buffer.from(this.#bytes.buffer, this.#bytes.byteOffset, this.length);
  }
}

function resizedError(): InferenceError {
  return new InferenceError("FAILED_PRECONDITION", "a tensor was resized or transferred before it had been sent");
}
