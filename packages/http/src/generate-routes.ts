import type { GenerateRoutes } from "@x/client";
import {
  type CallContext,
  Cancellation,
  type GenerateRequest,
  type GenerateResponse,
  InferenceError,
  type Limits,
} from "@x/protocol";
import { toInferenceError } from "@x/protocol/internal";
import { decodeGenerateResponse, encodeGenerateBody, EVENT_STREAM, routePath } from "@x/protocol/http";
import { decodeFailure, decodeJsonBody, isSuccess } from "./replies/bodies.js";
import { EventStream } from "./replies/event-stream.js";
import { refusalError } from "./replies/refusals.js";
import type { Requester } from "./requester.js";

const STREAM_HEADERS = { accept: EVENT_STREAM, "accept-encoding": "identity" };

/** Triton's two generate routes. They take no compressed requests, so a call's `compression` has no effect here. */
export class HttpGenerateRoutes implements GenerateRoutes {
  readonly #requester: Requester;
  readonly #address: string;
  readonly #limits: Limits;

  constructor(requester: Requester, address: string, limits: Limits) {
    this.#requester = requester;
    this.#address = address;
    this.#limits = limits;
  }

  async generate(request: GenerateRequest, call: CallContext): Promise<GenerateResponse> {
    const context = { address: this.#address, limits: this.#limits, cancellation: call.cancellation };
    const outgoing = { path: routePath("generate", request), body: encodeGenerateBody(request.body) };
    return await this.#requester.send<GenerateResponse>(outgoing, call, (head) =>
      isSuccess(head)
        ? decodeJsonBody(head, context, (bytes) => decodeGenerateResponse(bytes, context.limits))
        : decodeFailure(head, context, (reply) => refusalError(reply, "generate", context.address)),
    );
  }

  generateStream(request: GenerateRequest, call: CallContext): AsyncIterable<GenerateResponse> {
    const cancellation = new Cancellation();
    const events = new EventStream(() => cancellation.cancel(new InferenceError("CANCELLED", "the reader left")));
    const stopListening = call.cancellation.onCancel((reason) => {
      events.abort(reason);
      cancellation.cancel(reason);
    });
    this.#fill(events, request, { ...call, cancellation })
      .finally(stopListening)
      .then(
        () => events.end(),
        (error) => events.end(toInferenceError(error)),
      );
    return events;
  }

  async #fill(events: EventStream, request: GenerateRequest, call: CallContext): Promise<void> {
    const context = { address: this.#address, limits: this.#limits, cancellation: call.cancellation };
    const path = routePath("generateStream", request);
    const outgoing = { path, body: encodeGenerateBody(request.body), headers: STREAM_HEADERS, isStream: true };
    await this.#requester.send(outgoing, call, (head, resume) =>
      head.status === 200 && head.contentType?.toLowerCase().startsWith(EVENT_STREAM)
        ? events.decoder(context.limits, resume)
        : decodeFailure(head, context, (reply) => refusalError(reply, "generateStream", context.address)),
    );
  }
}
