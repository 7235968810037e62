/** Text in and out of some bytes, without a copy of them. These are the methods of Node's `Buffer`. */
export interface TextView {
  /** Bytes that are not UTF-8 become replacement characters. `"latin1"` is the fast way to read ASCII. */
  toString(encoding: "utf8" | "latin1", start?: number, end?: number): string;
  /** Gives the number of bytes written. `"latin1"` is the fast way to write ASCII. */
  write(text: string, offset: number, encoding?: "latin1"): number;
}

/** What Node does faster than the web platform, or in another way. `#platform` in package.json picks one. */
export interface Platform {
  /** The UTF-8 form of some text. It may be a slice of a pool. */
  readonly encodeUtf8: (text: string) => Uint8Array;
  readonly utf8Length: (text: string) => number;
  readonly textView: (bytes: Uint8Array) => TextView;
  readonly isAscii: (bytes: Uint8Array) => boolean;
  readonly toBase64: (bytes: Uint8Array) => string;
  /** Takes either alphabet, and skips what is not base64. */
  readonly fromBase64: (text: string) => Uint8Array;
  /** Memory of its own, which may not be zeroed. */
  readonly allocateUnzeroed: (byteSize: number) => Uint8Array;
  /** Memory that may not be zeroed, and may be a slice of a pool. */
  readonly allocatePooled: (byteSize: number) => Uint8Array;
  /** Frees a buffer at once. Absent where only the garbage collector can. */
  readonly freeBuffer: ((buffer: ArrayBuffer) => void) | undefined;
  /** What to add to `performance.now()` to get the clock that a machine's processes share. */
  readonly clockOriginMs: number;
  /** Runs a callback after the promise callbacks that are pending. */
  readonly nextTurn: (callback: () => void) => void;
  /** Keeps a timer from holding the process open. */
  readonly unrefTimer: <Timer>(timer: Timer) => Timer;
  /** Runs bytes through one of zlib's formats. It stops as soon as `input` or `take` throws. */
  readonly transcode: (
    direction: "compress" | "decompress",
    format: "gzip" | "deflate",
    input: IterableIterator<Uint8Array>,
    take: (chunk: Uint8Array) => void,
  ) => Promise<void>;
}
