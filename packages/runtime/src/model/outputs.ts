import {
  type Datatype,
  fromConfigDataType,
  InferenceError,
  type ModelConfig,
  type Parameters,
  type Shape,
  Tensor,
  type Tensors,
} from "@x/protocol";
import {
  asTensor,
  buildTensor,
  datatypeOfArray,
  describeValue,
  elementCount,
  formatShape,
  invalidArgument,
  isDataOf,
  isRecord,
  mapValues,
  messageOf,
  quote,
  setOwn,
  shapeFits,
  typeParameter,
  withShape,
} from "@x/protocol/internal";
import type { Job, JobResponse } from "../contracts/job.js";
import { ModelReply, type ResponseOptions } from "./context.js";

interface Declared {
  readonly subject: string;
  readonly datatype: Datatype | undefined;
  readonly dims: Shape;
  /** A sequence's state is needed whether or not the caller asks for it. */
  readonly isState: boolean;
}

/** Turns whatever a model gave into tensors. Checking them against the config is the server's part. */
export class OutputReader {
  readonly #config: ModelConfig;
  readonly #copies: boolean;
  readonly #declared = new Map<string, Declared>();

  /** `copies` makes each response independent of the model's memory. */
  constructor(config: ModelConfig, copies: boolean) {
    this.#config = config;
    this.#copies = copies;
    for (const { name, dataType, dims, reshape } of config.output) {
      this.#declare(name, fromConfigDataType(dataType), reshape?.shape ?? dims, false);
    }
    for (const { outputName, dataType, dims } of config.sequenceBatching?.state ?? []) {
      this.#declare(outputName, fromConfigDataType(dataType), dims, true);
    }
  }

  /** The response to `job` that `value` stands for. Throws INTERNAL, naming the model, when there is none. */
  read(value: unknown, job: Job, options?: ResponseOptions): JobResponse {
    try {
      const reply = value instanceof ModelReply ? (value as ModelReply) : undefined;
      return {
        outputs: this.#readOutputs(reply ? reply.outputs : value, job),
        parameters: readParameters(options?.parameters ?? reply?.parameters),
      };
    } catch (cause) {
      const details = `model ${quote(this.#config.name)} gave a wrong response: ${messageOf(cause)}`;
      throw new InferenceError("INTERNAL", details, { cause });
    }
  }

  #declare(name: string, datatype: Datatype | undefined, dims: Shape, isState: boolean): void {
    this.#declared.set(name, { subject: `output ${quote(name)}`, datatype, dims, isState });
  }

  #readOutputs(given: unknown, job: Job): Tensors {
    if (!isRecord(given) || given instanceof Tensor || given instanceof Map) {
      const names = [...this.#declared.keys()].map(quote).join(", ");
      const found = given instanceof Tensor ? "a bare tensor" : describeValue(given);
      throw invalidArgument(`expected an object with its outputs by name (${names}), but got ${found}`);
    }
    const outputs: Tensors = {};
    for (const name of Object.keys(given)) {
      const value = given[name];
      const declared = this.#declared.get(name);
      if (value === undefined || (declared && !declared.isState && !job.outputNames.includes(name))) continue;
      const tensor = this.#readTensor(name, value, declared, job.batchSize);
      setOwn(outputs, name, this.#copies ? tensor.clone() : tensor);
    }
    return outputs;
  }

  #readTensor(name: string, value: unknown, declared: Declared | undefined, batchSize: number): Tensor {
    if (isRecord(value)) {
      const tensor = asTensor(value, declared?.subject ?? `output ${quote(name)}`);
      // A view of the model's own region goes by value: the caller knows nothing of that region.
      return tensor.sharedMemory ? new Tensor(tensor.datatype, tensor.shape, tensor.data) : tensor;
    }
    if (!declared) throw invalidArgument(`output ${quote(name)} is not among its declared outputs`);
    const { subject, dims } = declared;
    const built = buildTensor(value, { datatype: datatypeFor(value, declared.datatype) }, subject);
    const fullDims = this.#config.maxBatchSize > 0 ? [batchSize, ...dims] : dims;
    return withShape(built, shapeFor(built.shape, fullDims, subject));
  }
}

/** A typed array of another type keeps its own, so that the mismatch is reported and not converted away. */
function datatypeFor(value: unknown, declared: Datatype | undefined): Datatype | undefined {
  const natural = datatypeOfArray(value);
  if (!natural || !declared) return declared;
  if (declared === "BYTES") return natural === "UINT8" ? declared : natural;
  const isHalf = declared === "FP16" || declared === "BF16";
  return isDataOf(declared, value) || (isHalf && natural === "FP32") ? declared : natural;
}

/** The one shape within `dims` that bare values of shape `given` can mean, or `given` when there is none. */
function shapeFor(given: number[], dims: Shape, subject: string): number[] {
  if (shapeFits(given, dims)) return given;
  if (given.length > 1) return dims[0] === 1 && shapeFits([1, ...given], dims) ? [1, ...given] : given;
  const fixed = dims.filter((size) => size !== -1);
  if (dims.length - fixed.length > 1) {
    throw invalidArgument(
      `${subject} has dims ${formatShape(dims)}, so its shape cannot be inferred from flat values; use tensor(values, { shape })`,
    );
  }
  const count = elementCount(given);
  const free = count === 0 ? 0 : count / elementCount(fixed);
  const shape = dims.map((size) => (size === -1 ? free : size));
  return Number.isInteger(free) && elementCount(shape) === count ? shape : given;
}

function readParameters(given: Parameters | undefined): Parameters {
  if (given === undefined) return {};
  if (!isRecord(given as unknown))
    throw invalidArgument(`parameters must be an object, but got ${describeValue(given)}`);
  return mapValues(given, (value, name) => {
    typeParameter(name, value);
    return value;
  });
}
