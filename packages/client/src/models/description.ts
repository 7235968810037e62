import {
  type Datatype,
  fromConfigDataType,
  type InferenceError,
  isDatatype,
  type ModelConfig,
  type ModelInput,
  type ModelMetadata,
  type ModelOutput,
  type ModelReference,
} from "@x/protocol";
import type { NestedCall } from "../calls/composite.js";
import { isModelMissing } from "../calls/failures.js";

/** One input or output of a model. */
export interface TensorDescription {
  readonly name: string;
  /** Absent for a datatype that this package does not know. */
  readonly datatype: Datatype | undefined;
  /** The full shape, including the batch dimension. -1 means any size. */
  readonly shape: readonly number[];
  /** Absent when the server does not say. */
  readonly optional?: boolean;
  /** Whether its first dimension is the batch. */
  readonly batched: boolean;
}

/** What a handle knows about its model. */
export interface ModelDescription extends ModelReference {
  /** 0 for a model that does not batch, or whose server does not say. */
  readonly maxBatchSize: number;
  readonly inputs: readonly TensorDescription[];
  readonly outputs: readonly TensorDescription[];
  readonly config: ModelConfig | undefined;
}

/** Servers without the config route say so in many ways, so these are the failures that mean something else. */
const NOT_ABOUT_THE_ROUTE = new Set(["CANCELLED", "DEADLINE_EXCEEDED", "UNAUTHENTICATED", "UNAVAILABLE"]);

/** Describes a model from its config or, on a server without that route, from its metadata. */
export async function describeModel(nested: NestedCall, reference: ModelReference): Promise<ModelDescription> {
  const config = await nested.unary("modelConfig", reference).catch((error: InferenceError) => {
    if (NOT_ABOUT_THE_ROUTE.has(error.code) || isModelMissing(error)) throw error;
  });
  if (config) return fromConfig(reference, config);
  return fromMetadata(reference, await nested.unary("modelMetadata", reference));
}

function fromConfig(reference: ModelReference, config: ModelConfig): ModelDescription {
  const { maxBatchSize } = config;
  const describe = ({ name, dataType, dims, isShapeTensor }: ModelInput | ModelOutput): TensorDescription => {
    const batched = maxBatchSize > 0 && !isShapeTensor;
    return { name, datatype: fromConfigDataType(dataType), shape: batched ? [-1, ...dims] : dims, batched };
  };
  const inputs = config.input.map((input) => ({ ...describe(input), optional: input.optional }));
  return { ...reference, maxBatchSize, inputs, outputs: config.output.map(describe), config };
}

function fromMetadata(reference: ModelReference, metadata: ModelMetadata): ModelDescription {
  const describe = ({ name, datatype, shape }: ModelMetadata["inputs"][number]): TensorDescription => ({
    name,
    datatype: isDatatype(datatype) ? datatype : undefined,
    shape,
    batched: false,
  });
  const { inputs, outputs } = metadata;
  return {
    ...reference,
    maxBatchSize: 0,
    inputs: inputs.map(describe),
    outputs: outputs.map(describe),
    config: undefined,
  };
}
