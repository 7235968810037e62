import type { Endpoint, TransportSettings } from "@x/client";
import type { Cancellation } from "@x/protocol";
import type { BodyDecoder, EncodedBody } from "@x/protocol/http";
import type { ReplyHead } from "../replies/head.js";

/** Takes a reply's body. */
export interface ReplyDecoder<Result> extends BodyDecoder<Result | Promise<Result>> {
  /** For a stream: whether to stop reading the connection until `resume` is called. */
  readonly isFull?: boolean;
}

/** A request, and what to do with its reply. */
export interface SendPlan<Result> {
  /** With the address's prefix and the query. */
  readonly path: string;
  /** Names and values in turn, without `content-length`. The sender may add to them. */
  readonly headers: string[];
  /** A request without a body is a GET. */
  readonly body: EncodedBody | undefined;
  readonly cancellation: Cancellation;
  readonly isStream: boolean;
  readonly receive: (head: ReplyHead, resume: () => void) => ReplyDecoder<Result>;
}

/** Moves bytes to and from one server. It knows nothing of routes or tensors, and never sends a request twice. */
export interface Sender {
  /** Once the promise has settled, neither the body nor the decoder is touched. It rejects with an `InferenceError`. */
  send<Result>(plan: SendPlan<Result>): Promise<Result>;
  /** Fails the calls in flight and drops the connections. */
  close(): void;
}

/** Makes the sender for one server. */
export type SenderMaker = (endpoint: Endpoint, settings: TransportSettings) => Sender;
