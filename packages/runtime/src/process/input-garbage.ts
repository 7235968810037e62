import { RELEASE_FROM_BYTES, releaseMemory } from "@x/protocol/internal";

/** Well below the growth in buffers at which V8 starts a full collection. */
const COLLECT_AFTER_BYTES = 3 * 1024 * 1024;

/**
 * Collects the young generation whenever a few megabytes of tensors have been copied in. They belong to the model, so
 * only the collector can tell when they are dead. Left to itself it waits longer and then runs a full collection, and
 * meanwhile each new tensor is written to fresh pages.
 */
export class InputGarbage {
  readonly #gc = globalThis.gc;
  #collectedAtBytes = 0;

  /** Takes the total that has been copied in so far. Call it when an execution has ended. */
  note(copiedBytes: number): void {
    if (copiedBytes - this.#collectedAtBytes < COLLECT_AFTER_BYTES) return;
    // The first release teaches the allocator to keep freed memory for the next tensors.
    if (this.#collectedAtBytes === 0) releaseMemory(new ArrayBuffer(RELEASE_FROM_BYTES));
    this.#collectedAtBytes = copiedBytes;
    // By then the reply has left, and nothing of this package holds the execution's inputs.
    setImmediate(() => this.#gc?.({ type: "minor" }));
  }
}
