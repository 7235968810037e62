/** Up to this length, a loop over ASCII is quicker than a call into `TextDecoder`. */
const SHORT = 24;

let decoder: InstanceType<typeof TextDecoder> | undefined;

/** Bytes as text. Those that are not UTF-8 become U+FFFD. */
export function decodeUtf8(bytes: Uint8Array): string {
  if (bytes.length <= SHORT) {
    let text = "";
    let index = 0;
    while (index < bytes.length && bytes[index]! < 0x80) text += String.fromCharCode(bytes[index++]!);
    if (index === bytes.length) return text;
  }
  return (decoder ??= new TextDecoder("utf-8", { ignoreBOM: true })).decode(bytes);
}

/** Decodes UTF-8 that is cut at any byte. Unlike a streaming `TextDecoder`, it costs nothing to make. */
export class Utf8Pieces {
  #partial: Uint8Array | undefined;

  /** The characters that are whole now. */
  push(piece: Uint8Array): string {
    let bytes = piece;
    if (this.#partial) {
      bytes = new Uint8Array(this.#partial.length + piece.length);
      bytes.set(this.#partial);
      bytes.set(piece, this.#partial.length);
    }
    const end = endOfWholeCharacters(bytes);
    this.#partial = end < bytes.length ? bytes.subarray(end) : undefined;
    return decodeUtf8(this.#partial ? bytes.subarray(0, end) : bytes);
  }

  /** U+FFFD if the last character was never completed. */
  flush(): string {
    return this.#partial ? decodeUtf8(this.#partial) : "";
  }
}

function endOfWholeCharacters(bytes: Uint8Array): number {
  for (let count = 1; count <= 3 && count <= bytes.length; count++) {
    const byte = bytes[bytes.length - count]!;
    if (byte < 0x80) break;
    if (byte < 0xc0) continue;
    return count < (byte >= 0xf0 ? 4 : byte >= 0xe0 ? 3 : 2) ? bytes.length - count : bytes.length;
  }
  return bytes.length;
}
