import { type Tensor, tensorToBytes } from "@x/protocol";
import { allocateBytes, writeTensorBytes } from "@x/protocol/internal";
import type { Mapping } from "@x/shm/mapping";
import { brokenFrame } from "./frame-reader.js";
import { SlotAllocator, UNIT_BYTES } from "./slot-allocator.js";

/** The address space of one model process's pool. Only the pages in use cost memory. */
export const POOL_BYTES = 4 * 1024 ** 3;
/** Below this size the socket is cheaper than a slot. */
export const POOLED_FROM_BYTES = 32 * 1024;

/** A view of a slot, on loan to a model. */
export interface Loan {
  readonly slot: number;
  readonly view: ArrayBuffer;
}

/**
 * One side's use of the memory that a host shares with a model process. Each side allocates only in its own half and
 * keeps its own records, so no lock lives in shared memory, and a death on one side blocks nothing.
 */
export class TensorPool {
  readonly #mapping: Mapping;
  readonly #allocator: SlotAllocator;
  /** The pool's last unit is never a slot, and starts with the id of the execution that began last. */
  readonly #markOffset: number;
  readonly #mark = new Uint32Array(1);
  readonly #markBytes = new Uint8Array(this.#mark.buffer);

  constructor(mapping: Mapping, side: "host" | "process") {
    const half = Math.floor(mapping.byteSize / UNIT_BYTES / 2);
    this.#mapping = mapping;
    this.#markOffset = (2 * half - 1) * UNIT_BYTES;
    const [first, count] = side === "host" ? [0, half] : [half, half - 1];
    this.#allocator = new SlotAllocator(first, count, (start, units) =>
      mapping.discard(start * UNIT_BYTES, units * UNIT_BYTES),
    );
  }

  /** Copies a tensor to a new slot. Gives nothing for a small tensor, or when the pool is full. */
  store(tensor: Tensor, byteSize: number): number | undefined {
    const slot = byteSize < POOLED_FROM_BYTES ? undefined : this.#allocator.allocate(byteSize);
    if (slot === undefined) return undefined;
    if (tensor.datatype === "BYTES") {
      // Its elements are written in place, since its binary form would be another copy.
      const view = this.#mapping.view(slot * UNIT_BYTES, byteSize);
      writeTensorBytes(tensor, new Uint8Array(view), 0);
      this.#mapping.release(view);
    } else {
      this.#mapping.write(slot * UNIT_BYTES, tensorToBytes(tensor));
    }
    return slot;
  }

  /** Takes back a slot that the other side has finished with. */
  free(slot: number): void {
    if (!this.#allocator.free(slot)) throw brokenFrame(`it frees slot ${slot}, which is not in use`);
  }

  copyOut(slot: number, byteSize: number): Uint8Array {
    if (slot * UNIT_BYTES + byteSize > this.#mapping.byteSize) throw brokenFrame("a tensor lies outside the pool");
    const bytes = allocateBytes(byteSize);
    this.#mapping.read(slot * UNIT_BYTES, bytes);
    return bytes;
  }

  lend(slot: number, byteSize: number): Loan {
    return { slot, view: this.#mapping.view(slot * UNIT_BYTES, byteSize) };
  }

  /**
   * Empties every array over the loan, so that none can show the slot's next tensor. Returns false when the model has
   * transferred the buffer, to a worker say, which puts it out of reach.
   */
  recall({ view }: Loan): boolean {
    const isWithinReach = view.byteLength > 0;
    this.#mapping.release(view);
    return isWithinReach;
  }

  /** Notes that an execution begins. Unlike a message, the note cannot be lost when the process dies. */
  markStarted(id: number): void {
    this.#mark[0] = id;
    this.#mapping.write(this.#markOffset, this.#markBytes);
  }

  /** The id of the execution that began last. It is final only once the process has gone. */
  lastStarted(): number {
    this.#mapping.read(this.#markOffset, this.#markBytes);
    return this.#mark[0]!;
  }

  close(): void {
    this.#allocator.close();
    this.#mapping.close();
  }
}
