import type { Cancellation, InferenceError, Limits } from "@x/protocol";
import { checkLimit, decodeUtf8, joinBytes } from "@x/protocol/internal";
import {
  type BodyDecoder,
  decodeError,
  decompressBody,
  type ErrorReply,
  GatheringDecoder,
  readContentEncoding,
} from "@x/protocol/http";
import type { ReplyDecoder } from "../senders/sender.js";
import type { ReplyHead } from "./head.js";

/** Room for a long traceback. The rest of a larger error page is not read. */
const ERROR_BYTES = 1024 * 1024;

/** What reading any reply needs. */
export interface ReplyContext {
  readonly address: string;
  readonly limits: Limits;
  readonly cancellation: Cancellation;
}

/** Checks a body's announced size, and inflates the body on its way to a decoder if it is compressed. */
export function decodeBody<Result>(
  head: ReplyHead,
  { limits, cancellation }: ReplyContext,
  makeDecoder: (byteSize: number | undefined) => BodyDecoder<Result | Promise<Result>>,
): ReplyDecoder<Result> {
  const byteSize = head.contentLength === undefined ? undefined : Number(head.contentLength);
  checkLimit(limits, "maxMessageBytes", byteSize ?? 0, "the reply is");
  const encoding = readContentEncoding(head.contentEncoding);
  if (!encoding) return makeDecoder(byteSize);
  return new GatheringDecoder(
    byteSize,
    limits,
    "maxMessageBytes",
    async (bytes) => await decompressBody(bytes, encoding, makeDecoder(undefined), limits, cancellation),
  );
}

/** Hands a body that is all JSON to `decode`. */
export function decodeJsonBody<Result>(
  head: ReplyHead,
  context: ReplyContext,
  decode: (bytes: Uint8Array) => Result | Promise<Result>,
): ReplyDecoder<Result> {
  return decodeBody(
    head,
    context,
    (byteSize) => new GatheringDecoder(byteSize, context.limits, "maxJsonBytes", decode),
  );
}

/** Whether a reply is the kind that was asked for. A login page in front of a server has status 200 too. */
export function isSuccess({ status, contentType }: ReplyHead): boolean {
  return status === 200 && !contentType?.startsWith("text/html");
}

/** Hands the text of a reply that carries no result to `decide`, which as a rule throws. */
export function decodeTextBody<Result>(
  head: ReplyHead,
  context: ReplyContext,
  decide: (reply: ErrorReply) => Result | Promise<Result>,
): ReplyDecoder<Result> {
  const chunks: Uint8Array[] = [];
  let byteSize = 0;
  const reply = (): ErrorReply => {
    const { status, errorCode: code, location, retryAfter } = head;
    return { status, code, location, retryAfter, text: decodeUtf8(joinBytes(chunks)) };
  };
  const text: BodyDecoder<Result | Promise<Result>> = {
    push(chunk) {
      chunks.push(new Uint8Array(chunk));
      if ((byteSize += chunk.length) > ERROR_BYTES) throw decodeError(reply(), context.address);
    },
    end: () => decide(reply()),
  };
  return head.contentEncoding === "gzip" || head.contentEncoding === "deflate"
    ? decodeBody(head, context, () => text)
    : text;
}

/** Turns a reply that is not a success into its error. */
export function decodeFailure(
  head: ReplyHead,
  context: ReplyContext,
  explain: (reply: ErrorReply) => InferenceError,
): ReplyDecoder<never> {
  return decodeTextBody(head, context, (reply) => {
    throw explain(reply);
  });
}
