import type { Endpoint } from "@x/client";
import type { CallContext, Limits } from "@x/protocol";
import { checkLimit } from "@x/protocol/internal";
import { contentHeaders, type EncodedBody, queryString } from "@x/protocol/http";
import { callsCanWait } from "./platform/index.js";
import { authority } from "./senders/common.js";
import type { Sender, SendPlan } from "./senders/sender.js";
import { Turns } from "./turns.js";

const DEFAULT_MAX_CONNECTIONS = callsCanWait ? 1024 : Infinity;

/** A request below the address's prefix. One without a body is a GET. */
export interface Outgoing {
  readonly path: string;
  readonly body?: EncodedBody | undefined;
  /** Take the place of the call's own headers of the same names. */
  readonly headers?: Readonly<Record<string, string>> | undefined;
  readonly isStream?: boolean;
}

/** Hands requests to a sender, with the address's prefix and the call's headers and query. */
export class Requester {
  readonly #sender: Sender;
  readonly #prefix: string;
  readonly #limits: Limits;
  readonly #turns: Turns;
  readonly #host: string | undefined;

  constructor(sender: Sender, endpoint: Endpoint, limits: Limits, maxConnections = DEFAULT_MAX_CONNECTIONS) {
    this.#sender = sender;
    this.#prefix = endpoint.prefix;
    this.#limits = limits;
    this.#turns = new Turns(maxConnections);
    this.#host = endpoint.hostname && authority(endpoint.hostname, endpoint);
  }

  /** Throws for a request that cannot be sent, and otherwise gives what the reply's decoder makes. */
  send<Result>(outgoing: Outgoing, call: CallContext, receive: SendPlan<Result>["receive"]): Promise<Result> {
    const { body, isStream = false } = outgoing;
    const { cancellation } = call;
    checkLimit(this.#limits, "maxMessageBytes", body?.byteSize ?? 0, "the request is");
    const path = this.#prefix + outgoing.path + queryString(call.query);
    const plan = { path, headers: this.#headers(outgoing, call), body, cancellation, isStream, receive };
    // Streams last long, so they neither wait for a turn nor make other calls wait.
    return isStream ? this.#sender.send(plan) : this.#turns.run(cancellation, () => this.#sender.send(plan));
  }

  close(): void {
    this.#sender.close();
  }

  #headers({ body, headers: own }: Outgoing, { headers: given }: CallContext): string[] {
    const headers = body ? contentHeaders(body) : [];
    if (this.#host && given?.["host"] === undefined) headers.push("host", this.#host);
    for (const name in own) headers.push(name, own[name]!);
    for (const name in given) {
      const isReplaced = (body && name === "content-type") || (own && Object.hasOwn(own, name));
      if (!isReplaced) headers.push(name, given[name]!);
    }
    return headers;
  }
}
