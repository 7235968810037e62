import { type BatchInput, InferenceError, type ModelConfig, Tensor } from "@x/protocol";
import {
  countElements,
  elementCount,
  formatShape,
  getOwn,
  joinRows,
  quote,
  sliceRows,
  withShape,
} from "@x/protocol/internal";
import type { Job } from "../contracts/job.js";

/** The elements of some tensors, in one dimension. */
export function joinFlat(parts: readonly Tensor[], subject: string): Tensor {
  return joinRows(parts.map(flatten), subject);
}

/** The tensor that tells a model how the elements of a ragged input divide among the jobs. */
export function describeBatch({ kind, dataType, sourceInput }: BatchInput, jobs: readonly Job[]): Tensor {
  const sources = jobs.map((job) => getOwn(job.request.inputs, sourceInput[0]!));
  const counts = sources.map((source) => (source ? countElements(source) : 0));
  const make = (values: ArrayLike<number>, shape = [values.length]): Tensor =>
    dataType === "TYPE_FP32"
      ? new Tensor("FP32", shape, Float32Array.from(values))
      : new Tensor("INT32", shape, Int32Array.from(values));
  if (kind === "BATCH_ELEMENT_COUNT") return make(counts);
  if (kind === "BATCH_MAX_ELEMENT_COUNT_AS_SHAPE") return make(new Uint8Array(Math.max(...counts)));
  if (kind === "BATCH_ITEM_SHAPE" || kind === "BATCH_ITEM_SHAPE_FLATTEN") {
    const items = sources.flatMap((source, index) =>
      Array.from({ length: jobs[index]!.batchSize }, () => source?.shape.slice(1) ?? []),
    );
    return kind === "BATCH_ITEM_SHAPE" ? make(items.flat(), [items.length, items[0]!.length]) : make(items.flat());
  }
  let total = 0;
  const totals = counts.map((count) => (total += count));
  return make(kind === "BATCH_ACCUMULATED_ELEMENT_COUNT" ? totals : [0, ...totals]);
}

/** Views of each job's part of a `batch_output`, whose open dimensions are those of the job's input `source`. */
export function scatter(
  config: ModelConfig,
  name: string,
  output: Tensor,
  source: string,
  jobs: readonly Job[],
): Tensor[] {
  const declared = config.output.find((candidate) => candidate.name === name)!;
  const dims = [...(config.maxBatchSize > 0 ? [-1] : []), ...(declared.reshape?.shape ?? declared.dims)];
  const shapes = jobs.map((job) => {
    const shape = getOwn(job.request.inputs, source)?.shape ?? [job.batchSize];
    return dims.map((size, axis) => (size === -1 ? (shape[axis] ?? 0) : size));
  });
  const needed = shapes.reduce((total, shape) => total + elementCount(shape), 0);
  if (needed !== countElements(output)) {
    throw new InferenceError(
      "INTERNAL",
      `output ${quote(name)} of model ${quote(config.name)} has shape ${formatShape(output.shape)}, but its ` +
        `batch_output needs ${needed} elements to follow input ${quote(source)}`,
    );
  }
  const flat = flatten(output);
  let start = 0;
  return shapes.map((shape) => withShape(sliceRows(flat, start, (start += elementCount(shape))), shape));
}

function flatten(tensor: Tensor): Tensor {
  return withShape(tensor, [countElements(tensor)]);
}
