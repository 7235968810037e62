// V8 starts a full collection for every few megabytes of buffers that it has not yet found to be dead, and with large
// tensors those collections cost more than everything else in a call. A buffer that is given back does not count.
import { freeBuffer } from "../platform/index.js";
import type { Tensor } from "./tensor.js";

/** Below this size, giving a buffer back costs more than it saves. */
export const RELEASE_FROM_BYTES = 32 * 1024;
/** Memory that is kept for the next calls is freed after one to two of these without use. Traffic has shorter gaps. */
export const SPARE_SWEEP_MS = 2500;

/** Frees a large buffer now. Every view of it becomes empty, so nothing may still need it: no view, and no socket. */
export function releaseMemory(buffer: ArrayBufferLike): void {
  if (buffer.byteLength >= RELEASE_FROM_BYTES) freeBuffer?.(buffer as ArrayBuffer);
}

/** Whether the buffer under `bytes` is large and holds nothing else but a frame's prefix, and so is no slice of a pool. */
export function ownsLargeBuffer(bytes: Uint8Array): boolean {
  return bytes.length >= RELEASE_FROM_BYTES && bytes.buffer.byteLength - bytes.length < 16;
}

/** Frees the buffer under a large message that has it to itself. */
export function releaseMessage(bytes: Uint8Array): void {
  if (ownsLargeBuffer(bytes)) releaseMemory(bytes.buffer);
}

/** The buffers under some tensors that are worth freeing. */
export function largeBuffers(tensors: Readonly<Record<string, Tensor>>): ArrayBufferLike[] {
  const buffers: ArrayBufferLike[] = [];
  for (const tensor of Object.values(tensors)) {
    // Reading the data of a BYTES tensor would unpack it.
    const data = tensor.datatype === "BYTES" || tensor.sharedMemory ? undefined : tensor.data;
    if (ArrayBuffer.isView(data) && data.byteLength >= RELEASE_FROM_BYTES) buffers.push(data.buffer);
  }
  return buffers;
}
