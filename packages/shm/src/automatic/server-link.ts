import type { Replica, UnaryAttempt, UnaryResult } from "@x/client";
import {
  type CallContext,
  Cancellation,
  InferenceError,
  type Operation,
  type RequestOf,
  type ResponseOf,
} from "@x/protocol";
import { clockMs } from "@x/protocol/internal";
import { CLEAN_UP_TIMEOUT_MS } from "../clean-up.js";

/** The rest of a client's interceptors. */
export type Next = (attempt: UnaryAttempt) => Promise<UnaryResult>;

/** Makes our own calls to one server, the way the program's latest call went: through the same credentials. */
export class ServerLink {
  readonly #replica: Replica;
  /** Straight to the transport, until a unary call has shown the way through the later interceptors. */
  #next: Next = ({ operation, request, call, replica }) =>
    replica.transport.unary(operation as Operation, request as RequestOf<Operation>, call);
  #headers: CallContext["headers"];
  #query: CallContext["query"];

  constructor(replica: Replica) {
    this.#replica = replica;
  }

  get address(): string {
    return this.#replica.address;
  }

  /** Notes how a call travels, and keeps none of its tensors. */
  follow({ headers, query }: CallContext, next = this.#next): void {
    this.#next = next;
    this.#headers = headers;
    this.#query = query;
  }

  /** A call on behalf of one of the program's, which ends when that one does. */
  callFor<Name extends Operation>(
    { cancellation, deadlineMs }: CallContext,
    operation: Name,
    request: RequestOf<Name>,
  ): Promise<ResponseOf<Name>> {
    const call = { cancellation, deadlineMs, headers: this.#headers, query: this.#query };
    const attempt = { operation, request, call, replica: this.#replica, number: 1 } as UnaryAttempt;
    return this.#next(attempt) as Promise<ResponseOf<Name>>;
  }

  /** A call that belongs to no one caller, with a short time limit of its own. */
  async call<Name extends Operation>(operation: Name, request: RequestOf<Name>): Promise<ResponseOf<Name>> {
    const cancellation = new Cancellation();
    const timer = setTimeout(() => {
      cancellation.cancel(new InferenceError("DEADLINE_EXCEEDED", `${this.address} did not answer ${operation}`));
    }, CLEAN_UP_TIMEOUT_MS).unref();
    try {
      return await this.callFor({ cancellation, deadlineMs: clockMs() + CLEAN_UP_TIMEOUT_MS }, operation, request);
    } finally {
      clearTimeout(timer);
    }
  }
}
