// The load runs on a simulated clock, so each figure has one right value.
import { InferenceError } from "@x/protocol";
import { expect, it, vi } from "vitest";
import { loadRange } from "../src/options/loads.js";
import { holdConcurrency, holdRate, type LoadTiming, schedule } from "../src/perf/load.js";
import { LevelRecorder } from "../src/perf/recorder.js";
import { TimeDistribution } from "../src/perf/time-distribution.js";

const clock = vi.hoisted(() => {
  const state = { nowMs: 0, timers: [] as { atMs: number; fire: () => void }[] };
  const sleep = (waitMs: number) =>
    new Promise<void>((fire) => state.timers.push({ atMs: state.nowMs + waitMs, fire }));
  return Object.assign(state, { sleep });
});
vi.mock("node:timers/promises", () => ({ setTimeout: clock.sleep, setImmediate: () => clock.sleep(0.25) }));
vi.spyOn(performance, "now").mockImplementation(() => clock.nowMs);

async function simulate(
  hold: typeof holdRate,
  load: number,
  serve: () => Promise<void>,
  changes: Partial<LoadTiming> = {},
) {
  const recorder = new LevelRecorder();
  const answer = { rows: 1, responses: 0, firstResponseAt: undefined };
  const workload = { send: () => serve().then(() => answer), finish: (inFlight: Promise<unknown>) => inFlight };
  const pace: LoadTiming = {
    warmupMs: 0,
    durationMs: 1000,
    requestDistribution: "constant",
    maxInFlight: 1000,
    ...changes,
  };
  const result: { throughput?: number } = {};
  const step = { workload, recorder, pace, signal: new AbortController().signal, beginMeasuring: async () => {} };
  void hold(step, load).then((throughput) => (result.throughput = throughput));
  while (result.throughput === undefined) {
    await new Promise(setImmediate);
    const timer = clock.timers.sort((a, b) => a.atMs - b.atMs).shift();
    clock.nowMs = Math.max(clock.nowMs, timer?.atMs ?? 0);
    timer?.fire();
  }
  return { ...result, recorder, latency: recorder.latency.summary()! };
}

/** A server that runs one request at a time. */
function oneAtATime(serviceMs: number): () => Promise<void> {
  let freeAt = 0;
  return () => clock.sleep((freeAt = Math.max(freeAt, clock.nowMs) + serviceMs) - clock.nowMs);
}

it("measures a steady state exactly, though the window holds few requests", async () => {
  const queued = await simulate(holdConcurrency, 8, oneAtATime(400));
  expect(queued).toMatchObject({ throughput: 2.5, latency: { min: 3200, max: 3200 } });
  const parallel = await simulate(holdConcurrency, 8, () => clock.sleep(400));
  expect(parallel).toMatchObject({ throughput: 20, latency: { min: 400, max: 400 } });
});

it("is not misled by a server that keeps one request waiting while it serves the others", async () => {
  let calls = 0;
  const { throughput } = await simulate(holdConcurrency, 2, () => clock.sleep(calls++ === 2 ? 10_000 : 100));
  expect(throughput).toBeCloseTo(10 + 0.1);
});

it("leaves the warm-up out of the figures", async () => {
  let calls = 0;
  const { latency } = await simulate(holdConcurrency, 1, () => clock.sleep(calls++ < 3 ? 100 : 10), { warmupMs: 300 });
  expect(latency.max).toBe(10);
});

it("sends exactly the requests that were counted out", async () => {
  const serve = vi.fn(oneAtATime(100));
  expect(await simulate(holdConcurrency, 4, serve, { requestCount: 7 })).toMatchObject({ throughput: 10 });
  expect(serve).toHaveBeenCalledTimes(7);
});

it("gives the offered rate when the server keeps up, however long each request takes", async () => {
  const { throughput, latency } = await simulate(holdRate, 20, () => clock.sleep(2000));
  expect([throughput, latency.mean]).toEqual([20, 2000]);
});

it("shows an overloaded server's queue in the latency, and its real throughput", async () => {
  const { throughput, latency } = await simulate(holdRate, 100, oneAtATime(50));
  expect(throughput).toBeCloseTo(20, 0);
  expect(latency.max).toBe(100 * 50 - 990);
});

it("counts latency from when a request was due, not from when a stalled sender sent it", async () => {
  let calls = 0;
  const stallOnce = (): Promise<void> => ((clock.nowMs += calls++ === 0 ? 500 : 0), clock.sleep(10));
  const { latency, recorder } = await simulate(holdRate, 10, stallOnce);
  expect(latency.mean).toBe(10 + (500 + 400 + 300 + 200 + 100) / 10);
  expect(recorder.sendDelay.summary()!.max).toBe(400);
});

it("counts what it could not send as failed", async () => {
  const { recorder } = await simulate(holdRate, 200, () => clock.sleep(5000), { maxInFlight: 4 });
  expect([recorder.succeeded, recorder.failed]).toEqual([4, 196]);
});

it("keeps failures out of throughput and latency", async () => {
  let calls = 0;
  const everyOther = () => (calls++ % 2 ? Promise.reject(new InferenceError("INTERNAL", "no")) : clock.sleep(20));
  const { throughput, latency, recorder } = await simulate(holdRate, 10, everyOther);
  expect([throughput, latency.min]).toEqual([5, 20]);
  expect([...recorder.failures.values()]).toEqual([{ code: "INTERNAL", message: "no", count: 5 }]);
});

it("spaces Poisson arrivals exponentially, within the span", () => {
  const times = [...schedule(50_000, 50_000, "poisson")];
  const gaps = times.map((time, index) => time - (times[index - 1] ?? 0));
  expect(times.at(-1)).toBeLessThanOrEqual(50_000);
  expect(gaps.filter((gap) => gap > 1).length / gaps.length).toBeCloseTo(1 / Math.E, 1);
});

it("has percentiles that are right to a part in a thousand", () => {
  const times = new TimeDistribution();
  for (let timeMs = 1000; timeMs > 0; timeMs--) times.add(timeMs);
  const near = (value: number) => expect.closeTo(value, -Math.log10(value / 500));
  expect(times.summary()).toEqual({
    mean: 500.5,
    min: 1,
    p50: near(500),
    p90: near(900),
    p95: near(950),
    p99: near(990),
    max: 1000,
  });
});

it("reads ranges and lists, and refuses those without an end", () => {
  expect(["4", "1:3", "1:8:3", "1,16,4"].map(loadRange(100, true))).toEqual([[4], [1, 2, 3], [1, 4, 7], [1, 16, 4]]);
  expect(loadRange(100, false)("0.1:0.3:0.1")).toEqual([0.1, 0.2, 0.3]);
  for (const text of ["1:0", "4:2", "1:4:0", "1.5", "", "1:2:3:4", "1:5000"])
    expect(() => loadRange(1e4, true)(text)).toThrow(/[Uu]se /);
});
