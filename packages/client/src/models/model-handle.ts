import { InferenceError, type InferResponse, type ModelConfig, type SequenceId, type Tensors } from "@x/protocol";
import { getOwn, invalidArgument, quote, toInferenceError } from "@x/protocol/internal";
import { type NestedCall, runComposite } from "../calls/composite.js";
import type { Dispatcher } from "../calls/dispatcher.js";
import { waitUntilReady } from "../calls/wait-until-ready.js";
import { checkCallback, checkCount, checkFlag, checkOptionNames } from "../options/check.js";
import { callOptionNames, namesWithout, OPTION_NAMES } from "../options/names.js";
import type { CallOptions, Inputs, ModelOptions, StreamLimits } from "../options/types.js";
import { buildInferRequest, modelReference } from "../requests/inference.js";
import { ResponseStream } from "../streams/response-stream.js";
import { Sequence, type SequenceOptions, type StepRunner } from "../streams/sequence.js";
import { Batcher, type BatcherOptions } from "./batcher.js";
import { CLASS_NAMES, type Classification, type ClassOptions, readClasses, scoresOutput } from "./classify.js";
import { checkBatchSize, checkOutputNames, coerceInputs } from "./coerce.js";
import { describeModel, type ModelDescription, type TensorDescription } from "./description.js";
import { streamRows } from "./infer-batch-stream.js";
import { type InferBatchOptions, inferRows } from "./infer-batch.js";
import { padInputs, type PaddingOptions } from "./padding.js";
import { BATCHING_NAMES, type BatchPlan, type ModelInferOptions, planBatches, withFreeRows } from "./rows.js";
import type { ModelInputs, ModelResponse, ModelSignature, OutputName } from "./signature.js";

/** The options of `client.model`. */
export interface ModelHandleOptions extends ModelOptions {
  /** First wait until the model is ready: for `timeoutMs`, or 60 s. */
  readonly waitUntilReady?: boolean | undefined;
}

/** The options of `classify`. */
export type ClassifyOptions<Name extends string = string> = ClassOptions<Name> & Omit<ModelInferOptions, "outputs">;
/** The options of `classifyBatch`. */
export type ClassifyBatchOptions<Name extends string = string> = ClassOptions<Name> &
  Omit<InferBatchOptions, "outputs">;

const NAMES = {
  open: callOptionNames("version", "waitUntilReady"),
  infer: namesWithout([...OPTION_NAMES.infer, "padding"], "version"),
  inferStream: namesWithout(OPTION_NAMES.inferStream, "version"),
  inferBatch: new Set([...BATCHING_NAMES, "onProgress", "padding"]),
  batcher: new Set([...BATCHING_NAMES, "maxDelayMs"]),
  classify: namesWithout([...OPTION_NAMES.infer, ...CLASS_NAMES], "version", "outputs"),
  classifyBatch: namesWithout([...BATCHING_NAMES, "onProgress", "padding", ...CLASS_NAMES], "outputs"),
};
const NOT_CLASSIFIED_BY_SERVERS = new Set<unknown>(["BOOL", "FP16", "BF16"]);

/** Asks the server about a model, and makes its handle. */
export async function openModel<Signature extends ModelSignature>(
  client: StepRunner,
  dispatcher: Dispatcher,
  name: string,
  options: ModelHandleOptions,
): Promise<ModelHandle<Signature>> {
  checkOptionNames(options, NAMES.open, "model");
  const reference = modelReference(name, options);
  const waits = checkFlag(options.waitUntilReady, "waitUntilReady");
  const description = await runComposite(dispatcher, { operation: "model", model: name }, options, async (nested) => {
    if (waits) await waitUntilReady(dispatcher, reference, options);
    return describeModel(nested, reference);
  });
  return new ModelHandle(client, dispatcher, description);
}

/**
 * A model whose tensors are known. It takes plain values, adds the batch dimension, and validates inputs before sending
 * them.
 */
export class ModelHandle<Signature extends ModelSignature = ModelSignature> {
  readonly name: string;
  /** Empty to let the server choose the version. */
  readonly version: string;
  /** 0 for a model that does not batch, or whose server does not say. */
  readonly maxBatchSize: number;
  readonly inputs: readonly TensorDescription[];
  readonly outputs: readonly TensorDescription[];
  /** Absent on a server that has no config route. */
  readonly config: ModelConfig | undefined;
  readonly #client: StepRunner;
  readonly #dispatcher: Dispatcher;
  readonly #model: ModelDescription;
  #serverClassifies: boolean | undefined;

  /** @internal */
  constructor(client: StepRunner, dispatcher: Dispatcher, model: ModelDescription) {
    this.name = model.model;
    this.version = model.version;
    this.maxBatchSize = model.maxBatchSize;
    this.inputs = model.inputs;
    this.outputs = model.outputs;
    this.config = model.config;
    this.#client = client;
    this.#dispatcher = dispatcher;
    this.#model = model;
  }

