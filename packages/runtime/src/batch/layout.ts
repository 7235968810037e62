import { isDouble, type ModelConfig, type Parameters, type Tensor } from "@x/protocol";
import { getOwn } from "@x/protocol/internal";
import type { ModelInstance } from "../contracts/instance.js";
import type { Job } from "../contracts/job.js";

/** How one kind of instance takes a model's batches. */
export class BatchLayout {
  readonly config: ModelConfig;
  /** Whether an execution can have more than one request. */
  readonly batches: boolean;
  /** Whether a batch reaches the instance as one job. */
  readonly joins: boolean;
  /** The inputs whose shapes may differ within a batch. When jobs are joined, these are flattened. */
  readonly ragged: ReadonlySet<string>;
  /** Whether the model expects a joined batch's form even from a lone request. */
  readonly alwaysJoins: boolean;

  constructor(config: ModelConfig, takes: ModelInstance["takes"]) {
    const isSingle = config.modelTransactionPolicy?.decoupled === true || config.sequenceBatching !== undefined;
    this.config = config;
    this.batches = config.maxBatchSize > 0 && !(takes === "request" && isSingle);
    this.joins = takes !== "list";
    // Without a batch input, `execute` could not tell where one request's elements end.
    const isRaggedUsable = takes !== "request" || config.batchInput.length > 0 || config.batchOutput.length > 0;
    const ragged = config.input.filter((input) => input.allowRaggedBatch && isRaggedUsable);
    this.ragged = new Set(ragged.map((input) => input.name));
    this.alwaysJoins = this.joins && ragged.length + config.batchInput.length + config.batchOutput.length > 0;
  }

  /** Whether two jobs may share an execution. */
  fits(a: Job, b: Job): boolean {
    const names = Object.keys(a.request.inputs);
    if (names.length !== Object.keys(b.request.inputs).length) return false;
    for (const name of names) {
      const other = getOwn(b.request.inputs, name);
      if (!other || !(sameRowShape(a.request.inputs[name]!, other) || this.ragged.has(name))) return false;
    }
    return !this.joins || sameParameters(a.request.parameters, b.request.parameters);
  }
}

function sameRowShape({ shape: a }: Tensor, { shape: b }: Tensor): boolean {
  if (a.length !== b.length) return false;
  for (let axis = 1; axis < a.length; axis++) if (a[axis] !== b[axis]) return false;
  return true;
}

function sameParameters(a: Parameters, b: Parameters): boolean {
  const names = Object.keys(a);
  if (names.length !== Object.keys(b).length) return false;
  for (const name of names) {
    const [left, right] = [a[name], getOwn(b, name)];
    if (!Object.is(isDouble(left) ? left.value : left, isDouble(right) ? right.value : right)) return false;
  }
  return true;
}
