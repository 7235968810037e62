import type { InferenceError, ModelStatistics, StatisticDuration } from "@x/protocol";
import { mapValues } from "@x/protocol/internal";
import type { JobTimes } from "@x/runtime/internal";

/** How often something happened, and how long it took in all. Plain numbers, since bigints allocate. */
export class Duration {
  count = 0;
  totalMs = 0;

  add(durationMs: number): void {
    this.count++;
    this.totalMs += durationMs;
  }

  report(): StatisticDuration {
    return { count: BigInt(this.count), ns: BigInt(Math.round(this.totalMs * 1e6)) };
  }
}

/** The stretches of a request that have a latency distribution. */
export type LatencyKind = "request" | "queue" | "compute_input" | "compute_infer" | "compute_output" | "first_response";
/** Takes single latencies, for histograms and summaries. */
export type LatencyObserver = (kind: LatencyKind, durationMs: number) => void;

type Durations<Name extends string> = Record<Name, Duration>;
type ComputeDurations = Durations<(typeof COMPUTE_STEPS)[number]>;

const COMPUTE_STEPS = ["computeInput", "computeInfer", "computeOutput"] as const;
const RESPONSE_STEPS = ["computeInfer", "computeOutput", "success", "fail", "emptyResponse", "cancel"] as const;
// A stream may have millions of responses, so the later ones share the last entry.
const LAST_ORDINAL = 1023;

function durations<Name extends string>(names: readonly Name[]): Durations<Name> {
  return Object.fromEntries(names.map((name) => [name, new Duration()])) as Durations<Name>;
}

function report<Name extends string>(group: Durations<Name>): Record<Name, StatisticDuration> {
  return mapValues<Duration, StatisticDuration>(group, (duration) => duration.report()) as Record<
    Name,
    StatisticDuration
  >;
}

/** The counters of one model version, behind both its statistics and its metrics. */
export class ModelStats {
  readonly requests = durations(["success", "fail", "queue", ...COMPUTE_STEPS, "cacheHit", "cacheMiss"]);
  readonly failures = { REJECTED: 0, CANCELED: 0, BACKEND: 0, OTHER: 0 };
  inferenceCount = 0;
  executionCount = 0;
  loadMs = 0;
  observer: LatencyObserver | undefined;
  readonly #batches = new Map<number, ComputeDurations>();
  readonly #responses: Durations<(typeof RESPONSE_STEPS)[number]>[] = [];
  #lastInference = 0;

  /** A request that its model answered. */
  recordSuccess(batchSize: number, startMs: number, endMs: number, times: JobTimes): void {
    const queueMs = times.computeStart && times.queueStart ? times.computeStart - times.queueStart : 0;
    this.inferenceCount += batchSize;
    this.#recordAnswer(endMs - startMs, queueMs);
    addCompute(this.requests, times, this.observer);
  }

  /** A request that the response cache answered. */
  recordCacheHit(requestMs: number, lookupMs: number): void {
    this.#recordAnswer(requestMs, 0);
    this.requests.cacheHit.add(lookupMs);
  }

  /** A request that was taken and then failed. */
  recordFailure(error: InferenceError, durationMs: number, started: boolean): void {
    this.requests.fail.add(durationMs);
    if (isCancellation(error)) this.failures.CANCELED++;
    else if (started) this.failures.BACKEND++;
    else if (error.code === "UNAVAILABLE") this.failures.REJECTED++;
    else this.failures.OTHER++;
  }

  /** One run of the model, on a batch of any number of requests. */
  recordExecution(batchSize: number, times: JobTimes): void {
    this.executionCount++;
    let batch = this.#batches.get(batchSize);
    if (!batch) this.#batches.set(batchSize, (batch = durations(COMPUTE_STEPS)));
    addCompute(batch, times);
  }

  /** One response of a decoupled model, or the error in its place, with the time since the one before. */
  recordResponse(ordinal: number, inferMs: number, outputMs: number, error?: InferenceError): void {
    const entry = (this.#responses[Math.min(ordinal, LAST_ORDINAL)] ??= durations(RESPONSE_STEPS));
    if (error && isCancellation(error)) return entry.cancel.add(inferMs);
    entry.computeInfer.add(inferMs);
    entry.computeOutput.add(outputMs);
    (error ? entry.fail : entry.success).add(inferMs + outputMs);
  }

  report(name: string, version: string): ModelStatistics {
    return {
      name,
      version,
      lastInference: BigInt(this.#lastInference),
      inferenceCount: BigInt(this.inferenceCount),
      executionCount: BigInt(this.executionCount),
      inferenceStats: report(this.requests),
      batchStats: [...this.#batches]
        .sort(([a], [b]) => a - b)
        .map(([batchSize, batch]) => ({ batchSize, ...report(batch) })),
      memoryUsage: [],
      responseStats: Object.fromEntries(Object.entries(this.#responses).map(([key, entry]) => [key, report(entry)])),
    };
  }

  #recordAnswer(requestMs: number, queueMs: number): void {
    this.#lastInference = Date.now();
    this.requests.success.add(requestMs);
    this.requests.queue.add(queueMs);
    this.observer?.("request", requestMs);
    this.observer?.("queue", queueMs);
  }
}

function isCancellation({ code }: InferenceError): boolean {
  return code === "CANCELLED" || code === "DEADLINE_EXCEEDED";
}

/** A step whose time was never taken, as in an ensemble, counts as instant. */
function addCompute(target: ComputeDurations, times: JobTimes, observer?: LatencyObserver): void {
  const start = times.computeStart || times.computeEnd;
  const end = Math.max(times.computeEnd, start);
  const inputEnd = Math.min(Math.max(times.computeInputEnd, start), end);
  const outputStart = Math.min(Math.max(times.computeOutputStart || end, inputEnd), end);
  target.computeInput.add(inputEnd - start);
  target.computeInfer.add(outputStart - inputEnd);
  target.computeOutput.add(end - outputStart);
  if (!observer) return;
  observer("compute_input", inputEnd - start);
  observer("compute_infer", outputStart - inputEnd);
  observer("compute_output", end - outputStart);
}
