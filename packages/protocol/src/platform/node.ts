import { Buffer, isAscii } from "node:buffer";
import type { Platform } from "./types.js";

const ZLIB_OPTIONS = { chunkSize: 64 * 1024 };
/** How much freed memory the allocator is to keep for the next tensors. */
const KEPT_BYTES = 16 * 1024 * 1024;

let drain: InstanceType<typeof MessageChannel>["port1"] | undefined;

function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.isBuffer(bytes) ? bytes : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** Node, and the runtimes that have its modules: Bun and Deno. */
export const platform: Platform = {
  encodeUtf8: (text) => Buffer.from(text),
  utf8Length: (text) => Buffer.byteLength(text),
  textView: asBuffer,
  isAscii,
  toBase64: (bytes) => asBuffer(bytes).toString("base64"),
  fromBase64: (text) => new Uint8Array(Buffer.from(text, "base64")),
  allocateUnzeroed: (byteSize) => new Uint8Array(Buffer.allocUnsafeSlow(byteSize).buffer, 0, byteSize),
  allocatePooled: (byteSize) => Buffer.allocUnsafe(byteSize),
  // Time that passes between the two readings lowers the difference, and the first use of `performance` takes milliseconds.
  clockOriginMs: Math.max(...[1, 2, 3].map(() => Number(process.hrtime.bigint()) / 1e6 - performance.now())),
  nextTurn: (callback) => void setImmediate(callback),

  unrefTimer(timer) {
    // Deno's timers, and some fake ones, are numbers.
    (timer as Partial<NodeJS.Timeout> | undefined)?.unref?.();
    return timer;
  },

  freeBuffer(buffer) {
    if (!drain) {
      drain = new MessageChannel().port1;
      drain.close();
      // glibc returns freed memory to the system once it has twice the largest block that it has ever unmapped, and the
      // next tensor then pays for fresh pages. One untouched block teaches it to keep enough.
      drain.postMessage(undefined, [new ArrayBuffer(KEPT_BYTES / 2)]);
    }
    // A closed port still takes what is transferred to it, and drops it.
    drain.postMessage(undefined, [buffer]);
  },

  async transcode(direction, format, input, take) {
    const [zlib, { pipeline }] = await Promise.all([import("node:zlib"), import("node:stream/promises")]);
    const create = {
      compress: { gzip: zlib.createGzip, deflate: zlib.createDeflate },
      decompress: { gzip: zlib.createGunzip, deflate: zlib.createInflate },
    }[direction][format];
    await pipeline(input, create(ZLIB_OPTIONS), async (output: AsyncIterable<Uint8Array>) => {
      for await (const chunk of output) take(chunk);
    });
  },
};
