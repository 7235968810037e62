import { promisify } from "node:util";
import { deflate, gzip } from "node:zlib";
import type { Compression } from "../service/operations.js";
import { PREFIX_BYTES } from "./frame-reader.js";

/** The value of `grpc-accept-encoding`, in both directions. */
export const ACCEPTED_ENCODINGS = "identity,deflate,gzip";

/** The same message as a compressed frame. zlib reads `frame` on another thread until this settles. */
export async function compressFrame(frame: Uint8Array, algorithm: Compression, level?: number): Promise<Buffer> {
  const compress = promisify(algorithm === "gzip" ? gzip : deflate);
  const packed = await compress(frame.subarray(PREFIX_BYTES), { level, chunkSize: 64 * 1024 });
  const prefix = Buffer.of(1, 0, 0, 0, 0);
  prefix.writeUInt32BE(packed.length, 1);
  return Buffer.concat([prefix, packed]);
}
