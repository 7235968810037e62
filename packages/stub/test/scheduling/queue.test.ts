import type { ModelConfigInit } from "@x/protocol";
import { describe, expect, test, vi } from "vitest";
import { advance, FakeInstance, outcomes, reply, rows, TestModel, useFakeClock } from "./harness.js";

useFakeClock();

type Batching = NonNullable<ModelConfigInit["dynamicBatching"]>;

/** A model that runs one request at a time, and is busy with request 0. */
async function busy(dynamicBatching: Batching): Promise<TestModel> {
  const model = await TestModel.start({ maxBatchSize: 1, dynamicBatching }, { held: true });
  model.send(0);
  return model;
}

describe("the plain scheduler", () => {
  test("runs each request alone, in arrival order, with no timer", async () => {
    const model = await TestModel.start({ maxBatchSize: 8 }, { held: true });
    const jobs = [1, 2, 3].map((x) => model.send(x, { priority: 4 - x, queueTimeoutMs: 1 }));
    expect(vi.getTimerCount()).toBe(0);
    expect(await model.isIdle()).toBe(false);
    await model.instance.release(3);
    expect(model.instance.seen()).toEqual([[1], [2], [3]]);
    expect(outcomes(jobs)).toEqual([[1], [2], [3]]);
    expect(await model.isIdle()).toBe(true);
  });

  test("spreads work over instances and keeps to their concurrency", async () => {
    const model = await TestModel.start({}, { held: true, count: 2, concurrency: 2 });
    for (const x of [1, 2, 3, 4, 5]) model.send(x);
    expect(model.instances.map((instance) => instance.seen().flat())).toEqual([
      [1, 3],
      [2, 4],
    ]);
    await model.instances[1]!.release();
    expect(model.instances[1]!.seen().flat()).toEqual([2, 4, 5]);
  });

  test("stamps the times, and counts only executions that succeed", async () => {
    const model = await TestModel.start({}, { held: true });
    const [first, second] = [model.send(1), model.send(2, { inputs: {} })];
    await advance(30);
    await model.instance.release(2);
    expect(first.times.computeEnd - first.times.computeStart).toBeCloseTo(30);
    expect(second.times.computeStart - first.times.computeStart).toBeCloseTo(30);
    expect([second.outcome, model.batchSizes]).toEqual(["INTERNAL", [1]]);
  });

  test("a cancelled request leaves the queue at once and frees its place", async () => {
    const model = await TestModel.start({}, { held: true, limits: { maxQueuedRequests: 2 } });
    const jobs = [1, 2, 3, 4].map((x) => model.send(x));
    expect(jobs[3]!.error!.message).toMatch(/^UNAVAILABLE: Exceeds maximum queue size.*limits.maxQueuedRequests/);
    jobs[1]!.cancel();
    expect(jobs[1]!.outcome).toBe("CANCELLED");
    model.send(5);
    await model.instance.release(3);
    expect(model.instance.seen()).toEqual([[1], [3], [5]]);
  });

  test("bounds the queue by bytes, but takes one request of any size", async () => {
    const model = await TestModel.start({}, { held: true, limits: { maxQueuedBytes: 8 } });
    const jobs = [rows(0), rows(1, 2, 3), rows(4)].map((x) => model.send(x));
    expect(jobs[2]!.error!.message).toContain("limits.maxQueuedBytes");
    await model.instance.release();
    expect(outcomes([model.send(5), model.send(6), model.send(7)])).toEqual(["pending", "pending", "UNAVAILABLE"]);
  });

  test("a job that its instance leaves unanswered fails", async () => {
    const model = await TestModel.start({});
    vi.spyOn(model.instance, "execute").mockResolvedValueOnce();
    const jobs = [model.send(1), model.send(2)];
    await advance();
    expect(outcomes(jobs)).toEqual(["INTERNAL", [2]]);
  });

  test("closing fails what is queued, lets what runs finish, and leaves no timer", async () => {
    const model = await busy({ defaultQueuePolicy: { defaultTimeoutMicroseconds: 1e6 } });
    const queued = model.send(1);
    model.scheduler.close();
    expect([queued.outcome, model.send(2).outcome, vi.getTimerCount()]).toEqual(["UNAVAILABLE", "UNAVAILABLE", 0]);
    await model.instance.release();
    expect([model.batchSizes, await model.isIdle()]).toEqual([[1], true]);
  });
});

