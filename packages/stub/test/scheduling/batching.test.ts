import { double, type ModelConfigInit, type Span, tensor } from "@x/protocol";
import { describe, expect, test, vi } from "vitest";
import {
  advance,
  int32,
  type ModelOptions,
  outcomes,
  reply,
  rows,
  TestModel,
  useFakeClock,
  valuesOf,
} from "./harness.js";

useFakeClock();

function batcher(dynamicBatching: ModelConfigInit["dynamicBatching"], options?: ModelOptions, more?: ModelConfigInit) {
  return TestModel.start({ maxBatchSize: 8, dynamicBatching, ...more }, options);
}

const wide = (...values: number[]) => tensor(Int32Array.from(values), { shape: [1, values.length] });
const block = (size: number) => rows(...Array.from({ length: size }, () => size));

describe("forming batches", () => {
  test.each([
    { name: "8 at once are one batch", preferred: [], sizes: [1, 1, 1, 1, 1, 1, 1, 1], now: [8], later: [] },
    { name: "a short batch waits", preferred: [], sizes: [1, 2], now: [], later: [3] },
    { name: "one that cannot grow goes", preferred: [], sizes: [5, 4, 1], now: [5], later: [5] },
    { name: "the largest preferred size goes", preferred: [2, 4], sizes: [1, 1, 1, 1, 1], now: [4], later: [1] },
    { name: "a smaller preferred size goes", preferred: [2, 4], sizes: [1, 1, 1], now: [2], later: [1] },
    { name: "passing the preferred size closes a batch", preferred: [4], sizes: [3, 3], now: [3], later: [3] },
    { name: "a request over the preferred size goes alone", preferred: [4], sizes: [6, 1], now: [6], later: [1] },
  ])("$name", async ({ preferred, sizes, now, later }) => {
    const model = await batcher({ preferredBatchSize: preferred, maxQueueDelayMicroseconds: 50_000 });
    const jobs = sizes.map((size) => model.send(block(size)));
    await advance(49);
    expect(model.batchSizes).toEqual(now);
    await advance(1);
    expect(model.batchSizes).toEqual([...now, ...later]);
    expect(outcomes(jobs)).toEqual(sizes.map((size) => valuesOf(block(size))));
    expect(vi.getTimerCount()).toBe(0);
  });

  test.each(["is cancelled", "expires", "is delayed"])(
    "a preferred batch goes once the request ahead of it %s",
    async (how) => {
      const timeoutAction = how === "is delayed" ? "DELAY" : "REJECT";
      const defaultQueuePolicy = {
        defaultTimeoutMicroseconds: 900_000,
        allowTimeoutOverride: true,
        timeoutAction,
      } as const;
      const model = await batcher({
        preferredBatchSize: [4, 8],
        maxQueueDelayMicroseconds: 5_000_000,
        defaultQueuePolicy,
      });
      const first = model.send(block(1), { queueTimeoutMs: how === "is cancelled" ? undefined : 10 });
      const others = [model.send(block(2)), model.send(block(2))];
      await advance(9);
      expect(model.batchSizes).toEqual([]);
      if (how === "is cancelled") first.cancel();
      await advance(2);
      expect([model.batchSizes, outcomes(others)]).toEqual([
        [4],
        [
          [2, 2],
          [2, 2],
        ],
      ]);
    },
  );

  test("with no delay, what arrives in one turn is one batch", async () => {
    const model = await batcher({});
    for (const x of [1, 2, 3]) model.send(x);
    await advance();
    expect(model.instance.seen()).toEqual([[1, 2, 3]]);
  });

  test("the delay runs from the oldest request, and then all that fits goes", async () => {
    const model = await batcher({ preferredBatchSize: [2], maxQueueDelayMicroseconds: 50_000 }, { held: true });
    for (const x of [1, 2, 3]) model.send(x);
    await advance(50);
    for (const x of [4, 5]) model.send(x);
    await model.instance.release(2);
    expect(model.instance.seen()).toEqual([
      [1, 2],
      [3, 4, 5],
    ]);
  });

  test("a delay under a millisecond passes too", async () => {
    vi.useRealTimers();
    const job = (await batcher({ maxQueueDelayMicroseconds: 100 })).send(1);
    await job.ended;
    expect(job.outcome).toEqual([1]);
  });

  test("unequal shapes, optional inputs and parameters run apart, and none is skipped over", async () => {
    const model = await batcher({}, {}, { input: [int32("X"), { ...int32("Z"), optional: true }] });
    model.send(1);
    model.send(wide(2, 2));
    model.send(3);
    model.send(4, { inputs: { X: rows(4), Z: rows(0) } });
    model.send(5, { parameters: { a: 1, b: double(2) } });
    model.send(6, { parameters: { b: double(2), a: 1 } });
    model.send(7, { parameters: { a: "1", b: double(2) } });
    await advance(10);
    expect(model.instance.seen()).toEqual([[1], [2, 2], [3], [4], [5, 6], [7]]);
  });

  test("executeBatch gets separate requests, whatever their parameters", async () => {
    const model = await batcher({}, { takes: "list" });
    const jobs = [model.send(1, { parameters: { a: 1 } }), model.send(rows(2, 3))];
    await advance();
    expect(model.instance.executions.map((list) => list.map((job) => job.batchSize))).toEqual([[1, 2]]);
    expect([outcomes(jobs), model.batchSizes]).toEqual([[[1], [2, 3]], [3]]);
  });

  test("a decoupled execute gets one request, without waiting for the delay", async () => {
    const model = await batcher(
      { maxQueueDelayMicroseconds: 1e6 },
      {},
      { modelTransactionPolicy: { decoupled: true } },
    );
    for (const x of [1, 2]) model.send(x);
    await advance();
    expect(model.instance.seen()).toEqual([[1], [2]]);
  });
});

