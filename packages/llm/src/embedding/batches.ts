import type { ModelHandle, TensorDescription } from "@x/client";
import { checkCount } from "@x/client/internal";
import { invalidArgument, quote } from "@x/protocol/internal";

const DEFAULT_BATCH_SIZE = 32;

/** The most texts in one request. `rows` is the size of the dimension that counts them, where -1 is any. */
export function chooseBatchSize(model: ModelHandle, rows: TensorDescription["shape"][number], given?: number): number {
  const limit = rows === -1 ? model.maxBatchSize : 1;
  const batchSize = checkCount(given ?? (limit || DEFAULT_BATCH_SIZE), "batchSize");
  if (limit === 0 || batchSize <= limit) return batchSize;
  throw invalidArgument(`batchSize is ${batchSize}, but model ${quote(model.name)} takes at most ${limit}`);
}

/** Cuts a list into batches of neighbours. An item begins a new batch unless it `fits` the one before. */
export function splitBatches<Item>(
  items: readonly Item[],
  fits: (batch: readonly Item[], item: Item) => boolean,
): Item[][] {
  const batches: Item[][] = [];
  for (const item of items) {
    const last = batches.at(-1);
    if (last && fits(last, item)) last.push(item);
    else batches.push([item]);
  }
  return batches;
}