describe("instances that come and go", () => {
  test("work waits for a restart", async () => {
    const model = await TestModel.start({});
    model.instance.setAvailable(false);
    const job = model.send(1);
    await advance(14_000);
    expect(job.outcome).toBe("pending");
    model.instance.setAvailable(true);
    await advance();
    expect([job.outcome, vi.getTimerCount()]).toEqual([[1], 0]);
  });

  test("work fails once the restart has taken too long, until the instance is back", async () => {
    const model = await TestModel.start({});
    model.instance.setAvailable(false);
    const job = model.send(1);
    await advance(15_000);
    expect(job.error!.message).toMatch(/^UNAVAILABLE: model 'm' has had no running instance for 15000 ms/);
    expect(model.send(2).outcome).toBe("UNAVAILABLE");
    model.instance.setAvailable(true);
    const later = model.send(3);
    await advance();
    expect(later.outcome).toEqual([3]);
  });

  test("work keeps waiting for a busy instance while another stays dead", async () => {
    const model = await TestModel.start({}, { count: 2, held: true });
    model.instances[1]!.setAvailable(false);
    const jobs = [model.send(1), model.send(2)];
    await advance(60_000);
    await model.instance.release(2);
    expect(outcomes(jobs)).toEqual([[1], [2]]);
  });

  test("a replaced instance finishes its execution, and the queue moves to the new one", async () => {
    const model = await TestModel.start({}, { held: true });
    const jobs = [model.send(1), model.send(2)];
    const replaced = vi.fn();
    void model.scheduler.setInstances([new FakeInstance()]).then(replaced);
    await advance();
    expect([outcomes(jobs), replaced.mock.calls.length]).toEqual([["pending", [2]], 0]);
    await model.instance.release();
    expect([outcomes(jobs), replaced.mock.calls.length]).toEqual([[[1], [2]], 1]);
  });
});

