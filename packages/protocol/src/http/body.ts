import { checkLimit, type Limits } from "../limits.js";
import { allocatePooled, encodeUtf8 } from "../platform/index.js";
import { allocateBytes } from "../tensor/datatypes.js";

/** The header that gives the size of the JSON at the start of a body with binary tensors. */
export const JSON_SIZE_HEADER = "inference-header-content-length";

/** An HTTP body, ready to be written. */
export interface EncodedBody {
  /** In order. Large tensors are views of their data, not copies. */
  readonly chunks: readonly Uint8Array[];
  readonly byteSize: number;
  /** The value of {@link JSON_SIZE_HEADER}. Absent when the body is all JSON. */
  readonly jsonByteSize?: number | undefined;
}

/** Takes a body as it arrives, and gives what it means. Both methods throw only `InferenceError`. */
export interface BodyDecoder<Result> {
  /** Takes the next bytes. It copies what it keeps, so their memory may be reused at once. */
  push(chunk: Uint8Array): void;
  end(): Result;
}

/** The body that holds some JSON text. */
export function jsonBody(text: string): EncodedBody {
  const bytes = encodeUtf8(text);
  return { chunks: [bytes], byteSize: bytes.length };
}

/** The headers that describe a body's content, as names and values in turn. */
export function contentHeaders({ jsonByteSize }: EncodedBody): string[] {
  return jsonByteSize === undefined
    ? ["content-type", "application/json"]
    : ["content-type", "application/octet-stream", JSON_SIZE_HEADER, String(jsonByteSize)];
}

/** Gathers bytes, up to a limit, and hands them whole to `finish`. */
export class GatheringDecoder<Result> implements BodyDecoder<Result> {
  readonly #limits: Limits;
  readonly #limit: keyof Limits;
  readonly #finish: (bytes: Uint8Array) => Result;
  #bytes: Uint8Array;
  #filled = 0;

  /** `byteSize` is the size that the sender announced, if it did. */
  constructor(
    byteSize: number | undefined,
    limits: Limits,
    limit: "maxJsonBytes" | "maxMessageBytes",
    finish: (bytes: Uint8Array) => Result,
  ) {
    this.#limits = limits;
    this.#limit = limit;
    this.#finish = finish;
    this.#bytes = this.#allocate(byteSize ?? 0, byteSize ?? 0);
  }

  push(chunk: Uint8Array): void {
    const needed = this.#filled + chunk.length;
    if (needed > this.#bytes.length) {
      const larger = this.#allocate(needed, Math.min(Math.max(needed, this.#filled * 2), this.#limits[this.#limit]));
      larger.set(this.#bytes.subarray(0, this.#filled));
      this.#bytes = larger;
    }
    this.#bytes.set(chunk, this.#filled);
    this.#filled = needed;
  }

  end(): Result {
    const bytes = this.#bytes;
    if (this.#filled === bytes.length) return this.#finish(bytes);
    // The spare room was never zeroed, and a tensor may come to be a view of this memory.
    return this.#finish(bytes.fill(0, this.#filled).subarray(0, this.#filled));
  }

  #allocate(needed: number, byteSize: number): Uint8Array {
    const isJson = this.#limit === "maxJsonBytes";
    checkLimit(this.#limits, this.#limit, needed, isJson ? "the JSON is at least" : "the body is at least");
    // Nothing keeps a view of JSON, so it may lie in Node's buffer pool.
    return isJson ? allocatePooled(byteSize) : allocateBytes(byteSize);
  }
}
