import type { Transport } from "@x/client";
import {
  type CallContext,
  type InferenceService,
  type InferRequest,
  type InferResponse,
  type Limits,
  type Operation,
  type RequestOf,
  type ResponseOf,
  type SharedMemoryRange,
  Tensor,
  tensorFromBytes,
  tensorToBytes,
} from "@x/protocol";
import {
  checkLimit,
  copyTensorInto,
  getOwn,
  mapValues,
  parameterValue,
  quote,
  readRequestParameters,
  totalByteSize,
  typeParameter,
  writeRequestParameters,
} from "@x/protocol/internal";
import type { ServerCall } from "../contracts/job.js";

/** One call of a {@link DirectTransport}, as its owner has prepared it. */
export interface DirectCall {
  readonly call: ServerCall;
  /** Turns a failure into what the caller sees. */
  readonly failure?: (thrown: unknown) => unknown;
  /** Called once, when the call is over. */
  readonly end?: () => void;
}

/** What a {@link DirectTransport} calls, and how. */
export interface DirectOptions {
  readonly address: string;
  readonly service: InferenceService<ServerCall>;
  /** Given when the service shares the caller's memory. The transport then copies and limits what a wire would. */
  readonly limits: Limits | undefined;
  /** Starts a call, or throws to refuse it. */
  readonly begin: (context: CallContext) => DirectCall;
}

/** The transport with no socket, behind both `server.client` and a model's `context.client`. */
export class DirectTransport implements Transport {
  readonly address: string;
  readonly #options: DirectOptions;

  constructor(options: DirectOptions) {
    this.address = options.address;
    this.#options = options;
  }

  async unary<Name extends Operation>(
    operation: Name,
    request: RequestOf<Name>,
    context: CallContext,
  ): Promise<ResponseOf<Name>> {
    const { service, begin } = this.#options;
    const { call, failure, end } = begin(context);
    try {
      if (operation !== "infer") return await service.unary(operation, structuredClone(request), call);
      const response = await service.unary("infer", this.#send(request as InferRequest), call);
      return this.#receive(response, request as InferRequest, call) as ResponseOf<Name>;
    } catch (thrown) {
      throw failure ? failure(thrown) : thrown;
    } finally {
      end?.();
    }
  }

  /** Not a generator, whose `return` would wait for a `next` that is pending. */
  inferStream(request: InferRequest, context: CallContext): AsyncIterable<InferResponse> {
    const { service, begin } = this.#options;
    let direct: DirectCall | undefined;
    let responses: AsyncIterator<InferResponse> | undefined;
    let isOver = false;
    const leave = async (): Promise<IteratorResult<InferResponse>> => {
      if (!isOver) {
        isOver = true;
        const left = responses?.return?.();
        direct?.end?.();
        await left;
      }
      return { done: true, value: undefined };
    };
    const next = async (): Promise<IteratorResult<InferResponse>> => {
      if (isOver) return leave();
      try {
        direct ??= begin(context);
        responses ??= service.inferStream(this.#send(request), direct.call)[Symbol.asyncIterator]();
        const result = await responses.next();
        return result.done ? await leave() : { done: false, value: this.#receive(result.value, request, direct.call) };
      } catch (thrown) {
        await leave();
        throw direct?.failure ? direct.failure(thrown) : thrown;
      }
    };
    return { [Symbol.asyncIterator]: () => ({ next, return: leave }) };
  }

  async close(): Promise<void> {
    // There is no connection to drop.
  }

  /** The service keeps the inputs that it is given, and knows nothing of `into`. */
  #send(request: InferRequest): InferRequest {
    const { limits } = this.#options;
    const outputs =
      request.outputs &&
      mapValues(request.outputs, ({ classification, sharedMemory }) => ({
        classification,
        sharedMemory: sharedMemory && onWire(sharedMemory),
      }));
    if (!limits) return outputs ? { ...request, outputs } : request;
    checkLimit(limits, "maxTensors", Object.keys(request.inputs).length, "the number of inputs is");
    checkLimit(limits, "maxMessageBytes", totalByteSize(request.inputs), "the request is");
    const inputs = mapValues(request.inputs, (tensor, name) => {
      const { datatype, shape, sharedMemory } = tensor;
      if (sharedMemory) return Tensor.reference(datatype, [...shape], onWire(sharedMemory));
      return tensorFromBytes(datatype, [...shape], tensorToBytes(tensor), {
        subject: `input ${quote(name)}`,
        copy: datatype !== "BYTES",
        limits,
      });
    });
    const { model, version, id } = request;
    const settings = readRequestParameters(writeRequestParameters(request, "grpc"), "grpc", limits);
    return { model, version, id, inputs, outputs, ...settings };
  }

  #receive(response: InferResponse, request: InferRequest, { cancellation }: ServerCall): InferResponse {
    const { limits } = this.#options;
    // Once the call has ended, its `into` arrays are the caller's again.
    cancellation.throwIfCancelled();
    if (limits) checkLimit(limits, "maxMessageBytes", totalByteSize(response.outputs), "the response is");
    const outputs = mapValues(response.outputs, (tensor, name) => {
      const { into, sharedMemory } = getOwn(request.outputs, name) ?? {};
      if (sharedMemory) return Tensor.reference(tensor.datatype, tensor.shape, sharedMemory);
      if (into) return copyTensorInto(tensor, into, `output ${quote(name)}`);
      // The service's tensors may share memory with a batch's other rows, or with its cache.
      return limits ? tensor.clone() : tensor;
    });
    const parameters = mapValues(response.parameters, (value, name) => parameterValue(typeParameter(name, value)));
    return { model: response.model, version: response.version, id: response.id, parameters, outputs };
  }
}

function onWire({ region, offset, byteSize }: SharedMemoryRange): SharedMemoryRange {
  return { region, offset, byteSize };
}
