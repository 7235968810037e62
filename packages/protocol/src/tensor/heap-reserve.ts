// Buffers that only the collector can free come back tens of megabytes at a time. glibc then returns that memory to the
// system, and the next calls fault it in again, page by page. It keeps twice the largest block that it has ever unmapped,
// if that is under 32 MiB (see mallopt(3)), so freeing one untouched block makes it keep enough.
import { freeBuffer } from "../platform/index.js";
import { RELEASE_FROM_BYTES } from "./release.js";

const BLOCK_BYTES = 32 * 1024 * 1024 - 64 * 1024;

let garbageBytes = 0;

/** Counts a buffer that will be left to the collector. A process that makes few of them keeps no reserve. */
export function expectGarbage(byteSize: number): void {
  if (garbageBytes >= BLOCK_BYTES || byteSize < RELEASE_FROM_BYTES || byteSize >= BLOCK_BYTES) return;
  garbageBytes += byteSize;
  if (garbageBytes >= BLOCK_BYTES) freeBuffer?.(new ArrayBuffer(BLOCK_BYTES));
}