describe("a joined batch", () => {
  test("gives each caller its own rows and outputs, in memory of its own", async () => {
    const words = tensor(["first", "second", "third"], { shape: [3, 1] });
    const output = [int32("Y"), { name: "W", dataType: "TYPE_STRING", dims: [1] } as const, int32("UNUSED")];
    const model = await batcher({}, { run: (job) => reply(job, { Y: rows(10, 20, 30), W: words }) }, { output });
    const jobs = [model.send(rows(1, 2), { outputs: { Y: {} } }), model.send(3, { outputs: { W: {}, Y: {} } })];
    await advance();
    const [first, second] = jobs.map((job) => job.responses[0]!.outputs);
    expect(model.instance.executions[0]![0]!.outputNames).toEqual(["Y", "W"]);
    expect([Object.keys(first!), outcomes(jobs), second!["W"]!.strings()]).toEqual([
      ["Y"],
      [[10, 20], [30]],
      ["third"],
    ]);
    expect([...new Int32Array((second!["Y"]!.data as Int32Array).buffer)]).toEqual([30]);
    expect(Buffer.from((second!["W"]!.data as Uint8Array[])[0]!.buffer).toString()).not.toMatch(/first|second/);
  });

  test("fails as a whole when an output has the wrong number of rows", async () => {
    const model = await batcher({}, { run: (job) => reply(job, { Y: rows(1, 2, 3) }) });
    const jobs = [model.send(1), model.send(2)];
    await advance();
    expect(outcomes(jobs)).toEqual(["INTERNAL", "INTERNAL"]);
    expect(jobs[0]!.error!.details).toMatch(/output 'Y' of model 'm' has shape \[3,1\], but the batch has 2 rows/);
  });

  test("goes on when one caller's response is refused", async () => {
    const model = await batcher({});
    const jobs = [model.send(1), model.send(2)];
    jobs[0]!.onSend = () => {
      throw new Error("the region is too small");
    };
    await advance();
    expect(outcomes(jobs)).toEqual(["INTERNAL", [2]]);
  });

  test("is cancelled when all are, and has the latest deadline", async () => {
    const model = await batcher({}, { held: true });
    const jobs = [model.send(1, {}, { deadlineMs: 900 }), model.send(2, {}, { deadlineMs: 500 })];
    await advance();
    const { call } = model.instance.executions[0]![0]!;
    jobs[0]!.cancel();
    expect([call.deadlineMs, call.cancellation.reason]).toEqual([900, undefined]);
    jobs[1]!.cancel();
    expect(call.cancellation.reason?.code).toBe("CANCELLED");

    model.send(3, {}, { deadlineMs: 900 });
    model.send(4);
    await model.instance.release();
    expect(model.instance.executions[1]![0]!.call.deadlineMs).toBeUndefined();
  });

  test("passes its timings to every member and every trace", async () => {
    const record = [vi.fn(), vi.fn()];
    const model = await batcher(
      {},
      {
        run(job) {
          Object.assign(job.times, { computeInputEnd: 11, computeOutputStart: 12 });
          job.call.span!.record("compute", 11, 12);
        },
      },
    );
    const jobs = [undefined, ...record].map((one) =>
      model.send(1, {}, { span: one && ({ record: one } as unknown as Span) }),
    );
    await advance();
    for (const { times } of jobs) expect(times).toMatchObject({ computeInputEnd: 11, computeOutputStart: 12 });
    for (const one of record) expect(one).toHaveBeenCalledExactlyOnceWith("compute", 11, 12);
  });
});

