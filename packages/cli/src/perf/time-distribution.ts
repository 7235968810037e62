import { createHistogram } from "node:perf_hooks";
import type { Times } from "./results.js";

/** Times in flat memory. Percentiles are right to one part in a thousand, and the rest is exact. */
export class TimeDistribution {
  readonly #histogram = createHistogram();
  #count = 0;
  #sumMs = 0;
  #minMs = Infinity;
  #maxMs = 0;

  add(timeMs: number): void {
    this.#histogram.record(Math.max(1, Math.round(timeMs * 1e6)));
    this.#count++;
    this.#sumMs += timeMs;
    this.#minMs = Math.min(this.#minMs, timeMs);
    this.#maxMs = Math.max(this.#maxMs, timeMs);
  }

  /** The time that this many percent are at or below. */
  percentile(percent: number): number {
    return Math.min(this.#maxMs, Math.max(this.#minMs, this.#histogram.percentile(percent) / 1e6));
  }

  summary(): Times | undefined {
    if (this.#count === 0) return undefined;
    const at = (percent: number): number => this.percentile(percent);
    return {
      mean: this.#sumMs / this.#count,
      min: this.#minMs,
      p50: at(50),
      p90: at(90),
      p95: at(95),
      p99: at(99),
      max: this.#maxMs,
    };
  }
}
