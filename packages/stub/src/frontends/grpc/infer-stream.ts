import { InferenceError, type InferRequest, type InferResponse, type Span } from "@x/protocol";
import { checkLimit, toInferenceError } from "@x/protocol/internal";
import {
  decodeInferRequest,
  encodeStreamReply,
  ERROR_CODES_HEADER,
  STATUS_ERRORS_HEADER,
  STOPPING_TRAILER,
} from "@x/protocol/grpc";
import type { Admission, ServerService } from "../../contracts/service.js";
import type { Handler, ServerRpc } from "./rpc.js";

// Past either of these the stream is not read, so a fast sender waits instead of overflowing the models' queues.
const MOST_OPEN_REQUESTS = 2048;
/** In shares of the server's budget, of 32 MiB at most. */
const MOST_OPEN_SHARES = 2;

type Identity = Pick<InferRequest, "model" | "version" | "id">;

/** One `ModelStreamInfer` call, by Triton's rules. */
export class InferStream implements Handler {
  readonly mayIdle = true;
  readonly #rpc: ServerRpc;
  readonly #service: ServerService;
  readonly #errorCodes: boolean;
  readonly #statusErrors: boolean;
  /** Settles when every reply that must keep its place has been sent. */
  #lastInOrder: Promise<unknown> | undefined;
  #openRequests = 0;
  #openBytes = 0;
  #used = false;
  #halfClosed = false;
  #draining = false;
  /** Why a message could not be read. It ends the stream once the requests before it have been answered. */
  #refusal: InferenceError | undefined;

  constructor(rpc: ServerRpc, service: ServerService) {
    this.#rpc = rpc;
    this.#service = service;
    this.#errorCodes = rpc.headers[ERROR_CODES_HEADER] === "true";
    this.#statusErrors = rpc.headers[STATUS_ERRORS_HEADER] === "true";
  }

  onMessage(bytes: Uint8Array): void {
    const byteSize = bytes.length;
    this.#rpc.handOver();
    this.#used = true;
    this.#openRequests++;
    this.#openBytes += byteSize;
    void this.#serve(bytes).then(() => {
      this.#openRequests--;
      this.#openBytes -= byteSize;
      this.#advance();
    });
    this.#advance();
  }

  onHalfClose(error: InferenceError | undefined): void {
    this.#refusal = error;
    this.#halfClosed = true;
    this.#advance();
  }

  onDrain(): void {
    this.#draining = true;
    this.#advance();
  }

  /** Ends the stream if it is over, and otherwise resumes reading if there is room. */
  #advance(): void {
    const rpc = this.#rpc;
    if (this.#halfClosed) {
      if (this.#openRequests > 0) return;
      if (this.#refusal) rpc.fail(this.#refusal);
      else rpc.finish();
    } else if (this.#draining && this.#openRequests === 0) {
      // grpc-js drops unread replies when an error status arrives, so our own client is told through a trailer.
      if (this.#errorCodes && this.#used) rpc.finish(STOPPING_TRAILER);
      else rpc.fail(new InferenceError("UNAVAILABLE", "Server is stopping"));
    } else if (this.#openRequests < MOST_OPEN_REQUESTS && this.#openBytes < MOST_OPEN_SHARES * rpc.account.shareBytes) {
      if (rpc.room) void rpc.room.then(() => rpc.read());
      else rpc.read();
    }
  }

  /** Answers one request. Never rejects. */
  #serve(bytes: Uint8Array): Promise<unknown> {
    const { limits } = this.#rpc;
    let id: string | undefined;
    let span: Span | undefined;
    try {
      const { request, emptyFinalResponse } = decodeInferRequest(bytes, { limits, consume: true });
      const identity = { model: request.model, version: request.version, id: (id = request.id) };
      span = this.#rpc.startSpan("inferStream", request.model);
      const spent: ArrayBufferLike[] = [];
      const admission = this.#service.admit(request, this.#rpc.call(span, spent, true));
      const served = this.#relay(identity, admission, emptyFinalResponse, spent, span);
      return admission.decoupled ? served : (this.#lastInOrder = served);
    } catch (thrown) {
      const error = toInferenceError(thrown);
      span?.end({ code: error.code });
      // A refusal has only the id, and no final flag.
      const reply = withoutOutputs({ model: "", version: "", id: id ?? error.requestId ?? "" });
      return (this.#lastInOrder = Promise.resolve(this.#lastInOrder).then(() => this.#sendError(reply, error)));
    }
  }

  async #relay(
    identity: Identity,
    { decoupled, responses, isLast }: Admission,
    emptyFinal: boolean,
    spent: ArrayBufferLike[],
    span?: Span,
  ): Promise<void> {
    const rpc = this.#rpc;
    const turn = decoupled ? undefined : this.#lastInOrder;
    let final = !decoupled;
    try {
      // A response waits for its turn in the core, where it counts against the budget.
      if (turn) await turn;
      for await (const response of responses) {
        const { error } = response;
        if (error && this.#statusErrors) throw error;
        final ||= isLast?.() === true;
        const reply = encodeStreamReply(response, { final, error, errorCodes: this.#errorCodes });
        checkLimit(rpc.limits, "maxMessageBytes", reply.length, "the server's reply is");
        rpc.send(reply, spent);
        if (decoupled && rpc.room) await rpc.room;
      }
      // Clients of an ensemble wait for the flag without asking for it, so it follows a last response that left early.
      if (!final && (emptyFinal || isLast)) rpc.send(encodeStreamReply(withoutOutputs(identity), { final: true }));
      span?.end({ code: "OK" });
    } catch (thrown) {
      const error = toInferenceError(thrown);
      span?.end({ code: error.code });
      if (this.#statusErrors) rpc.fail(error);
      else this.#sendError(withoutOutputs(identity), error, true);
    }
  }

  #sendError(reply: InferResponse, error: InferenceError, final?: true): void {
    this.#rpc.send(encodeStreamReply(reply, { final, error, errorCodes: this.#errorCodes }));
  }
}

function withoutOutputs(identity: Identity): InferResponse {
  return { ...identity, parameters: {}, outputs: {} };
}
