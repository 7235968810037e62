import type { Route } from "../infer/send.js";
import type { ComposingModel } from "../infer/composing-models.js";
import { tokenWarnings } from "./llm/tokens.js";
import { holdConcurrency, holdRate, type LoadTiming, type LoadLevel } from "./load.js";
import { LevelRecorder } from "./recorder.js";
import type { LevelResult, Mode, PerfReport } from "./results.js";
import { watchServer } from "./server-split.js";
import type { Workload } from "./workload.js";

/** The steps of a sweep, and who watches it. */
export interface Sweep {
  readonly route: Route;
  /** The models that an ensemble runs. */
  readonly steps: readonly ComposingModel[];
  readonly workload: Workload;
  readonly mode: Mode;
  readonly loads: readonly number[];
  readonly pace: LoadTiming;
  /** Stop after the first step whose latency at `percentile`, or else p99, is above this. */
  readonly latencyThresholdMs: number | undefined;
  readonly percentile: number | undefined;
  readonly signal: AbortSignal;
  /** Called as each step begins. What it returns is called as the step ends. */
  watch(index: number, recorder: LevelRecorder): (result: LevelResult | undefined) => void;
}

/** Measures each load in turn. A step that is interrupted is left out. */
export async function runSweep(sweep: Sweep): Promise<Pick<PerfReport, "levels" | "stopped">> {
  const { loads, signal, latencyThresholdMs = Infinity, percentile = 99 } = sweep;
  const levels: LevelResult[] = [];
  for (const [index, load] of loads.entries()) {
    const recorder = new LevelRecorder();
    const done = sweep.watch(index, recorder);
    const result = await measure(sweep, load, recorder);
    done(signal.aborted ? undefined : result);
    if (signal.aborted) return { levels, stopped: "it was interrupted" };
    levels.push(result);
    if (index === loads.length - 1) break;
    if (!result.latencyMs) return { levels, stopped: "no request succeeded" };
    if (recorder.latency.percentile(percentile) > latencyThresholdMs)
      return { levels, stopped: `p${percentile} latency passed ${latencyThresholdMs} ms` };
  }
  return { levels, stopped: undefined };
}

async function measure(
  { route, steps, workload, mode, pace, percentile, signal }: Sweep,
  load: number,
  recorder: LevelRecorder,
): Promise<LevelResult> {
  let readSplit: Awaited<ReturnType<typeof watchServer>> | undefined;
  let usage = performance.eventLoopUtilization();
  const beginMeasuring = async (): Promise<void> => {
    recorder.phase = "measuring";
    readSplit = await watchServer(route, steps, signal);
    usage = performance.eventLoopUtilization();
  };
  const step: LoadLevel = { workload, recorder, pace, signal, beginMeasuring };
  const requestsPerSecond = await (mode === "concurrency" ? holdConcurrency(step, load) : holdRate(step, load));
  const { utilization } = performance.eventLoopUtilization(usage);

  const { succeeded, failed } = recorder;
  const scaled = (total: number): number => (succeeded === 0 ? 0 : (requestsPerSecond * total) / succeeded);
  const latencyMs = recorder.latency.summary();
  const sendDelayMs = recorder.sendDelay.summary()?.mean ?? 0;
  const tokens = recorder.tokens.summary(requestsPerSecond);
  const warnings: Record<string, boolean> = {
    "this client was always busy, so it may be the bottleneck rather than the server":
      mode === "concurrency" && utilization > 0.9,
    [`this client sent late, by ${sendDelayMs.toFixed(2)} ms on average, which the latency includes`]:
      sendDelayMs > 0.2 * (latencyMs?.mean ?? Infinity),
    "throughput fell short of the rate, so a queue grew and latency depends on how long the step lasts":
      mode === "requestRate" && failed === 0 && requestsPerSecond < 0.9 * load,
    "with under 100 requests, p99 is the slowest one": succeeded < 100,
    "every stream ended without a response; check the inputs": route.streams && recorder.responses === 0,
    ...tokenWarnings(tokens),
  };
  return {
    [mode]: load,
    succeeded,
    failed,
    errors: [...recorder.failures.values()],
    requestsPerSecond,
    inferencesPerSecond: scaled(recorder.rows),
    responsesPerSecond: route.streams ? scaled(recorder.responses) : undefined,
    latencyMs,
    percentileMs: latencyMs && percentile && recorder.latency.percentile(percentile),
    firstResponseMs: recorder.firstResponse.summary(),
    tokens,
    server: succeeded > 0 ? await readSplit?.() : undefined,
    warnings: Object.keys(warnings).filter((warning) => succeeded > 0 && warnings[warning]),
  };
}
