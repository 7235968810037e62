import type { CallOptions, InferenceClient, ModelHandle, ModelInputs, ResponseStream, StreamLimits } from "@x/client";
import { createStream, onAbort } from "@x/client/internal";
import type { GenerateResponse, InferResponse, Tensor } from "@x/protocol";
import { formatShape, invalidArgument, mapValues, plainValues, quote } from "@x/protocol/internal";
import type { DialectOutputs } from "../dialects/dialect.js";
import { JsonOutputs, TensorOutputs } from "./outputs.js";

/** A response as a transport gives it. */
export type RawResponse = InferResponse | GenerateResponse;

/** Sends requests to one model by the route that suits the model and the client's transport. */
export class ModelEndpoint {
  readonly isDecoupled: boolean;
  readonly #client: InferenceClient;
  readonly #handle: ModelHandle;
  /** HTTP reaches a decoupled model only through `generate_stream`. */
  readonly #usesJson: boolean;

  constructor(client: InferenceClient, handle: ModelHandle) {
    this.isDecoupled = handle.config?.modelTransactionPolicy?.decoupled ?? false;
    this.#client = client;
    this.#handle = handle;
    this.#usesJson = this.isDecoupled && client.hasGenerateRoutes;
  }

  /** The responses to one request. Leaving them cancels it. */
  send(inputs: ModelInputs, options: CallOptions & StreamLimits): ResponseStream<RawResponse> {
    const handle = this.#handle;
    if (!this.isDecoupled) return this.#infer(inputs, options);
    if (!this.#usesJson) return handle.inferStream(inputs, options);
    const body = mapValues(handle.toTensors(inputs), toJsonValue);
    return this.#client.generateStream(handle.name, body, { ...options, version: handle.version });
  }

  /** The outputs of one of the responses that `send` gave. */
  outputsOf(response: RawResponse): DialectOutputs {
    return this.#usesJson
      ? new JsonOutputs(response as GenerateResponse)
      : new TensorOutputs(response as InferResponse);
  }

  #infer(inputs: ModelInputs, options: CallOptions & StreamLimits): ResponseStream<InferResponse> {
    const { firstResponseTimeoutMs, idleTimeoutMs: _, signal, ...rest } = options;
    const timeoutMs =
      firstResponseTimeoutMs === undefined
        ? rest.timeoutMs
        : Math.min(firstResponseTimeoutMs, rest.timeoutMs ?? Infinity);
    return createStream(async (sink) => {
      const controller = new AbortController();
      sink.onLeave = () => controller.abort();
      const stopListening = signal && onAbort(signal, () => controller.abort(signal.reason));
      try {
        void sink.push(await this.#handle.infer(inputs, { ...rest, timeoutMs, signal: controller.signal }));
      } finally {
        stopListening?.();
      }
    });
  }
}

function toJsonValue(tensor: Tensor, name: string): unknown {
  const { datatype, shape } = tensor;
  // The route takes flat lists and works out their shape, which it cannot do for a matrix.
  if (datatype === "FP16" || datatype === "BF16" || shape.filter((size) => size !== 1).length > 1) {
    throw invalidArgument(
      `input ${quote(name)} is ${datatype} ${formatShape(shape)}, which HTTP cannot carry to a streaming model; use a GrpcClient`,
    );
  }
  const values = Array.from(plainValues(tensor, `input ${quote(name)}`));
  return values.length === 1 ? values[0] : values;
}
