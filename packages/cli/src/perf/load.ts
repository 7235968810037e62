import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { InferenceError } from "@x/protocol";
import { deferred } from "@x/protocol/internal";
import type { LevelRecorder } from "./recorder.js";
import type { Workload } from "./workload.js";

/** How long each step of a sweep lasts, and how its requests are spaced. */
export interface LoadTiming {
  readonly warmupMs: number;
  readonly durationMs: number;
  /** Measure this many requests, in place of `durationMs`. */
  readonly requestCount?: number | undefined;
  readonly requestDistribution: "constant" | "poisson";
  readonly maxInFlight: number;
}

/** One step of a sweep. */
export interface LoadLevel {
  readonly workload: Workload;
  readonly recorder: LevelRecorder;
  readonly pace: LoadTiming;
  readonly signal: AbortSignal;
  /** Called once, when the warm-up is over. */
  beginMeasuring(): Promise<void>;
}

/** Timers are late by up to this much, so the last of a wait is spent polling. */
const TIMER_SLACK_MS = 2;

/** Keeps `concurrency` requests in flight. Gives the successful requests each second. */
export async function holdConcurrency(step: LoadLevel, concurrency: number): Promise<number> {
  const { requestCount, warmupMs } = step.pace;
  if (requestCount === undefined) return measureSteadyState(step, concurrency);
  const warmAt = performance.now() + warmupMs;
  await runWorkers(step, concurrency, () => (performance.now() < warmAt ? attempt(step, undefined) : undefined));
  await step.beginMeasuring();
  const startedAt = performance.now();
  let [left, endedAt] = [requestCount, startedAt];
  await runWorkers(step, concurrency, () =>
    left-- > 0 ? attempt(step, performance.now()).then(() => (endedAt = performance.now())) : undefined,
  );
  return perSecond(step.recorder.succeeded, endedAt - startedAt);
}

/**
 * The load is full from before the first measured request until after the last. A request counts towards throughput by
 * the part of it that lies in the window, so that the edges add no error, however slow the model.
 */
async function measureSteadyState(step: LoadLevel, concurrency: number): Promise<number> {
  const { warmupMs, durationMs } = step.pace;
  const warmAt = performance.now() + warmupMs;
  const [warm, finished] = [new Set<number>(), new Set<number>()];
  let [opensAt, completed] = [Infinity, 0];
  let begun: Promise<void> | undefined;
  const request = async (worker: number): Promise<void> => {
    const startedAt = performance.now();
    const isMeasured = begun !== undefined && !finished.has(worker);
    const hasSucceeded = await attempt(step, isMeasured ? startedAt : undefined);
    const [endedAt, closesAt] = [performance.now(), opensAt + durationMs];
    const withinMs = Math.min(endedAt, closesAt) - Math.max(startedAt, opensAt);
    if (hasSucceeded && withinMs > 0) completed += withinMs / (endedAt - startedAt);
    warm.add(worker);
    if (isMeasured && endedAt >= closesAt) finished.add(worker);
  };
  await runWorkers(step, concurrency, (worker) => {
    if (!begun && warm.size === concurrency && performance.now() >= warmAt) {
      begun = step.beginMeasuring();
      opensAt = performance.now();
    }
    return finished.size < concurrency ? request(worker) : undefined;
  });
  await begun;
  return perSecond(completed, durationMs);
}

/** Each worker runs what `next` gives it, until that is nothing. */
async function runWorkers(
  step: LoadLevel,
  count: number,
  next: (worker: number) => Promise<unknown> | undefined,
): Promise<void> {
  const oneHasStopped = deferred();
  const work = async (worker: number): Promise<void> => {
    for (let request; isWanted(step) && (request = next(worker));) await request;
    oneHasStopped.resolve();
  };
  const all = Promise.all(Array.from({ length: count }, (_, worker) => work(worker)));
  await oneHasStopped.promise;
  await step.workload.finish(all);
}

/**
 * Sends `rate` requests a second, whether or not earlier ones have been answered. Latency counts from when each was
 * due, so neither a slow server nor a slow sender can hide a wait. Gives the successful requests each second.
 */
export async function holdRate(step: LoadLevel, rate: number): Promise<number> {
  const { warmupMs, durationMs, requestCount } = step.pace;
  await sendOnSchedule(step, rate, Math.ceil((rate * warmupMs) / 1000), false);
  await step.beginMeasuring();
  const count = requestCount ?? Math.max(1, Math.round((rate * durationMs) / 1000));
  const elapsedMs = await sendOnSchedule(step, rate, count, true);
  // Answers trail their requests by at least the shortest latency, which says nothing about the rate.
  const answeringMs = elapsedMs - (step.recorder.latency.summary()?.min ?? 0);
  return perSecond(step.recorder.succeeded, Math.max(answeringMs, (count / rate) * 1000));
}

/** Gives the time from the start to the last answer. */
async function sendOnSchedule(step: LoadLevel, rate: number, count: number, isMeasured: boolean): Promise<number> {
  const { pace, recorder, signal } = step;
  const inFlight = new Set<Promise<void>>();
  const notSent = new InferenceError(
    "RESOURCE_EXHAUSTED",
    `not sent, since ${pace.maxInFlight} requests were still in flight (--max-in-flight)`,
  );
  const startedAt = performance.now();
  let [endedAt, sentSinceTurn] = [startedAt, 0];
  for (const offsetMs of schedule(count, (count / rate) * 1000, pace.requestDistribution)) {
    const dueAt = startedAt + offsetMs;
    // A sender that is behind must still let answers in.
    if (++sentSinceTurn % 16 === 0) await nextTurn();
    for (let waitMs; isWanted(step) && (waitMs = dueAt - performance.now()) > 0; sentSinceTurn = 0)
      await (waitMs > TIMER_SLACK_MS
        ? sleep(Math.min(waitMs - TIMER_SLACK_MS, 1000), undefined, { signal }).catch(() => {})
        : nextTurn());
    if (!isWanted(step)) break;
    if (isMeasured) recorder.sendDelay.add(performance.now() - dueAt);
    if (inFlight.size >= pace.maxInFlight) {
      recorder.failure(notSent, false);
      continue;
    }
    const request = attempt(step, isMeasured ? dueAt : undefined).then(() => {
      inFlight.delete(request);
      endedAt = performance.now();
    });
    inFlight.add(request);
  }
  await step.workload.finish(Promise.all(inFlight));
  return endedAt - startedAt;
}

/** When each of `count` requests is due, within `spanMs`. */
export function* schedule(
  count: number,
  spanMs: number,
  distribution: LoadTiming["requestDistribution"],
): Generator<number> {
  for (let index = 0, atMs = 0; index < count; index++) {
    // Poisson arrivals of a known number are uniform points, which this draws in order.
    if (distribution === "poisson") yield (atMs += (spanMs - atMs) * (1 - Math.random() ** (1 / (count - index))));
    else yield (index * spanMs) / count;
  }
}

async function attempt({ workload, recorder }: LoadLevel, startedAt: number | undefined): Promise<boolean> {
  try {
    recorder.success(await workload.send(), startedAt);
    return true;
  } catch (error) {
    recorder.failure(error);
    // A call that fails without I/O would otherwise keep timers and signals from running.
    await nextTurn();
    return false;
  }
}

function isWanted({ signal, recorder }: LoadLevel): boolean {
  return !signal.aborted && !recorder.isHopeless;
}

function perSecond(count: number, timeMs: number): number {
  return count === 0 ? 0 : (count * 1000) / timeMs;
}
