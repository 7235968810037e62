import type { ModelConfigInit } from "@x/protocol";
import { describe, expect, test } from "vitest";
import {
  advance,
  type Behaviour,
  FakeInstance,
  type ModelOptions,
  outcomes,
  reply,
  rows,
  seededRandom,
  step,
  TestModel,
  useFakeClock,
  valuesOf,
} from "./harness.js";

useFakeClock();

const pause = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

/** A model that calls `target` with X - 1, after a moment, until X is 0. */
function relay(name: string, target: () => TestModel, options?: ModelOptions, config?: ModelConfigInit) {
  const run: Behaviour = async (job) => {
    const x = valuesOf(job.request.inputs["X"]);
    await pause(1);
    if (x[0]! > 0) await target().callFrom(job, x[0]! - 1);
    await reply(job, { Y: rows(...x) });
  };
  return TestModel.start({ name, ...config }, { run, ...options });
}

describe("a call that can never run names its cycle", () => {
  test("A calls A", async () => {
    const a: TestModel = await relay("A", () => a);
    const jobs = [a.send(1), a.send(0)];
    await advance(10);
    expect(jobs[0]!.error!.message).toMatch(/^FAILED_PRECONDITION: .*deadlock in the cycle 'A' -> 'A':/);
    expect([jobs[1]!.outcome, await a.isIdle()]).toEqual([[0], true]);
  });

  test("A calls B calls A", async () => {
    const a: TestModel = await relay("A", () => b);
    const b: TestModel = await relay("B", () => a);
    const job = a.send(2);
    await advance(10);
    expect(job.error!.details).toContain("cycle 'A' -> 'B' -> 'A':");
  });

  test("two instances of A both call A: only the second is refused", async () => {
    const a: TestModel = await relay("A", () => a, { count: 2 });
    const jobs = [a.send(1), a.send(1)];
    await advance(10);
    expect(outcomes(jobs)).toEqual([[1], "FAILED_PRECONDITION"]);
  });

  test("A and B call each other from separate requests", async () => {
    const a: TestModel = await relay("A", () => b);
    const b: TestModel = await relay("B", () => a);
    const jobs = [a.send(1), b.send(1)];
    await advance(10);
    expect(outcomes(jobs)).toEqual([[1], "FAILED_PRECONDITION"]);
    expect(jobs[1]!.error!.details).toContain("cycle 'A' -> 'B' -> 'A':");
  });

  test("from a joined batch", async () => {
    const a: TestModel = await relay("A", () => a, {}, { maxBatchSize: 4, dynamicBatching: {} });
    const jobs = [a.send(1), a.send(1)];
    await advance(10);
    expect(outcomes(jobs)).toEqual(["FAILED_PRECONDITION", "FAILED_PRECONDITION"]);
  });

  test.each([
    { concurrency: 1, maxInflightRequests: 0 },
    { concurrency: 8, maxInflightRequests: 1 },
  ])("through an ensemble: %o", async ({ concurrency, maxInflightRequests }) => {
    const a: TestModel = await relay("A", () => e, { concurrency });
    const ensembleScheduling = { step: [step("A", "X", "Y")], maxInflightRequests };
    const e: TestModel = await TestModel.start({ name: "E", ensembleScheduling }, { steps: [a] });
    const job = e.send(1);
    await advance(10);
    expect(job.error!.details).toContain("cycle 'A' -> 'E' -> 'A':");
  });

  test("when the instance that it was waiting for is removed", async () => {
    const a: TestModel = await relay("A", () => a);
    await a.scheduler.setInstances([a.instance, Object.assign(new FakeInstance(), { available: false })]);
    const job = a.send(1);
    await advance(10);
    expect(job.outcome).toBe("pending");
    void a.scheduler.setInstances([a.instance]);
    await advance(10);
    expect(job.outcome).toBe("FAILED_PRECONDITION");
  });

  test.each([
    { name: "its own sequence", id: 1, options: { concurrency: 4 }, maxBatchSize: 4, outcome: "FAILED_PRECONDITION" },
    { name: "no free slot", id: 2, options: { concurrency: 4 }, maxBatchSize: 1, outcome: "FAILED_PRECONDITION" },
    { name: "a busy instance", id: 2, options: {}, maxBatchSize: 4, outcome: "FAILED_PRECONDITION" },
    { name: "another instance", id: 2, options: { count: 2 }, maxBatchSize: 4, outcome: [1] },
    { name: "a slot that must first expire", id: 2, options: { count: 2 }, maxBatchSize: 1, outcome: [1] },
  ])("a sequence step calls $name", async ({ id, options, maxBatchSize, outcome }) => {
    const run: Behaviour = async (job) => {
      const [x] = valuesOf(job.request.inputs["X"]);
      if (x) await a.callFrom(job, 0, { sequence: { id, start: id !== 1, end: true } });
      await reply(job, { Y: rows(x!) });
    };
    const a: TestModel = await TestModel.start({ name: "A", maxBatchSize, sequenceBatching: {} }, { run, ...options });
    const job = a.send(1, { sequence: { id: 1, start: true, end: false } });
    a.send(0, { sequence: { id: 9, start: true, end: false } });
    await advance(1100);
    expect(job.outcome).toEqual(outcome);
  });
});

