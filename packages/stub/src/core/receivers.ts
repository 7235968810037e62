import { InferenceError, type InferResponse } from "@x/protocol";
import { Channel, toInferenceError } from "@x/protocol/internal";
import type { Claim } from "../budget/claim.js";
import type { Admission } from "../contracts/service.js";

/** Where a request's responses go. */
export interface Receiver {
  /** Takes a response that holds about `bytes`. Returns a promise when the reader is behind. */
  push(response: InferResponse, bytes: number): Promise<void> | undefined;
  /** Ends after what was pushed. Only the first end counts. */
  end(error?: InferenceError): void;
  /** Ends at once, dropping what is unread. */
  abort(error: InferenceError): void;
}

/** Settles a promise with the one response. */
export class UnaryReceiver implements Receiver {
  readonly #resolve: (response: InferResponse) => void;
  readonly #reject: (error: InferenceError) => void;

  constructor(resolve: (response: InferResponse) => void, reject: (error: InferenceError) => void) {
    this.#resolve = resolve;
    this.#reject = reject;
  }

  push(response: InferResponse): undefined {
    this.#resolve(response);
  }

  end(error?: InferenceError): void {
    if (error) this.#reject(error);
  }

  abort(error: InferenceError): void {
    this.#reject(error);
  }
}

// A model runs this far ahead of its reader. Each response also counts as some bytes, so that empty ones are bounded.
const WINDOW_BYTES = 64 * 1024;
const RESPONSE_BYTES = 1024;

/** Holds responses for a reader, counts them against its account, and holds the model back when the reader is behind. */
export class StreamReceiver implements Receiver, AsyncIterableIterator<InferResponse> {
  readonly #claim: Claim;
  readonly #responses: Channel<InferResponse>;
  #hasFailed = false;

  /** `cancel` is called when the reader leaves early. */
  constructor(claim: Claim, cancel: (reason: InferenceError) => void) {
    const onAbandon = (): void =>
      cancel(new InferenceError("CANCELLED", "the request was cancelled: the caller stopped reading its responses"));
    this.#claim = claim;
    this.#responses = new Channel({ capacity: WINDOW_BYTES, onAbandon });
  }

  push(response: InferResponse, bytes: number): Promise<void> | undefined {
    const room = this.#responses.push(response, RESPONSE_BYTES + bytes);
    this.#claim.hold(this.#responses.weight);
    this.#claim.replied(bytes);
    return room;
  }

  /** Whether the request has succeeded, and all of its responses have been read. */
  get isExhausted(): boolean {
    return this.#responses.ended && this.#responses.weight === 0 && !this.#hasFailed;
  }

  end(error?: InferenceError): void {
    if (error) this.#hasFailed = true;
    this.#responses.end(error);
    this.#claim.finish();
  }

  abort(error: InferenceError): void {
    this.#hasFailed = true;
    this.#responses.abort(error);
    this.#claim.hold(0);
    this.#claim.finish();
  }

  next(): Promise<IteratorResult<InferResponse, undefined>> {
    const result = this.#responses.next();
    this.#claim.hold(this.#responses.weight);
    return result;
  }

  return(): Promise<IteratorResult<InferResponse, undefined>> {
    this.#claim.hold(0);
    return this.#responses.return();
  }

  [Symbol.asyncIterator](): this {
    return this;
  }
}

/** An admission's responses, with a refusal thrown by the first read. */
export function streamOf(admit: () => Admission): AsyncIterable<InferResponse> {
  try {
    return admit().responses;
  } catch (error) {
    const refused = new Channel<InferResponse>();
    refused.end(toInferenceError(error));
    return refused;
  }
}