describe("ragged batches", () => {
  const input = [{ ...int32("X"), allowRaggedBatch: true }];
  const batchOutput = [{ kind: "BATCH_SCATTER_WITH_INPUT_SHAPE", targetName: ["Y"], sourceInput: ["X"] }] as const;
  const parts = [wide(1, 2, 3), tensor(Int32Array.of(4, 5, 6, 7), { shape: [2, 2] }), wide(8)];

  test.each([
    ["BATCH_ELEMENT_COUNT", [3], [3, 4, 1]],
    ["BATCH_ACCUMULATED_ELEMENT_COUNT", [3], [3, 7, 8]],
    ["BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO", [4], [0, 3, 7, 8]],
    ["BATCH_MAX_ELEMENT_COUNT_AS_SHAPE", [4], [0, 0, 0, 0]],
    ["BATCH_ITEM_SHAPE", [4, 1], [3, 2, 2, 1]],
    ["BATCH_ITEM_SHAPE_FLATTEN", [4], [3, 2, 2, 1]],
  ] as const)("%s describes the flat input, and batch_output undoes it", async (kind, shape, values) => {
    const batchInput = [{ kind, targetName: ["N"], dataType: "TYPE_FP32", sourceInput: ["X"] }] as const;
    const model = await batcher({}, { takes: "tensors" }, { input, batchInput, batchOutput });
    const jobs = parts.map((part) => model.send(part));
    await advance();
    const { X, N } = model.instance.executions[0]![0]!.request.inputs;
    expect([X!.shape, N!.datatype, N!.shape, valuesOf(N)]).toEqual([[8], "FP32", shape, values]);
    expect(jobs.map((job) => job.responses[0]!.outputs["Y"])).toEqual(parts);
  });

  test("a lone request has the same form, and an output of the wrong size is an error", async () => {
    const model = await batcher(undefined, { run: (job) => reply(job, { Y: rows(1) }) }, { input, batchOutput });
    const job = model.send(parts[0]!);
    await advance();
    expect(model.instance.executions[0]![0]!.request.inputs["X"]!.shape).toEqual([3]);
    expect(job.error!.details).toMatch(/output 'Y' of model 'm'.*needs 3 elements/);
  });

  test.each([
    ["list", 1],
    ["request", 3],
  ] as const)("with nothing to describe them, an instance that takes a %s gets whole shapes", async (takes, count) => {
    const model = await batcher({}, { takes }, { input });
    const jobs = parts.map((part) => model.send(part));
    await advance(10);
    expect(model.instance.executions).toHaveLength(count);
    expect(jobs.map((job) => job.responses[0]!.outputs["Y"])).toEqual(parts);
  });
});
