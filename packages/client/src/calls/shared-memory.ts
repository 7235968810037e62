import type { InferRequest, InferResponse, SharedMemoryRange } from "@x/protocol";
import { getOwn, mapValues } from "@x/protocol/internal";

/** The shared memory that a request reads or writes, if there is any. */
export function rangesOf({ inputs, outputs }: InferRequest): SharedMemoryRange[] | undefined {
  let ranges: SharedMemoryRange[] | undefined;
  for (const name in inputs) {
    const range = inputs[name]!.sharedMemory;
    if (range) (ranges ??= []).push(range);
  }
  for (const name in outputs) {
    const range = outputs[name]!.sharedMemory;
    if (range) (ranges ??= []).push(range);
  }
  return ranges;
}

/** Keeps regions open for one attempt. The result is told whether the server has finished with them. */
export function borrowRanges(ranges: readonly SharedMemoryRange[]): (finished: boolean) => void {
  const loans: ((finished: boolean) => void)[] = [];
  const release = (finished: boolean): void => {
    for (const giveBack of loans.splice(0)) giveBack(finished);
  };
  try {
    for (const range of ranges) if (range.owner) loans.push(range.owner.borrow(range));
  } catch (error) {
    release(true);
    throw error;
  }
  return release;
}

/** A response whose outputs in shared memory are the tensors that their regions give. */
export function withRegionTensors(request: InferRequest, response: InferResponse): InferResponse {
  const outputs = mapValues(response.outputs, (output, name) => {
    const range = getOwn(request.outputs, name)?.sharedMemory;
    return range?.owner && output.sharedMemory ? range.owner.tensorAt(range, output.datatype, output.shape) : output;
  });
  return { ...response, outputs };
}