describe("nothing that can finish is refused", () => {
  test("100 calls of A to B at once", async () => {
    const b: TestModel = await relay("B", () => b);
    const a = await relay("A", () => b, { concurrency: 100 });
    const jobs = Array.from({ length: 100 }, () => a.send(1));
    await advance(200);
    expect(outcomes(jobs)).toEqual(Array(100).fill([1]));
  });

  test("recursion as deep as the slots allow", async () => {
    const a: TestModel = await relay("A", () => a, { count: 2, concurrency: 2 });
    const deepest = a.send(3);
    await advance(10);
    const deeper = a.send(4);
    await advance(10);
    expect(outcomes([deepest, deeper])).toEqual([[3], "FAILED_PRECONDITION"]);
  });

  test.each([{}, { maxBatchSize: 1, dynamicBatching: { preserveOrdering: true } }])(
    "A calls A while its other instance is busy, and goes before the queue: %o",
    async (config) => {
      const a: TestModel = await relay("A", () => a, { count: 2 }, config);
      const jobs = [a.send(1), a.send(0), a.send(0)];
      await advance(10);
      expect(outcomes(jobs)).toEqual([[1], [0], [0]]);
    },
  );

  test.each([false, true])("random call trees all end, and only cycles are refused (cycles: %s)", async (hasCycles) => {
    const random = seededRandom();
    const seen = new Set<string>();
    for (let round = 0; round < 30; round++) {
      const models: TestModel[] = [];
      for (let index = 0; index < 4; index++) {
        const run: Behaviour = async (job) => {
          const x = valuesOf(job.request.inputs["X"]);
          const targets = hasCycles ? models : models.slice(index + 1);
          const call = async () => {
            await pause(random(4));
            await targets[random(targets.length)]!.callFrom(job, x[0]! - 1);
          };
          const calls = Array.from({ length: x[0]! > 0 && targets.length > 0 ? random(3) : 0 }, call);
          await Promise.allSettled(calls);
          await Promise.all(calls);
          await reply(job, { Y: rows(...x) });
        };
        const config = { name: `m${index}`, maxBatchSize: 2, dynamicBatching: random(2) ? {} : undefined };
        models.push(await TestModel.start(config, { run, count: 1 + random(2), concurrency: 1 + random(2) }));
      }
      const jobs = Array.from({ length: 8 }, () => models[random(4)]!.send(3));
      await advance(2000);
      for (const job of jobs) seen.add(String(job.outcome));
    }
    expect([...seen].sort()).toEqual(hasCycles ? ["3", "FAILED_PRECONDITION"] : ["3"]);
  });
});
