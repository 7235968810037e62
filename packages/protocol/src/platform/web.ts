import type { Platform } from "./types.js";

/** Well below the number of arguments that any engine lets a function take. */
const CHARACTERS_AT_ONCE = 8192;
const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

const allocate = (byteSize: number): Uint8Array => new Uint8Array(byteSize);

/** One character for each byte. `TextDecoder` cannot do this: its "latin1" is Windows-1252. */
function readLatin1(bytes: Uint8Array): string {
  let text = "";
  for (let start = 0; start < bytes.length; start += CHARACTERS_AT_ONCE) {
    text += String.fromCharCode(...bytes.subarray(start, start + CHARACTERS_AT_ONCE));
  }
  return text;
}

function writeLatin1(text: string, target: Uint8Array, offset: number): number {
  for (let index = 0; index < text.length; index++) target[offset + index] = text.charCodeAt(index);
  return text.length;
}

/** Browsers, workers and edge runtimes. */
export const platform: Platform = {
  encodeUtf8: (text) => encoder.encode(text),
  utf8Length: (text) => encoder.encode(text).length,
  textView: (bytes) => ({
    toString: (encoding, start, end) =>
      encoding === "latin1" ? readLatin1(bytes.subarray(start, end)) : decoder.decode(bytes.subarray(start, end)),
    write: (text, offset, encoding) =>
      encoding ? writeLatin1(text, bytes, offset) : encoder.encodeInto(text, bytes.subarray(offset)).written,
  }),
  isAscii: (bytes) => bytes.every((byte) => byte < 0x80),
  toBase64: (bytes) => btoa(readLatin1(bytes)),
  allocateUnzeroed: allocate,
  allocatePooled: allocate,
  freeBuffer: undefined,
  clockOriginMs: 0,
  nextTurn: (callback) => void setTimeout(callback),
  unrefTimer: (timer) => timer,

  fromBase64(text) {
    const digits = text
      .replaceAll("-", "+")
      .replaceAll("_", "/")
      .replace(/[^A-Za-z\d+/]/g, "");
    // One digit left over holds no whole byte, and `atob` would throw.
    return Uint8Array.from(atob(digits.length % 4 === 1 ? digits.slice(0, -1) : digits), (byte) => byte.charCodeAt(0));
  },

  async transcode(direction, format, input, take) {
    const source = new ReadableStream<Uint8Array<ArrayBuffer>>({
      pull(controller) {
        const next = input.next();
        if (next.done) controller.close();
        else controller.enqueue(next.value as Uint8Array<ArrayBuffer>);
      },
    });
    const stream = direction === "compress" ? new CompressionStream(format) : new DecompressionStream(format);
    await source.pipeThrough<Uint8Array>(stream).pipeTo(new WritableStream({ write: take }));
  },
};