describe("priorities and queue policies", () => {
  test("higher priorities go first, and one out of range means the default", async () => {
    const model = await busy({ priorityLevels: 3, defaultPriorityLevel: 2 });
    [3, 0, 2n ** 64n - 1n, 1n, 2, 1].forEach((priority, index) => model.send(index + 1, { priority }));
    await model.instance.release(7);
    expect(model.instance.seen().flat()).toEqual([0, 4, 6, 2, 3, 5, 1]);
  });

  test("each level has its own size limit", async () => {
    const model = await busy({
      priorityLevels: 2,
      defaultPriorityLevel: 2,
      defaultQueuePolicy: { maxQueueSize: 1 },
      priorityQueuePolicy: { 1: { maxQueueSize: 2 } },
    });
    const jobs = [2, 2, 1, 1, 1].map((priority) => model.send(1, { priority }));
    expect(outcomes(jobs)).toEqual(["pending", "UNAVAILABLE", "pending", "pending", "UNAVAILABLE"]);
    expect(jobs[1]!.error!.details).toMatch(/^Exceeds maximum queue size/);
  });

  test("a burst is not refused while an instance is free", async () => {
    const dynamicBatching = { defaultQueuePolicy: { maxQueueSize: 2 } };
    const model = await TestModel.start({ maxBatchSize: 8, dynamicBatching }, { held: true });
    const jobs = [1, 2, 3, 4, 5].map((x) => model.send(x));
    await model.instance.release(2);
    expect(outcomes(jobs)).toEqual([[1], [2], [3], [4], "UNAVAILABLE"]);
  });

  test("a queued request expires on time while another runs, and a running one never does", async () => {
    const model = await busy({ defaultQueuePolicy: { defaultTimeoutMicroseconds: 100_000 } });
    const queued = model.send(1);
    await advance(99);
    const next = model.send(2);
    expect(queued.outcome).toBe("pending");
    await advance(1);
    expect(queued.error!.message).toMatch(/^UNAVAILABLE: Request timeout expired/);
    await model.instance.release();
    await advance(500);
    await model.instance.release();
    expect(next.outcome).toEqual([2]);
  });

  test.each([
    { allowTimeoutOverride: true, defaultTimeoutMicroseconds: 100_000, queueTimeoutMs: 20, expiresMs: 20 },
    { allowTimeoutOverride: true, defaultTimeoutMicroseconds: 100_000, queueTimeoutMs: 500, expiresMs: 100 },
    { allowTimeoutOverride: false, defaultTimeoutMicroseconds: 100_000, queueTimeoutMs: 20, expiresMs: 100 },
    { allowTimeoutOverride: false, defaultTimeoutMicroseconds: 3e12, queueTimeoutMs: 20, expiresMs: 3e9 },
  ])(
    "a request's own timeout can only shorten an allowed one: %o",
    async ({ queueTimeoutMs, expiresMs, ...policy }) => {
      const job = (await busy({ defaultQueuePolicy: policy })).send(1, { queueTimeoutMs });
      await advance(expiresMs - 1);
      expect(job.outcome).toBe("pending");
      await advance(2);
      expect(job.outcome).toBe("UNAVAILABLE");
    },
  );

  test("a request that expired while the event loop was blocked does not run", async () => {
    const model = await busy({ defaultQueuePolicy: { defaultTimeoutMicroseconds: 100_000 } });
    const queued = model.send(1);
    const now = vi.spyOn(performance, "now").mockReturnValue(performance.now() + 100);
    await model.instance.release();
    now.mockRestore();
    expect([queued.outcome, model.instance.seen()]).toEqual(["UNAVAILABLE", [[0]]]);
  });

  test("DELAY moves an expired request behind the others of its level only", async () => {
    const defaultQueuePolicy = { timeoutAction: "DELAY", defaultTimeoutMicroseconds: 100_000 } as const;
    const model = await busy({ priorityLevels: 2, defaultPriorityLevel: 1, defaultQueuePolicy });
    model.send(1);
    await advance(100);
    model.send(2, { priority: 2 });
    model.send(3);
    await model.instance.release(4);
    expect(model.instance.seen().flat()).toEqual([0, 3, 1, 2]);
  });
});

describe("preserve_ordering", () => {
  const ordered = { maxBatchSize: 1, dynamicBatching: { preserveOrdering: true } };

  test("holds a later answer without holding its instance", async () => {
    const model = await TestModel.start(ordered, { held: true, count: 2 });
    const order: number[] = [];
    const jobs = [1, 2, 3].map((x) => model.send(x));
    jobs.forEach((job, index) => void job.ended.then(() => order.push(index)));
    await model.instances[1]!.release(2);
    expect([model.batchSizes, jobs[1]!.responses]).toEqual([[1, 1], []]);
    await model.instance.release();
    expect([order, outcomes(jobs)]).toEqual([
      [0, 1, 2],
      [[1], [2], [3]],
    ]);
  });

  test("a held answer that turns out wrong fails alone", async () => {
    const model = await TestModel.start(ordered, { held: true, count: 2 });
    const jobs = [1, 2, 3].map((x) => model.send(x));
    jobs[1]!.onSend = () => {
      throw new Error("wrong shape");
    };
    await model.instances[1]!.release(2);
    await model.instance.release();
    expect(outcomes(jobs)).toEqual([[1], "INTERNAL", [3]]);
  });

  test("a later stream waits for its turn instead of piling up", async () => {
    let yielded = 0;
    const model = await TestModel.start(
      { ...ordered, modelTransactionPolicy: { decoupled: true } },
      {
        held: true,
        count: 2,
        async run(job) {
          for (let index = 0; index < 3; index++, yielded++) await reply(job, { Y: rows(index) });
        },
      },
    );
    const jobs = [model.send(1), model.send(2)];
    await model.instances[1]!.release();
    expect(yielded).toBe(0);
    await model.instance.release();
    expect(outcomes(jobs)).toEqual([
      [0, 1, 2],
      [0, 1, 2],
    ]);
  });
});
