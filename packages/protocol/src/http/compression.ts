import { InferenceError, invalidArgument, messageOf } from "../errors.js";
import { checkLimit, type Limits } from "../limits.js";
import { transcode } from "../platform/index.js";
import type { Cancellation } from "../service/cancellation.js";
import type { Compression } from "../service/operations.js";
import { quote } from "../text.js";
import type { BodyDecoder, EncodedBody } from "./body.js";

const SLICE_BYTES = 256 * 1024;

/** The algorithm that a `Content-Encoding` names, or nothing for none. */
export function readContentEncoding(header: string | undefined): Compression | undefined {
  const name = header?.trim().toLowerCase();
  if (!name || name === "identity") return undefined;
  if (name === "gzip" || name === "deflate") return name;
  throw new InferenceError("UNIMPLEMENTED", `Content-Encoding ${quote(name)} is not supported; use gzip or deflate`);
}

/** The algorithm that an `Accept-Encoding` prefers: the highest weight, and the first on a tie. */
export function chooseEncoding(header: string | undefined): Compression | undefined {
  if (!header) return undefined;
  let best: Compression | undefined;
  let bestWeight = 0;
  for (const offer of header.toLowerCase().split(",")) {
    const [name, quality] = offer.split(";").map((part) => part.trim());
    const weight = quality?.startsWith("q=") ? Number(quality.slice(2)) : 1;
    if ((name === "gzip" || name === "deflate" || name === "identity") && weight > bestWeight) {
      best = name === "identity" ? undefined : name;
      bestWeight = weight;
    }
  }
  return best;
}

/** Compresses a body off the main thread. Once `cancellation` has fired, the body is no longer read. */
export async function compressBody(
  body: EncodedBody,
  algorithm: Compression,
  cancellation: Cancellation,
): Promise<EncodedBody> {
  const chunks: Uint8Array[] = [];
  await transcode("compress", algorithm, copiedSlices(body.chunks, cancellation), (chunk) => {
    cancellation.throwIfCancelled();
    chunks.push(chunk);
  });
  return { chunks, byteSize: chunks.reduce((sum, chunk) => sum + chunk.length, 0), jsonByteSize: body.jsonByteSize };
}

/** Inflates a body piece by piece into `decoder`, so that a small body that claims a huge size is stopped early. */
export async function decompressBody<Result>(
  compressed: Uint8Array,
  algorithm: Compression,
  decoder: BodyDecoder<Result>,
  limits: Limits,
  cancellation: Cancellation,
): Promise<Result> {
  let byteSize = 0;
  try {
    await transcode("decompress", algorithm, [compressed].values(), (chunk) => {
      cancellation.throwIfCancelled();
      byteSize += chunk.length;
      checkLimit(limits, "maxDecompressedBytes", byteSize, "the decompressed body is at least");
      checkLimit(limits, "maxMessageBytes", byteSize, "the decompressed body is at least");
      decoder.push(chunk);
    });
  } catch (cause) {
    if (cause instanceof InferenceError) throw cause;
    throw invalidArgument(`the body is not valid ${algorithm} data: ${messageOf(cause)}`, { cause });
  }
  cancellation.throwIfCancelled();
  return decoder.end();
}

/** zlib reads on another thread and cannot be stopped midway, so it never gets the caller's own memory. */
function* copiedSlices(chunks: readonly Uint8Array[], cancellation: Cancellation): Generator<Uint8Array> {
  for (const chunk of chunks) {
    for (let start = 0; start < chunk.length; start += SLICE_BYTES) {
      cancellation.throwIfCancelled();
      yield new Uint8Array(chunk.subarray(start, start + SLICE_BYTES));
    }
  }
}
