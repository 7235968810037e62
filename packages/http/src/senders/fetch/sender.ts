import type { Endpoint } from "@x/client";
import { Cancellation, type Limits } from "@x/protocol";
import { checkLimit, deferred, joinBytes, toInferenceError } from "@x/protocol/internal";
import { replyError } from "@x/protocol/http";
import type { Fetch, FetchInit } from "../../options.js";
import { readReplyHead } from "../../replies/head.js";
import { closedError, originOf, resizedError } from "../common.js";
import type { Sender, SendPlan } from "../sender.js";
import { checkReply, cutShortError, fetchError } from "./failures.js";

/** The first byte of gzip and of zlib data. No reply of the protocol starts with either. */
const COMPRESSED_STARTS: ReadonlySet<number | undefined> = new Set([0x1f, 0x78]);

/** Sends through `fetch`: the caller's, or the runtime's. */
export class FetchSender implements Sender {
  readonly #origin: string;
  readonly #address: string;
  readonly #limits: Limits;
  readonly #fetch: Fetch | undefined;
  readonly #open = new Set<Cancellation>();
  #closed = false;

  constructor(endpoint: Endpoint, limits: Limits, fetch: Fetch | undefined) {
    this.#origin = originOf(endpoint);
    this.#address = endpoint.address;
    this.#limits = limits;
    this.#fetch = fetch;
  }

  async send<Result>(plan: SendPlan<Result>): Promise<Result> {
    if (this.#closed) throw closedError(false);
    plan.cancellation.throwIfCancelled();
    const stop = new Cancellation();
    const stopListening = plan.cancellation.onCancel((reason) => stop.cancel(reason));
    this.#open.add(stop);
    try {
      // A caller's own `fetch` may not heed the signal.
      return await stop.race(this.#exchange(plan, stop));
    } catch (thrown) {
      const error = toInferenceError(thrown);
      stop.cancel(error);
      throw error;
    } finally {
      stopListening();
      this.#open.delete(stop);
    }
  }

  close(): void {
    this.#closed = true;
    for (const stop of this.#open) stop.cancel(closedError(true));
  }

  async #exchange<Result>(plan: SendPlan<Result>, stop: Cancellation): Promise<Result> {
    const init = requestInit(plan, stop.signal);
    let response: Response;
    try {
      // A browser's `fetch` refuses to be called as another object's method.
      response = await (this.#fetch ?? fetch)(this.#origin + plan.path, init);
    } catch (cause) {
      throw fetchError(cause, this.#address);
    }
    const reader = (response?.body as ReadableStream<Uint8Array> | null | undefined)?.getReader?.();
    stop.onCancel(() => void reader?.cancel().catch(() => {}));
    checkReply(response, this.#address);
    const read = async (): Promise<Uint8Array | undefined> => {
      const next = await reader?.read().catch((cause: unknown) => Promise.reject(cutShortError(cause, this.#address)));
      return next?.value;
    };
    try {
      return await this.#decode(plan, response, read, stop);
    } catch (error) {
      throw replyError(error, this.#address);
    }
  }

  async #decode<Result>(
    { receive, isStream }: SendPlan<Result>,
    { status, headers }: Response,
    read: () => Promise<Uint8Array | undefined>,
    stop: Cancellation,
  ): Promise<Result> {
    const limits = this.#limits;
    const head = readReplyHead(status, (name) => headers.get(name) ?? undefined);
    checkLimit(limits, "maxMessageBytes", Number(head.contentLength ?? 0), "the reply is");
    let chunk = await read();
    while (chunk?.length === 0) chunk = await read();
    stop.throwIfCancelled();
    // As a rule `fetch` has inflated the body and kept the headers, but workerd's passes deflate through. And a page
    // may be shown Content-Length without Content-Encoding, so the length is never relied on.
    const contentEncoding = COMPRESSED_STARTS.has(chunk?.[0]) ? head.contentEncoding : undefined;
    const wasInflated = !contentEncoding && head.contentEncoding !== undefined && head.contentEncoding !== "identity";
    let room = deferred();
    const decoder = receive({ ...head, contentLength: undefined, contentEncoding }, () => room.resolve());
    for (let byteSize = 0; chunk; chunk = await read()) {
      stop.throwIfCancelled();
      byteSize += chunk.length;
      if (wasInflated && !isStream)
        checkLimit(limits, "maxDecompressedBytes", byteSize, "the decompressed body is at least");
      decoder.push(chunk);
      if (decoder.isFull) await stop.race((room = deferred()).promise);
    }
    stop.throwIfCancelled();
    return await decoder.end();
  }
}

function requestInit({ headers: flat, body }: SendPlan<unknown>, signal: AbortSignal): FetchInit {
  // Left to itself, `fetch` asks for compression, which costs a server more than it saves on most tensors.
  const headers: Record<string, string> = { "accept-encoding": "identity" };
  for (let index = 0; index < flat.length; index += 2) headers[flat[index]!] = flat[index + 1]!;
  if (!body) return { method: "GET", headers, signal, redirect: "manual" };
  // A copy, since `fetch` may still be reading it after the call has given its inputs back.
  const bytes = joinBytes(body.chunks);
  if (bytes.length !== body.byteSize) throw resizedError();
  return { method: "POST", headers, body: bytes, signal, redirect: "manual" };
}
