import type {
  DataByDatatype,
  Datatype,
  ModelConfig,
  ModelConfigInit,
  Tensor,
  TensorLike,
  TensorValues,
} from "@x/protocol";
import type { BatchRequest, ExecutionContext, ModelContext, ModelReply, ModelRequest } from "./context.js";

/** One output of a model. `dims` leaves out the batch dimension, and -1 is a dimension of any size. */
export interface OutputDeclaration {
  readonly datatype: Datatype;
  readonly dims: readonly number[];
  /** The shape that the model sees, if it differs from the one that clients see. */
  readonly reshape?: readonly number[] | undefined;
  /** A file beside the config with one label on each line, for classification. */
  readonly labelFilename?: string | undefined;
}

/** One input of a model. */
export interface InputDeclaration extends Omit<OutputDeclaration, "labelFilename"> {
  /** Requests may leave it out. */
  readonly optional?: boolean | undefined;
  /** Requests may be batched although this input's shapes differ. */
  readonly allowRaggedBatch?: boolean | undefined;
}

/** A model's inputs by name. */
export type InputDeclarations = Readonly<Record<string, InputDeclaration>>;
/** A model's outputs by name. */
export type OutputDeclarations = Readonly<Record<string, OutputDeclaration>>;

/** The tensors that `execute` gets for some declared inputs. */
export type InputsOf<Inputs extends InputDeclarations> = {
  readonly [Name in keyof Inputs]:
    | Tensor<Inputs[Name]["datatype"]>
    | (Inputs[Name] extends { optional: true } ? undefined : never);
};

type Deep<T> = T | readonly Deep<T>[];

/** What a model may give for one output: a tensor, or bare values whose shape follows from the declared dims. */
export type OutputValue<D extends Datatype = Datatype> = Datatype extends D
  ? TensorLike | TensorValues
  : | TensorLike<D>
    | Tensor
    | (D extends "BYTES"
        ? Deep<string | Uint8Array>
        : Deep<
            | DataByDatatype[D]
            | (D extends "BOOL" ? boolean : D extends "INT64" | "UINT64" ? number | bigint : number)
            | (D extends "FP16" | "BF16" ? Float32Array : never)
          >);

/** What a model may give for its declared outputs. Those that the request does not ask for may be left out. */
export type OutputsOf<Outputs extends OutputDeclarations> = {
  readonly [Name in keyof Outputs]?: OutputValue<Outputs[Name]["datatype"]> | undefined;
};

type Awaitable<T> = T | PromiseLike<T>;
type Reply<Outputs> = Outputs | ModelReply<Outputs>;

/** What `completeConfig` adds to a model's declarations. */
export type ModelDeclarations = Pick<ModelDefinition, "inputs" | "outputs" | "maxBatchSize" | "decoupled" | "config">;

/** A model: what it takes and gives, and the code that runs it. It has either `execute` or `executeBatch`. */
export interface ModelDefinition<
  Inputs extends InputDeclarations = InputDeclarations,
  Outputs extends OutputDeclarations = OutputDeclarations,
> {
  /** Above 0, every tensor has a leading batch dimension of at most this size. */
  readonly maxBatchSize?: number | undefined;
  readonly inputs?: Inputs | undefined;
  readonly outputs?: Outputs | undefined;
  /** Whether a request has any number of responses, given by `yield` or `send`. */
  readonly decoupled?: boolean | undefined;
  /** How many executions may overlap on one instance: 1 by default, and 1,024 for a decoupled model. */
  readonly concurrency?: number | undefined;
  /**
   * Passes large inputs as views of shared memory, which saves a copy. They are then valid only until `execute`
   * settles: work that is still running on one, such as a file write, reads another caller's bytes.
   */
  readonly borrowInputs?: boolean | undefined;
  /** Any other field of the model's config. */
  readonly config?: ModelConfigInit | undefined;
  /**
   * Returns declarations that depend on the model's config or on its files. It runs when the file has been read, before
   * any instance exists. What it returns is added to the declarations above.
   */
  completeConfig?(
    written: ModelConfig,
    place: Pick<ModelContext, "name" | "version" | "modelDirectory" | "versionDirectory">,
  ): Awaitable<ModelDeclarations | void>;
  /** Runs once on each instance, before its first request. A throw fails the load. */
  initialize?(context: ModelContext): unknown;
  /** Answers one request, or a batch of requests concatenated into one. */
  execute?(
    request: ModelRequest<InputsOf<Inputs>>,
    context: ExecutionContext<OutputsOf<Outputs>>,
  ): Awaitable<
    Reply<OutputsOf<Outputs>> | AsyncIterable<Reply<OutputsOf<Outputs>>> | Generator<Reply<OutputsOf<Outputs>>> | void
  >;
  /** Answers a batch's separate requests, with one entry for each. An `Error` or a rejection fails that request alone. */
  executeBatch?(
    requests: BatchRequest<InputsOf<Inputs>, OutputsOf<Outputs>>[],
    context: ExecutionContext<OutputsOf<Outputs>>,
  ): Awaitable<readonly Awaitable<Reply<OutputsOf<Outputs>> | Error | void>[] | void>;
  /** Called by readiness checks. The model is not ready if it returns `false`, throws, or takes over five seconds. */
  isReady?(context: ModelContext): Awaitable<boolean>;
  /** Runs once on each instance, when it is unloaded. A throw is only logged. */
  finalize?(context: ModelContext): unknown;
}

/**
 * Types a model's inputs and outputs from its declarations. It changes nothing: a plain object is a model too.
 * @example
 * export default defineModel({
 *   inputs: { X: { datatype: "FP32", dims: [-1] } },
 *   outputs: { Y: { datatype: "FP32", dims: [-1] } },
 *   execute: ({ inputs }) => ({ Y: inputs.X.data.map((x) => 2 * x) }),
 * });
 */
export function defineModel<
  const Inputs extends InputDeclarations = InputDeclarations,
  const Outputs extends OutputDeclarations = OutputDeclarations,
>(definition: ModelDefinition<Inputs, Outputs>): ModelDefinition<Inputs, Outputs> {
  return definition;
}
