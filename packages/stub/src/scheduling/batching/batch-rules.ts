import type { ModelDynamicBatching } from "@x/protocol";
import type { BatchLayout } from "@x/runtime/internal";
import { isDue } from "../dispatch/alarm.js";
import type { Task } from "../dispatch/task.js";

/** Decides which waiting tasks form the next batch, and when it goes. */
export class BatchRules {
  readonly delayMs: number;
  /** The size at which nothing is gained by waiting. */
  readonly largestPreferred: number;
  readonly #maxBatchSize: number;
  readonly #preferred: ReadonlySet<number>;

  constructor(
    maxBatchSize: number,
    settings: Pick<ModelDynamicBatching, "preferredBatchSize" | "maxQueueDelayMicroseconds">,
  ) {
    const preferred = settings.preferredBatchSize.length > 0 ? settings.preferredBatchSize : [maxBatchSize];
    this.#maxBatchSize = maxBatchSize;
    this.#preferred = new Set(preferred);
    this.largestPreferred = Math.max(...preferred);
    this.delayMs = settings.maxQueueDelayMicroseconds / 1000;
  }

  /** The batch to run now from the head of `waiting`, which is not empty, or else the time at which to look again. */
  form<T extends Task>(waiting: Iterable<T>, layout: BatchLayout): T[] | number {
    const batch: T[] = [];
    let size = 0;
    let preferredCount = 0;
    let oldestMs = Infinity;
    let canGrow = true;
    for (const task of waiting) {
      if (batch.length > 0) {
        const grown = size + task.batchSize;
        if (grown > this.largestPreferred) preferredCount ||= batch.length;
        canGrow = grown <= this.#maxBatchSize && layout.fits(batch[0]!, task);
        if (!canGrow) break;
      }
      batch.push(task);
      size += task.batchSize;
      oldestMs = Math.min(oldestMs, task.queuedAtMs);
      if (this.#preferred.has(size)) preferredCount = batch.length;
    }
    if (this.delayMs > 0 && isDue(oldestMs + this.delayMs)) return batch;
    if (preferredCount > 0) return batch.slice(0, preferredCount);
    return !canGrow || size >= this.largestPreferred || this.delayMs === 0 ? batch : oldestMs + this.delayMs;
  }
}
