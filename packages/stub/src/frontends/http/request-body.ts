import type { IncomingMessage } from "node:http";
import type { Cancellation, Limits } from "@x/protocol";
import { checkLimit, invalidArgument, releaseMessage } from "@x/protocol/internal";
import { type BodyDecoder, decompressBody, GatheringDecoder, readContentEncoding } from "@x/protocol/http";
import type { Account } from "../../budget/account.js";

/** Triton's limit. Each chunk costs work however little it holds. */
const MOST_CHUNKS = 65_536;
/** Node does not tell a chunk from a piece of one, so only small ones count. The limit on bytes bounds the others. */
const SMALL_CHUNK_BYTES = 1024;
/** The rest of a refused body is read and dropped, since many clients look for a reply only once they have sent it all. */
const MOST_DROPPED_CHUNKS = 16 * MOST_CHUNKS;

/** What reading a body needs. */
export interface BodySource {
  readonly request: IncomingMessage;
  readonly limits: Limits;
  readonly cancellation: Cancellation;
  readonly account: Account;
}

/** Makes a body's decoder, and is told the body's size if that is known. */
export type DecoderMaker<Result> = (byteSize: number | undefined) => BodyDecoder<Result>;

/** Reads a request's body through a decoder. Its bytes count against the budget until `account.received()`. */
export function readBody<Result>(source: BodySource, makeDecoder: DecoderMaker<Result>): Promise<Result> {
  const { request, limits, account, cancellation } = source;
  const { headers } = request;
  const encoding = readContentEncoding(headers["content-encoding"]);
  const byteSize = headers["transfer-encoding"] ? undefined : Number(headers["content-length"] ?? 0);
  checkLimit(limits, "maxMessageBytes", byteSize ?? 0, "the request body is");
  // Counted whole and at once, so that uploads that cannot all fit do not each get halfway.
  if (byteSize) account.receive(byteSize);
  if (!encoding) return feed(source, makeDecoder(byteSize), byteSize);

  return feed(source, new GatheringDecoder(byteSize, limits, "maxMessageBytes", (bytes) => bytes), byteSize).then(
    (compressed) => {
      const decoder = makeDecoder(undefined);
      const push = (chunk: Uint8Array): void => {
        account.receive(chunk.length);
        decoder.push(chunk);
      };
      return decompressBody(compressed, encoding, { push, end: () => decoder.end() }, limits, cancellation);
    },
  );
}

function feed<Result>(source: BodySource, decoder: BodyDecoder<Result>, byteSize: number | undefined): Promise<Result> {
  const { request, limits, account, cancellation } = source;
  return new Promise((resolve, reject) => {
    let received = 0;
    let smallChunks = 0;
    const stop = (error: unknown): void => {
      request.off("data", onData).off("end", onEnd);
      dropRest(request, byteSize === undefined);
      reject(error);
    };
    const onData = (chunk: Buffer): void => {
      try {
        received += chunk.length;
        if (byteSize === undefined) {
          if (chunk.length < SMALL_CHUNK_BYTES && ++smallChunks > MOST_CHUNKS) throw tooManyChunks();
          checkLimit(limits, "maxMessageBytes", received, "the request body is at least");
          account.receive(chunk.length);
        }
        decoder.push(chunk);
        // Node gives each chunk memory of its own, and no decoder keeps one.
        releaseMessage(chunk);
        // The stream takes several more ticks to say so, and the model can be at work meanwhile.
        if (received === byteSize) onEnd();
      } catch (error) {
        stopListening();
        stop(error);
      }
    };
    const onEnd = (): void => {
      stopListening();
      request.off("data", onData).off("end", onEnd);
      try {
        resolve(decoder.end());
      } catch (error) {
        reject(error);
      }
    };
    request.on("data", onData).on("end", onEnd);
    const stopListening = cancellation.onCancel(stop);
  });
}

/** A function of its own, so that its listener does not keep the decoder's memory alive. */
function dropRest(request: IncomingMessage, isChunked: boolean): void {
  let smallChunks = 0;
  request.on("data", (chunk: Buffer) => {
    if (isChunked && chunk.length < SMALL_CHUNK_BYTES && ++smallChunks > MOST_DROPPED_CHUNKS) request.socket.destroy();
    releaseMessage(chunk);
  });
}

function tooManyChunks(): Error {
  return invalidArgument(
    `Chunked request body exceeds maximum of ${MOST_CHUNKS} non-empty chunks; send larger chunks, or a Content-Length`,
  );
}
