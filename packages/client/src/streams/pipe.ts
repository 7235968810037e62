import type { InferenceError, InferResponse } from "@x/protocol";
import { deferred, isRecord, toInferenceError, totalByteSize } from "@x/protocol/internal";
import { startTimer } from "../calls/timing.js";
import { checkIterable, wrongValue } from "../options/check.js";
import type { Inputs, InferStreamOptions } from "../options/types.js";
import { roughByteSize } from "../requests/size.js";
import { ResponseStream } from "./response-stream.js";

/** The options of one request on a shared stream. Headers and compression belong to the stream as a whole. */
export type SendOptions = Omit<InferStreamOptions, "headers" | "query" | "compression" | "responseCompression">;

/** One request of `pipe`. */
export interface PipeRequest extends SendOptions {
  readonly model: string;
  readonly inputs: Inputs;
}

/** A response or the error of one request of `pipe`, with that request's `id` and its place in the source. */
export type PipeResult = { readonly id: string; readonly index: number } & (
  | { readonly response: InferResponse; readonly error?: undefined }
  | { readonly response?: undefined; readonly error: InferenceError }
);

/** What `pipe` needs of a stream. */
interface Target {
  /** Reads the inputs only until `written` settles. */
  send(model: string, inputs: Inputs, options: SendOptions): AsyncIterable<InferResponse>;
  /** Settles once the latest request has been written or has failed. */
  written(): Promise<void> | undefined;
  /** Leaves further replies on the network until `room` resolves. */
  holdUntil(room: Promise<void>): void;
  end(): Promise<void>;
  cancel(): void;
  /** Hears of a failure of the stream as a whole. */
  onFailure(listener: (error: InferenceError) => void): void;
}

/** The source is read no further while this many requests, or this many of their bytes, are unanswered. */
const MOST_REQUESTS = 1024;
const MOST_BYTES = 64 * 1024 * 1024;
/** Bounds the responses that wait for the reader, and the replies that the open requests are likely to bring. */
const MOST_REPLY_BYTES = 32 * 1024 * 1024;
const RESPONSE_OVERHEAD_BYTES = 2048;
const FEWEST_REQUESTS = 2;
/** How many requests go out before a reply has shown its size. A model may be waiting for more, so this lapses. */
const FIRST_REQUESTS = 32;
const FIRST_REPLY_MS = 250;

/** Sends every request of a source, half-closes, and gives all that comes back. */
export function pipe(
  target: Target,
  requests: AsyncIterable<PipeRequest> | Iterable<PipeRequest>,
): ResponseStream<PipeResult> {
  return new ResponseStream<PipeResult>(async (sink) => {
    checkIterable(requests, "the source of pipe", "an iterable of { model, inputs }");
    const running = new Set<Promise<void>>();
    const broken = deferred();
    let failure: InferenceError | undefined;
    let requestBytes = 0;
    /** The responses that the reader has to take before there is room again. */
    let unread: { readonly room: Promise<void>; bytes: number } | undefined;
    /** The size of recent responses: it rises at once, and falls slowly. */
    let replyBytes = MOST_REPLY_BYTES / FIRST_REQUESTS;
    let hasReply = false;
    let timer: NodeJS.Timeout | undefined;
    let wake: (() => void) | undefined;
    sink.onLeave = () => target.cancel();
    target.onFailure((error) => {
      failure = error;
      broken.resolve();
    });

    const noteReply = (bytes: number): void => {
      replyBytes = hasReply ? Math.max(bytes, replyBytes * (15 / 16)) : bytes;
      hasReply = true;
      wake?.();
    };
    const isFull = (): boolean =>
      running.size >= MOST_REQUESTS ||
      requestBytes > MOST_BYTES ||
      (running.size >= FEWEST_REQUESTS && running.size * replyBytes >= MOST_REPLY_BYTES);

    const forward = async ({ model, inputs, ...options }: PipeRequest, index: number): Promise<void> => {
      const id = options.id ?? "";
      const size = roughByteSize(inputs);
      requestBytes += size;
      let room: Promise<void> | undefined;
      try {
        // Responses are taken as they come. Left with their requests, they would wait where nothing counts their total.
        for await (const response of target.send(model, inputs, options)) {
          const bytes = totalByteSize(response.outputs) + roughByteSize(response.parameters);
          noteReply(bytes);
          room = sink.push({ id, index, response });
          if (!room) continue;
          if (room !== unread?.room) unread = { room, bytes: 0 };
          if ((unread.bytes += bytes + RESPONSE_OVERHEAD_BYTES) <= MOST_REPLY_BYTES) continue;
          target.holdUntil(room);
          await room;
        }
        if (room) await room;
      } catch (error) {
        await sink.push({ id, index, error: toInferenceError(error) });
      }
      requestBytes -= size;
    };
    const feed = async (): Promise<void> => {
      let index = 0;
      for await (const request of requests) {
        if (failure) return;
        if (!isRecord(request as unknown)) throw wrongValue("a request of pipe", "{ model, inputs }", request);
        const task: Promise<void> = forward(request, index++).then(() => {
          running.delete(task);
          wake?.();
        });
        running.add(task);
        // A source may refill the same arrays for its next request.
        await target.written();
        while (isFull()) {
          if (!hasReply && !failure) timer ??= startTimer(() => hasReply || noteReply(0), FIRST_REPLY_MS);
          await new Promise<void>((go) => (wake = go));
        }
      }
    };

    try {
      // A source that is waiting for its next request must not hide that the stream has broken.
      await Promise.race([feed(), broken.promise]);
    } finally {
      clearTimeout(timer);
      await Promise.all([target.end(), ...running]);
    }
    if (failure) throw failure;
  });
}
