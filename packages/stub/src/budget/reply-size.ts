import { elementSize } from "@x/protocol/internal";
import type { Signature } from "@x/runtime/internal";
import { SMALL_BYTES } from "./server-budget.js";

const GUESSED_BYTES = 1024 * 1024;
/** How far a model process sends ahead of a request's reader. */
const RUN_AHEAD_BYTES = 4 * 1024 * 1024;

/** How much one request to a model is likely to bring back before its reader can slow it down. */
export class ReplySize {
  readonly #isDecoupled: boolean;
  #bytes = 0;

  /** Until the model has replied, the size comes from its config, and is a guess where that leaves it open. */
  constructor({ outputs, maxBatchSize, decoupled }: Signature) {
    this.#isDecoupled = decoupled;
    for (const { datatype, shape } of outputs.values()) {
      const dims = maxBatchSize > 0 ? shape.slice(1) : shape;
      if (datatype === "BYTES" || dims.includes(-1)) this.#bytes = Math.max(this.#bytes, GUESSED_BYTES);
      else this.#bytes += dims.reduce((bytes, size) => bytes * size, elementSize(datatype));
    }
  }

  get expectedBytes(): number {
    return this.#isDecoupled && this.#bytes > SMALL_BYTES ? this.#bytes + RUN_AHEAD_BYTES : this.#bytes;
  }

  /** The estimate rises at once and falls slowly, so that a few small replies among large ones do not lift the limit. */
  note(bytes: number): void {
    this.#bytes = Math.max(bytes, Math.floor(this.#bytes * (15 / 16)));
  }
}
