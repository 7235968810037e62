import { InferenceError, type InferRequest, type InferResponse } from "@x/protocol";
import { Channel, type ChannelOptions, toInferenceError } from "@x/protocol/internal";
import type { StreamReply } from "@x/protocol/grpc";
import type { SequenceRoutes } from "../calls/sequence-routes.js";

/** Roughly what a response costs on the heap, beyond its bytes on the wire. */
const RESPONSE_OVERHEAD_BYTES = 1024;

/** The responses of one request on a stream, from their messages to the reader. */
export class Responses {
  readonly channel: Channel<InferResponse>;
  /** Whether the server has said that the request is over. */
  over = false;
  readonly #id: string;
  readonly #outputs: InferRequest["outputs"];
  readonly #explain: ((error: InferenceError) => InferenceError) | undefined;
  #count = 0;
  /** Whether the server marks a request's last reply. Triton does; MLServer just ends the call. */
  #marksEnd = false;

  constructor(request: InferRequest, sequences: SequenceRoutes, options: ChannelOptions) {
    this.#explain = request.sequence && ((error) => sequences.explain(request, error));
    this.channel = new Channel(options);
    this.#id = request.id;
    this.#outputs = request.outputs;
  }

  /** Takes a reply of `byteSize` bytes. While the reader is behind, gives a promise for when it has caught up. */
  accept(reply: StreamReply, byteSize: number): Promise<void> | undefined {
    // An error without the flag is a refusal, after which nothing comes.
    this.over = reply.final ?? reply.error !== undefined;
    this.#marksEnd ||= reply.final !== undefined;
    let room: Promise<void> | undefined;
    if (reply.error) this.fail(reply.error);
    else if (!reply.endOnly && !this.channel.ended) {
      try {
        room = this.channel.push(this.#read(reply), byteSize + RESPONSE_OVERHEAD_BYTES);
      } catch (error) {
        this.fail(toInferenceError(error));
      }
    }
    if (this.over) this.channel.end();
    return this.channel.ended ? undefined : room;
  }

  /** Ends with an error, which the reader gets after the responses that have arrived. */
  fail(error: InferenceError): void {
    this.channel.end(
      (this.#explain?.(error) ?? error).with({
        requestId: this.#id,
        ...(this.#count > 0 && error.delivery !== "answered" && { delivery: "unknown" }),
      }),
    );
  }

  /** The call has ended. Unless the server had finished with the request, that must not look like a normal end. */
  callEnded(error: InferenceError | undefined, isStopping: boolean): void {
    if (this.channel.ended) return;
    if (!error && this.#count > 0 && !this.#marksEnd) this.channel.end();
    else this.fail(error ?? unfinishedError(isStopping));
  }

  #read(reply: StreamReply): InferResponse {
    this.#count++;
    const response = reply.read(this.#outputs);
    return response.id === this.#id ? response : { ...response, id: this.#id };
  }
}

/** The error of a request whose stream ended with OK before the request had. */
export function unfinishedError(isStopping: boolean): InferenceError {
  return isStopping
    ? new InferenceError("UNAVAILABLE", "Server is stopping", { delivery: "not-run" })
    : new InferenceError("UNAVAILABLE", "the server ended the stream before the request's final response");
}