  /**
   * Converts plain values to the tensors that `infer` would send, with no limit on the number of rows. Use it for
   * inputs that you send many times, or write to shared memory.
   */
  toTensors(inputs: ModelInputs<Signature>): Tensors {
    return coerceInputs(this.#model, inputs, "request");
  }

  /** Runs the model on one sample or one batch. The outputs keep their batch dimension. */
  async infer<Name extends OutputName<Signature> = OutputName<Signature>>(
    inputs: ModelInputs<Signature>,
    options: ModelInferOptions<Name> & PaddingOptions = {},
  ): Promise<ModelResponse<Signature, Name>> {
    checkOptionNames(options, NAMES.infer, "infer");
    checkOutputNames(this.#model, options.outputs);
    const tensors = this.#coerce(padInputs(this.#model, inputs, options.padding));
    // The client takes an option that it does not know as long as it is undefined.
    const sent = { ...options, padding: undefined, version: this.version };
    const response = await this.#client.infer(this.name, tensors, sent);
    return response as ModelResponse<Signature, Name>;
  }

  /** Every response of a decoupled model. */
  inferStream<Name extends OutputName<Signature> = OutputName<Signature>>(
    inputs: ModelInputs<Signature>,
    options: ModelInferOptions<Name> & StreamLimits = {},
  ): ResponseStream<ModelResponse<Signature, Name>> {
    const responses = new ResponseStream<InferResponse>(async (sink) => {
      checkOptionNames(options, NAMES.inferStream, "inferStream");
      checkOutputNames(this.#model, options.outputs);
      const request = buildInferRequest(this.name, this.#coerce(inputs), { ...options, version: this.version });
      await this.#dispatcher.stream("inferStream", request, options, sink);
    });
    return responses as ResponseStream<ModelResponse<Signature, Name>>;
  }

  /** Runs the model on any number of rows, in as many requests as that takes, and joins the results in order. */
  async inferBatch<Name extends OutputName<Signature> = OutputName<Signature>>(
    inputs: ModelInputs<Signature>,
    options: InferBatchOptions<Name> = {},
  ): Promise<ModelResponse<Signature, Name>> {
    checkOptionNames(options, NAMES.inferBatch, "inferBatch");
    const response = await this.#composite("inferBatch", options, (nested) => this.#inferRows(nested, inputs, options));
    return response as ModelResponse<Signature, Name>;
  }

  /**
   * Like `inferBatch`, for a source of any length. Yields one response for each sample, in order, with constant memory.
   */
  inferBatchStream<Name extends OutputName<Signature> = OutputName<Signature>>(
    samples: AsyncIterable<ModelInputs<Signature>> | Iterable<ModelInputs<Signature>>,
    options: BatcherOptions<Name> = {},
  ): ResponseStream<ModelResponse<Signature, Name>> {
    const responses = new ResponseStream<InferResponse>(async (sink) => {
      checkOptionNames(options, NAMES.batcher, "inferBatchStream");
      const plan = this.#plan(options);
      const { signal, timeoutMs = Infinity, maxDelayMs = 50 } = options;
      const batcher = new Batcher(this.#dispatcher, this.#model, { ...options, maxDelayMs, timeoutMs: undefined });
      const call = this.#dispatcher.begin("inferBatchStream", this.name, { signal, timeoutMs });
      sink.onLeave = (reason) => call.cancellation.cancel(reason);
      call.cancellation.onCancel((reason) => sink.abort(reason));
      await streamRows(call, batcher, plan, samples as Iterable<ModelInputs>, sink).catch((error: unknown) => {
        call.finish(toInferenceError(error));
        throw error;
      });
      call.finish();
    });
    return responses as ResponseStream<ModelResponse<Signature, Name>>;
  }

  /** Merges small concurrent calls, such as those of a web server's requests, into one request. */
  batcher<Name extends OutputName<Signature> = OutputName<Signature>>(
    options: BatcherOptions<Name> = {},
  ): Batcher<Signature, Name> {
    checkOptionNames(options, NAMES.batcher, "batcher");
    return new Batcher(this.#dispatcher, this.#model, options);
  }

  /** The best classes of one sample. The client ranks them itself when the server has no classification extension. */
  async classify(
    inputs: ModelInputs<Signature>,
    options: ClassifyOptions<OutputName<Signature>> = {},
  ): Promise<Classification[]> {
    checkOptionNames(options, NAMES.classify, "classify");
    const tensors = this.#coerce(inputs);
    const isOneRow = Object.values(tensors).every(({ shape }) => shape.length < 2 || shape[0] === 1);
    const rows = await this.#classify("classify", options, isOneRow, (nested, outputs) =>
      nested.unary("infer", buildInferRequest(this.name, tensors, { ...options, outputs, version: this.version })),
    );
    if (rows.length === 1) return rows[0]!;
    throw invalidArgument(`classify takes one sample, but the model answered for ${rows.length}; use classifyBatch`);
  }

  /** The best classes of each of any number of rows. */
  async classifyBatch(
    inputs: ModelInputs<Signature>,
    options: ClassifyBatchOptions<OutputName<Signature>> = {},
  ): Promise<Classification[][]> {
    checkOptionNames(options, NAMES.classifyBatch, "classifyBatch");
    return this.#classify("classifyBatch", options, false, (nested, outputs) =>
      this.#inferRows(nested, inputs, { ...options, outputs }),
    );
  }

  /** Starts a stateful sequence whose steps take plain values. Its id is of the kind that the model's config asks for. */
  sequence(
    options: Omit<SequenceOptions<ModelInputs<Signature>>, "version"> = {},
  ): Sequence<ModelInputs<Signature>, ModelResponse<Signature>> {
    const settings = { ...options, id: options.id ?? sequenceIdFor(this.config), version: this.version };
    return new Sequence(this.#client, this.#dispatcher.calls, this.name, settings, (inputs): Inputs =>
      this.#coerce(inputs),
    );
  }

  /** Waits until the model is ready: for `timeoutMs`, or 60 s. */
  async waitUntilReady(options: CallOptions = {}): Promise<void> {
    checkOptionNames(options, OPTION_NAMES.call, "waitUntilReady");
    await waitUntilReady(this.#dispatcher, { model: this.name, version: this.version }, options);
  }

  #coerce(inputs: unknown): Tensors {
    return checkBatchSize(this.#model, coerceInputs(this.#model, inputs, "request"));
  }

  #plan(options: BatcherOptions): BatchPlan {
    return planBatches(this.#model, options, this.#dispatcher.settings.limits.maxMessageBytes);
  }

  #composite<Result>(
    operation: string,
    options: CallOptions,
    work: (nested: NestedCall) => Promise<Result>,
  ): Promise<Result> {
    return runComposite(this.#dispatcher, { operation, model: this.name }, options, work);
  }

  #inferRows(nested: NestedCall, inputs: unknown, options: InferBatchOptions): Promise<InferResponse> {
    checkCallback(options.onProgress, "onProgress");
    const plan = this.#plan(options);
    const rows = coerceInputs(withFreeRows(this.#model), padInputs(this.#model, inputs, options.padding), "rows");
    return inferRows(nested, this.#model, rows, plan, options.onProgress);
  }

  #classify(
    operation: string,
    options: ClassOptions & CallOptions,
    isOneRow: boolean,
    run: (nested: NestedCall, outputs: ModelInferOptions["outputs"]) => Promise<InferResponse>,
  ): Promise<Classification[][]> {
    const { name, datatype } = scoresOutput(this.#model, options);
    const topK = checkCount(options.topK ?? 5, "topK");
    // A server ranks the whole output of a model that does not batch as one list, however many rows it has.
    const suitsServer = (this.maxBatchSize > 0 || isOneRow) && !NOT_CLASSIFIED_BY_SERVERS.has(datatype);
    return this.#composite(operation, options, async (nested) => {
      const classification = suitsServer && (await this.#canClassify(nested)) ? topK : 0;
      const scores = getOwn((await run(nested, { [name]: { classification } })).outputs, name);
      if (!scores) throw new InferenceError("INTERNAL", `the response has no output ${quote(name)}`);
      return readClasses(scores, topK, options.labels);
    });
  }

  async #canClassify(nested: NestedCall): Promise<boolean> {
    this.#serverClassifies ??= await nested.unary("serverMetadata", {}).then(
      ({ extensions }) => extensions.includes("classification"),
      (error: InferenceError) => {
        if (["UNIMPLEMENTED", "NOT_FOUND", "PERMISSION_DENIED"].includes(error.code)) return false;
        throw error;
      },
    );
    return this.#serverClassifies;
  }
}

/** A random id for a model whose correlation-id control cannot hold the usual 64-bit one. */
function sequenceIdFor(config: ModelConfig | undefined): SequenceId | undefined {
  const controls = config?.sequenceBatching?.controlInput.flatMap(({ control }) => control);
  const dataType = controls?.find(({ kind }) => kind === "CONTROL_SEQUENCE_CORRID")?.dataType;
  const words = crypto.getRandomValues(new Uint32Array(4));
  if (dataType === "TYPE_STRING") return words.join("-");
  return dataType === "TYPE_INT32" || dataType === "TYPE_UINT32" ? words[0]! >>> 1 || 1 : undefined;
}
