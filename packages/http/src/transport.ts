import type { Endpoint, GenerateRoutes, Transport, TransportSettings } from "@x/client";
import {
  type CallContext,
  InferenceError,
  type InferRequest,
  type InferResponse,
  type Limits,
  type Operation,
  type RequestOf,
  type ResponseOf,
  type ServerMetadata,
} from "@x/protocol";
import { Channel, clockMs, toInferenceError } from "@x/protocol/internal";
import {
  type AdminOperation,
  compressBody,
  decodeAdminResponse,
  encodeAdminRequest,
  encodeInferRequest,
  inferResponseDecoder,
  isHealthOperation,
  readJsonSize,
  routePath,
} from "@x/protocol/http";
import { BinarySupport, type TensorForm } from "./binary-support.js";
import { HttpGenerateRoutes } from "./generate-routes.js";
import type { HttpOptions } from "./options.js";
import {
  decodeBody,
  decodeFailure,
  decodeJsonBody,
  decodeTextBody,
  isSuccess,
  type ReplyContext,
} from "./replies/bodies.js";
import { readHealth, refusalError, refusesBinary } from "./replies/refusals.js";
import { Requester } from "./requester.js";
import type { Sender } from "./senders/sender.js";

const JSON_HINT = "; a server without the binary extension needs binaryData: false";

/** The way to one server over HTTP. */
export class HttpTransport implements Transport {
  readonly address: string;
  readonly generateRoutes: GenerateRoutes;
  readonly #limits: Limits;
  readonly #requester: Requester;
  readonly #binarySupport: BinarySupport;

  constructor(sender: Sender, endpoint: Endpoint, settings: TransportSettings, options: HttpOptions) {
    this.address = endpoint.address;
    this.#limits = settings.limits;
    this.#requester = new Requester(sender, endpoint, settings.limits, options.maxConnections);
    this.#binarySupport = new BinarySupport(options.binaryData ?? "auto", (call) =>
      this.unary("serverMetadata", {}, call),
    );
    this.generateRoutes = new HttpGenerateRoutes(this.#requester, this.address, this.#limits);
  }

  async unary<Name extends Operation>(
    operation: Name,
    request: RequestOf<Name>,
    call: CallContext,
  ): Promise<ResponseOf<Name>> {
    try {
      if (operation !== "infer") return (await this.#admin(operation, request as never, call)) as ResponseOf<Name>;
      const form = this.#binarySupport.form ?? (await this.#binarySupport.discover(call));
      return (await this.#infer(request as InferRequest, call, form)) as ResponseOf<Name>;
    } catch (error) {
      throw toInferenceError(error);
    }
  }

  inferStream(): AsyncIterable<InferResponse> {
    const nothing = new Channel<InferResponse>();
    const details = "HTTP has no route for inferStream; use generateStream, or inferStream on a GrpcClient";
    nothing.end(new InferenceError("UNIMPLEMENTED", details, { delivery: "answered" }));
    return nothing;
  }

  close(): Promise<void> {
    this.#requester.close();
    return Promise.resolve();
  }

  async #admin(operation: AdminOperation, request: RequestOf<AdminOperation>, call: CallContext): Promise<unknown> {
    const { address } = this;
    const context = this.#context(call);
    const response = await this.#requester.send<unknown>(encodeAdminRequest(operation, request), call, (head) => {
      if (isHealthOperation(operation))
        return decodeTextBody(head, context, (reply) => readHealth(reply, operation, address));
      return isSuccess(head)
        ? decodeJsonBody(head, context, (bytes) => decodeAdminResponse(operation, bytes, this.#limits))
        : decodeFailure(head, context, (reply) => refusalError(reply, operation, address));
    });
    if (operation === "serverMetadata") this.#binarySupport.learn(response as ServerMetadata);
    return response;
  }

  async #infer(request: InferRequest, call: CallContext, form: TensorForm): Promise<InferResponse> {
    const { span, compression, responseCompression, cancellation } = call;
    const context = this.#context(call);
    const encodeStart = span ? clockMs() : 0;
    cancellation.throwIfCancelled();
    let body = encodeInferRequest(request, form !== "json");
    if (compression) body = await compressBody(body, compression, cancellation);
    const headers = (compression ?? responseCompression) && {
      ...(compression && { "content-encoding": compression }),
      ...(responseCompression && { "accept-encoding": responseCompression }),
    };

    const networkStart = span ? clockMs() : 0;
    let decodeStart = 0;
    span?.record("encode", encodeStart, networkStart, { bytes: body.byteSize });
    try {
      const response = await this.#requester.send<InferResponse | undefined>(
        { path: routePath("infer", request), body, headers },
        call,
        (head) => {
          if (span) decodeStart = clockMs();
          if (isSuccess(head)) {
            const jsonByteSize = readJsonSize(head.jsonSize);
            return decodeBody(head, context, (byteSize) =>
              inferResponseDecoder(request, { jsonByteSize, byteSize }, this.#limits),
            );
          }
          return decodeTextBody(head, context, (reply) => {
            if (form === "unconfirmed" && refusesBinary(reply)) return undefined;
            const error = refusalError(reply, "infer", this.address);
            // A bare 500 is how MLServer meets a binary body.
            const mayWantJson = form !== "json" && reply.status === 500 && error.delivery !== "answered";
            throw mayWantJson ? error.with({ details: error.details + JSON_HINT }) : error;
          });
        },
      );
      if (response) return response;
    } finally {
      if (span) {
        const end = clockMs();
        span.record("network", networkStart, decodeStart || end);
        if (decodeStart) span.record("decode", decodeStart, end);
      }
    }
    return await this.#inferAsJson(request, call);
  }

  /** For a server whose metadata cannot be had, and which has refused a binary body unread. */
  async #inferAsJson(request: InferRequest, call: CallContext): Promise<InferResponse> {
    try {
      const response = await this.#infer(request, call, "json");
      this.#binarySupport.form = "json";
      return response;
    } catch (thrown) {
      // An input that JSON cannot carry is the caller's to fix, and not a fault of the reply that led here.
      const error = toInferenceError(thrown);
      throw error.code === "INVALID_ARGUMENT" ? error.with({ delivery: "answered" }) : error;
    }
  }

  #context({ cancellation }: CallContext): ReplyContext {
    return { address: this.address, limits: this.#limits, cancellation };
  }
}
