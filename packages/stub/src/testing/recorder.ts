import type { InferRequest, Tensors } from "@x/protocol";
import { mapValues } from "@x/protocol/internal";
import type { ServerCall } from "@x/runtime/internal";

/** An inference request as the server received it, with copies of its inputs. */
export interface RecordedRequest extends InferRequest {
  /** With names in lower case. */
  readonly headers: Readonly<Record<string, string>>;
  /** The model that made this request, for an ensemble's step or a model's own call. */
  readonly caller: string | undefined;
}

/** Keeps the latest inference requests, refused ones included, for a test to look at. */
export class RequestRecorder {
  /** Oldest first. */
  readonly requests: RecordedRequest[] = [];
  readonly #limit: number;
  readonly #records = new WeakMap<InferRequest, RecordedRequest>();

  constructor(limit: number) {
    this.#limit = limit;
  }

  record(request: InferRequest, call: ServerCall): void {
    const { inputs, parameters } = request;
    const record = {
      ...request,
      inputs: copy(inputs),
      parameters: { ...parameters },
      headers: { ...call.headers },
      caller: call.parent?.request.model,
    };
    this.#records.set(request, record);
    if (this.requests.push(record) > this.#limit) this.requests.shift();
  }

  /** Fills in the inputs that have been read from shared memory. */
  complete(request: InferRequest, inputs: Tensors | Promise<Tensors>): void {
    const fill = (read: Tensors): void => void Object.assign(this.#records.get(request) ?? {}, { inputs: copy(read) });
    if (inputs instanceof Promise) inputs.then(fill, () => undefined);
    else fill(inputs);
  }
}

function copy(inputs: Tensors): Tensors {
  return mapValues(inputs, (tensor) => (tensor.sharedMemory ? tensor : tensor.clone()));
}
