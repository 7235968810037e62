import { getBOMEncoding, TextDecoder } from "@exodus/bytes/encoding-lite.js";
import { invalidArgument } from "./errors.js";

/** A file's text: UTF-8, or what its byte order mark says, with `\n` for every line ending. Bad bytes become U+FFFD unless `fatal`. */
export function readFileText(bytes: Uint8Array, fatal: boolean): string {
  return new TextDecoder(getBOMEncoding(bytes) ?? "utf-8", { fatal }).decode(bytes).replace(/\r\n?/g, "\n");
}

/** A file's text, or nothing if its bytes are not text. */
export function tryDecodeText(bytes: Uint8Array): string | undefined {
  try {
    const text = readFileText(bytes, true);
    // UTF-16 without its mark is valid UTF-8, full of zero bytes.
    return text.includes("\0") ? undefined : text;
  } catch {
    return undefined;
  }
}

/** A file's text. Refuses bytes that are not text, naming the file as `subject`. */
export function decodeText(bytes: Uint8Array, subject: string): string {
  refuseLfsPointer(bytes, subject);
  const text = tryDecodeText(bytes);
  if (text === undefined) throw invalidArgument(`${subject} is not UTF-8 text; save it as UTF-8`);
  return text;
}

const LFS_POINTER = "version https://git-lfs.github.com/spec/";

/** Refuses the few lines that Git leaves in place of a large file that it has not downloaded. */
export function refuseLfsPointer(bytes: Uint8Array, subject: string): void {
  if (String.fromCharCode(...bytes.subarray(0, LFS_POINTER.length)) !== LFS_POINTER) return;
  throw invalidArgument(`${subject} is a Git LFS pointer, not the file itself; run "git lfs pull" to download it`);
}
