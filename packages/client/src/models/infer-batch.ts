import type { InferResponse, Tensors } from "@x/protocol";
import { buildTensor, setOwn, toInferenceError, totalByteSize } from "@x/protocol/internal";
import type { NestedCall } from "../calls/composite.js";
import type { ModelDescription } from "./description.js";
import type { PaddingOptions } from "./padding.js";
import { type BatchingOptions, type BatchPlan, checkRows, joinTensors, rowCount, sliceTensors } from "./rows.js";

/** The progress of `inferBatch`. */
export interface BatchProgress {
  readonly completedRows: number;
  readonly totalRows: number;
}

/** The options of `inferBatch`. `timeoutMs` limits the whole call, not each request. */
export interface InferBatchOptions<Name extends string = string> extends BatchingOptions<Name>, PaddingOptions {
  /** Called after each request. */
  readonly onProgress?: ((progress: BatchProgress) => void) | undefined;
}

/** Splits rows into requests, and joins their results in order. The first failure cancels the other requests. */
export async function inferRows(
  nested: NestedCall,
  model: ModelDescription,
  inputs: Tensors,
  plan: BatchPlan,
  onProgress: InferBatchOptions["onProgress"],
): Promise<InferResponse> {
  const { cancellation } = nested;
  const totalRows = rowCount(inputs);
  if (totalRows === 0) return emptyResponse(model, plan);
  const responses: InferResponse[] = [];
  let chunks = 0;
  let nextRow = 0;
  let completedRows = 0;

  const work = async (): Promise<void> => {
    while (nextRow < totalRows && !cancellation.reason) {
      const index = chunks++;
      const start = nextRow;
      const end = (nextRow = chunkEnd(inputs, start, totalRows, plan));
      try {
        const request = { ...plan.template, inputs: sliceTensors(inputs, start, end) };
        responses[index] = checkRows(await nested.unary("infer", request), end - start);
      } catch (thrown) {
        const error = toInferenceError(thrown);
        throw error.with({ details: `rows ${start} to ${end - 1} of ${totalRows} failed: ${error.details}` });
      }
      completedRows += end - start;
      onProgress?.({ completedRows, totalRows });
    }
  };
  const stopOnFailure = (error: unknown): void => cancellation.cancel(toInferenceError(error));
  // Every request has settled before this does, so none still reads the inputs.
  await Promise.all(Array.from({ length: Math.min(plan.concurrency, totalRows) }, () => work().catch(stopOnFailure)));
  cancellation.throwIfCancelled();
  const parts = responses.map(({ outputs }) => outputs);
  return { ...responses[0]!, outputs: joinTensors(parts, "output") };
}

/** Where the request that begins at `start` ends: after as many rows as fit, and at least one. */
function chunkEnd(inputs: Tensors, start: number, totalRows: number, plan: BatchPlan): number {
  const fits = (end: number): boolean => totalByteSize(sliceTensors(inputs, start, end)) <= plan.maxBatchBytes;
  let low = start + 1;
  let high = Math.min(totalRows, start + plan.batchSize);
  if (fits(high)) return high;
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (fits(middle)) low = middle;
    else high = middle - 1;
  }
  return low;
}

/** No server takes a batch of nothing, but its result is known. */
function emptyResponse(model: ModelDescription, { template }: BatchPlan): InferResponse {
  const outputs: Tensors = {};
  for (const { name, datatype = "BYTES", shape } of model.outputs) {
    if (template.outputs && !Object.hasOwn(template.outputs, name)) continue;
    const empty = [0, ...shape.slice(1).map((size) => Math.max(size, 0))];
    setOwn(outputs, name, buildTensor([], { datatype, shape: empty }, name));
  }
  return { model: model.model, version: model.version, id: template.id, parameters: {}, outputs };
}
