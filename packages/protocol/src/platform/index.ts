import { platform } from "#platform";
import type { Platform } from "./types.js";

export type { TextView } from "./types.js";

export const {
  allocatePooled,
  allocateUnzeroed,
  clockOriginMs,
  encodeUtf8,
  freeBuffer,
  fromBase64,
  isAscii,
  nextTurn,
  textView,
  toBase64,
  transcode,
  unrefTimer,
  utf8Length,
}: Platform = platform;

/** The text of UTF-8 bytes, with a replacement character for each that is not valid. */
export function decodeUtf8(bytes: Uint8Array): string {
  return textView(bytes).toString("utf8");
}

/** The chunks one after another, in memory of their own. */
export function joinBytes(chunks: readonly Uint8Array[]): Uint8Array<ArrayBuffer> {
  const joined = new Uint8Array(chunks.reduce((sum, { length }) => sum + length, 0));
  let offset = 0;
  for (const chunk of chunks) {
    joined.set(chunk, offset);
    offset += chunk.length;
  }
  return joined;
}
