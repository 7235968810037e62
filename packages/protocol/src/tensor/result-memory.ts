// V8 starts a full collection whenever buffers have grown by some 8 MB since the last one, which at 602 KB a result costs
// more than all the rest of a call. Buffers that are allocated together set off one collection between them.
import { freeBuffer, unrefTimer } from "../platform/index.js";
import { allocateBytes } from "./datatypes.js";
import { expectGarbage } from "./heap-reserve.js";
import { RELEASE_FROM_BYTES, releaseMemory, SPARE_SWEEP_MS } from "./release.js";

/** The most that is allocated ahead of need. Its pages are not touched until they are used. */
const STOCK_BYTES = 32 * 1024 * 1024;
/** Preallocating does not help above this size. */
const LARGEST_BYTES = 4 * 1024 * 1024;
/** A size is stocked once results of it have come to this much without a pause. */
const STEADY_BYTES = 8 * 1024 * 1024;
const MOST_SIZES = 16;

interface Shelf {
  readonly stock: Uint8Array[];
  usedBytes: number;
  /** Whether it has been used since the last sweep. */
  touched: boolean;
}

const shelves = new Map<number, Shelf>();
let sweep: ReturnType<typeof setInterval> | undefined;

/** Memory for a result that the caller will own: a buffer of exactly this size that nothing has used. It is not zeroed. */
export function allocateResult(byteSize: number): Uint8Array {
  expectGarbage(byteSize);
  const isStocked = freeBuffer && byteSize >= RELEASE_FROM_BYTES && byteSize <= LARGEST_BYTES;
  const shelf = isStocked ? shelfFor(byteSize) : undefined;
  if (!shelf) return allocateBytes(byteSize);
  shelf.touched = true;
  shelf.usedBytes += byteSize;
  if (shelf.stock.length === 0 && shelf.usedBytes > STEADY_BYTES) restock();
  return shelf.stock.pop() ?? allocateBytes(byteSize);
}

function shelfFor(byteSize: number): Shelf | undefined {
  if (!shelves.has(byteSize) && shelves.size < MOST_SIZES) {
    shelves.set(byteSize, { stock: [], usedBytes: 0, touched: true });
    sweep ??= unrefTimer(setInterval(freeUntouched, SPARE_SWEEP_MS));
  }
  return shelves.get(byteSize);
}

/** Fills every steady size's shelf, each to its share of the use, so that they run out together. */
function restock(): void {
  const steady = [...shelves].filter(([, { usedBytes }]) => usedBytes > STEADY_BYTES);
  const totalBytes = steady.reduce((total, [, { usedBytes }]) => total + usedBytes, 0);
  for (const [byteSize, { stock, usedBytes }] of steady) {
    const count = Math.floor((STOCK_BYTES * usedBytes) / totalBytes / byteSize);
    while (stock.length < count) stock.push(allocateBytes(byteSize));
  }
}

function freeUntouched(): void {
  for (const [byteSize, shelf] of shelves) {
    if (!shelf.touched) {
      for (const { buffer } of shelf.stock) releaseMemory(buffer);
      shelves.delete(byteSize);
    }
    shelf.touched = false;
  }
  if (shelves.size > 0) return;
  clearInterval(sweep);
  sweep = undefined;
}
