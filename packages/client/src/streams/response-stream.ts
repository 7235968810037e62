import { InferenceError } from "@x/protocol";
import { Channel, toInferenceError } from "@x/protocol/internal";
import { abortError } from "../calls/signals.js";
import { checkCallback } from "../options/check.js";

/** The writing end of a {@link ResponseStream}. */
export interface StreamSink<T> {
  /** Hands over a response. A promise means that the reader is behind: wait for it. */
  push(response: T): Promise<void> | undefined;
  /** Makes the reader's next read throw, dropping what it has not read. */
  abort(error: InferenceError): void;
  /** Set by the writer: called when the reader leaves early. */
  onLeave?: (reason: InferenceError) => void;
  /** Set by the writer: called with each response that it hands over. */
  onResponse?: () => void;
  /** Set by the writer: once this fires, responses that were read ahead are dropped too. */
  signal?: AbortSignal | undefined;
}

/** One response and the end can be read ahead, so a request whose only response nobody reads still finishes. */
const READ_AHEAD = 2;

/**
 * The responses of one request. Read it once, with `for await`; leaving the loop early cancels the work on the server.
 * A failure of any kind makes the loop throw, and never looks like a normal end.
 */
export class ResponseStream<T> implements AsyncIterableIterator<T>, AsyncDisposable {
  readonly #channel: Channel<T>;
  readonly #sink: StreamSink<T>;
  #write: ((sink: StreamSink<T>) => Promise<void>) | undefined;

  /**
   * `write` runs at the first read, or at once if `eager`. The stream ends as its promise does.
   * @internal
   */
  constructor(write: (sink: StreamSink<T>) => Promise<void>, eager = false) {
    const onAbandon = (): void => this.#sink.onLeave?.(new InferenceError("CANCELLED", "the reader left the stream"));
    const channel = (this.#channel = new Channel<T>({ capacity: READ_AHEAD, onAbandon }));
    const push = (response: T): Promise<void> | undefined => {
      this.#sink.onResponse?.();
      return channel.push(response);
    };
    this.#sink = { push, abort: (error) => channel.abort(error) };
    this.#write = write;
    if (eager) this.#start();
  }

  next(): Promise<IteratorResult<T, undefined>> {
    if (this.#write) this.#start();
    const { signal } = this.#sink;
    if (signal?.aborted) this.#channel.abort(abortError(signal));
    return this.#channel.next();
  }

  /** Cancels the request, even during a read. `break` calls this. */
  return(): Promise<IteratorResult<T, undefined>> {
    this.#write = undefined;
    return this.#channel.return();
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.return();
  }

  /**
   * The same responses as a web stream, which reads only as fast as its reader. Cancelling it cancels the request.
   * For the reply of a route handler, use {@link toResponse}.
   */
  toReadableStream(): ReadableStream<T>;
  toReadableStream<Chunk>(map: (response: T) => Chunk): ReadableStream<Chunk>;
  toReadableStream(map: (response: T) => unknown = (response) => response): ReadableStream<unknown> {
    let isCancelled = false;
    const cancel = async (): Promise<void> => {
      isCancelled = true;
      await this.return();
    };
    const pull = async (controller: ReadableStreamDefaultController<unknown>): Promise<void> => {
      try {
        const { done, value } = await this.next();
        if (isCancelled) return;
        if (done) controller.close();
        else controller.enqueue(map(value));
      } catch (error) {
        await cancel();
        throw error;
      }
    };
    return new ReadableStream({ pull, cancel }, { highWaterMark: 0 });
  }

  /**
   * Turns the stream into a `Response` for a route handler. It waits for the first response, so that an early failure
   * becomes a status and a JSON `{ error }`. The body is server-sent events of JSON, where a later failure is an
   * `{ error }` event. With `map`, the body is plain text, and a later failure aborts it. When the reader disconnects,
   * the request is cancelled.
   * @example return await client.generateStream("llm", input).toResponse((chunk) => String(chunk.text_output));
   */
  async toResponse(map?: (response: T) => string | Uint8Array): Promise<Response> {
    checkCallback(map, "the argument of toResponse");
    return (await import("./web-response.js")).toWebResponse(this, map);
  }

  #start(): void {
    const write = this.#write!;
    this.#write = undefined;
    write(this.#sink).then(
      () => this.#channel.end(),
      (error: unknown) => this.#channel.end(toInferenceError(error)),
    );
  }
}
