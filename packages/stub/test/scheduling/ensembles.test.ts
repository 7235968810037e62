import { InferenceError, type ModelConfigInit, tensor } from "@x/protocol";
import { deferred } from "@x/protocol/internal";
import { describe, expect, test } from "vitest";
import {
  advance,
  type Behaviour,
  int32,
  type ModelOptions,
  outcomes,
  reply,
  rows,
  step,
  TestModel,
  useFakeClock,
  valuesOf,
} from "./harness.js";

useFakeClock();

type Steps = NonNullable<NonNullable<ModelConfigInit["ensembleScheduling"]>["step"]>;

const decoupled = { modelTransactionPolicy: { decoupled: true } };
const first = (job: Parameters<Behaviour>[0], name = "X") => valuesOf(job.request.inputs[name])[0]!;

/** Multiplies in place, as a model may. */
const times = (name: string, factor: number, options?: ModelOptions) =>
  TestModel.start(
    { name },
    {
      run(job) {
        (job.request.inputs["X"]!.data as Int32Array)[0]! *= factor;
        return reply(job, { Y: job.request.inputs["X"]! });
      },
      ...options,
    },
  );
const adder = () =>
  TestModel.start(
    { name: "add", input: [int32("X"), int32("Z")] },
    { run: (job) => reply(job, { Y: rows(first(job) + first(job, "Z")) }) },
  );
const add = (x: string, z: string, to: string) => ({ ...step("add", x, to), inputMap: { X: x, Z: z } });
/** Sends 1 up to X. */
const counter = (onSent?: () => void) =>
  TestModel.start(
    { name: "count", ...decoupled },
    {
      concurrency: 8,
      async run(job) {
        for (let count = 1; count <= first(job); count++, onSent?.()) {
          job.call.cancellation.throwIfCancelled();
          await reply(job, { Y: rows(count) });
        }
      },
    },
  );

function ensemble(models: TestModel[], steps: Steps, more?: ModelConfigInit) {
  return TestModel.start({ name: "e", ensembleScheduling: { step: steps }, ...more }, { steps: models });
}

describe("an ensemble", () => {
  test("overlaps independent steps, each with a tensor of its own, in whatever order they are listed", async () => {
    const models = [await times("double", 2, { held: true }), await times("triple", 3, { held: true }), await adder()];
    const model = await ensemble(models, [add("a", "b", "Y"), step("double", "X", "a"), step("triple", "X", "b")]);
    const job = model.send(10);
    await advance();
    expect(models.map((one) => [one.instance.executions.length, one.pins])).toEqual([
      [1, 1],
      [1, 1],
      [0, 1],
    ]);
    for (const one of models) await one.instance.release();
    expect([job.outcome, models.map((one) => one.pins), model.batchSizes]).toEqual([[50], [0, 0, 0], [1]]);
  });

  test("skips steps that feed only unrequested outputs", async () => {
    const steps = [step("double", "X", "Y"), step("missing", "Y", "W")];
    const model = await ensemble([await times("double", 2)], steps, { output: [int32("Y"), int32("W")] });
    const jobs = [model.send(4, { outputs: { Y: {} } }), model.send(4)];
    await advance();
    expect(outcomes(jobs)).toEqual([[8], "NOT_FOUND"]);
  });

  test("forwards the request's settings, and a step may override the sequence", async () => {
    const parameters = { sequence_id: 9, sequence_end: true, note: "kept" };
    const head = await TestModel.start(
      { name: "head" },
      { run: (job) => job.send({ outputs: { Y: rows(1) }, parameters }) },
    );
    const tail = await times("tail", 1);
    const model = await ensemble(
      [head, tail],
      [step("head", "X", "a"), step("tail", "a", "b"), step("tail", "b", "Y")],
    );
    const settings = { id: "r", priority: 2, queueTimeoutMs: 5, parameters: { p: 1 } };
    const sequence = { id: 1, start: true, end: false };
    model.send(1, { ...settings, sequence }, { deadlineMs: 77 });
    await advance();
    expect(head.instance.executions[0]![0]).toMatchObject({
      request: { ...settings, sequence },
      call: { deadlineMs: 77 },
    });
    expect(tail.instance.executions.map(([job]) => job!.request.sequence)).toEqual(
      Array(2).fill({ id: 9, start: false, end: true }),
    );
  });

  test("adds and removes a batch dimension of one", async () => {
    const plain = await TestModel.start({ name: "plain", input: [int32("X", [2])], output: [int32("Y", [2])] });
    const model = await ensemble([plain], [step("plain", "X", "Y")], { maxBatchSize: 1 });
    const job = model.send(tensor(Int32Array.of(1, 2), { shape: [1, 2] }));
    await advance();
    expect(plain.instance.executions[0]![0]!.request.inputs["X"]!.shape).toEqual([2]);
    expect(job.responses[0]!.outputs["Y"]!.shape).toEqual([1, 2]);
  });

  test("leaves out an optional input that the request left out", async () => {
    const input = [int32("X"), { ...int32("Z"), optional: true }];
    const model = await ensemble([await TestModel.start({ name: "add", input })], [add("X", "Z", "Y")], { input });
    const job = model.send(3);
    await advance();
    expect(job.outcome).toEqual([3]);
  });

  test("a step's error keeps its code, and stops the other steps", async () => {
    const fail = () => Promise.reject(new InferenceError("OUT_OF_RANGE", "too big"));
    const models = [await times("slow", 1, { held: true }), await times("bad", 1, { run: fail }), await adder()];
    const job = (await ensemble(models, [step("slow", "X", "a"), step("bad", "X", "b"), add("a", "b", "Y")])).send(1);
    await advance();
    expect(job.error!.message).toBe("OUT_OF_RANGE: in ensemble 'e', too big");
    expect(models[0]!.instance.executions[0]![0]!.call.cancellation.reason).toBeDefined();
    expect([models[2]!.instance.executions, models.map((one) => one.pins)]).toEqual([[], [0, 0, 0]]);
  });

  test("fails when a step leaves out what the next one needs", async () => {
    const silent = await times("silent", 1, { run: (job) => reply(job, {}) });
    const job = (await ensemble([silent], [step("silent", "X", "a"), step("silent", "a", "Y")])).send(1);
    await advance();
    expect(job.error!.message).toBe(
      "INTERNAL: in ensemble 'e', output 'Y' of model 'silent' is missing from its response, and model 'silent' needs it as input 'X'",
    );
  });

  test("max_inflight_requests caps a step across requests, and a cancelled one gives up its turn", async () => {
    const slow = await times("slow", 1, { held: true, concurrency: 8 });
    const model = await ensemble([slow], [], {
      ensembleScheduling: { step: [step("slow", "X", "Y")], maxInflightRequests: 2 },
    });
    const jobs = [1, 2, 3, 4].map((x) => model.send(x));
    await advance();
    jobs[2]!.cancel();
    expect(slow.instance.seen()).toEqual([[1], [2]]);
    await slow.instance.release(3);
    expect([outcomes(jobs), await model.isIdle()]).toEqual([[[1], [2], "CANCELLED", [4]], true]);
  });
});

describe("a decoupled step", () => {
  test("drives the later steps with each response, beside tensors from before it", async () => {
    const models = [await counter(), await times("tenfold", 10), await adder()];
    const model = await ensemble(
      models,
      [step("count", "X", "n"), step("tenfold", "X", "base"), add("n", "base", "Y")],
      decoupled,
    );
    const jobs = [model.send(3), model.send(0)];
    await advance();
    expect(outcomes(jobs)).toEqual([[31, 32, 33], []]);
  });

  test("keeps its order although the later steps overlap", async () => {
    const run: Behaviour = async (job) => {
      await new Promise((resolve) => setTimeout(resolve, 40 - 10 * first(job)));
      await reply(job, { Y: rows(first(job)) });
    };
    const models = [await counter(), await times("slow", 1, { run, concurrency: 8 })];
    const job = (await ensemble(models, [step("count", "X", "n"), step("slow", "n", "Y")], decoupled)).send(3);
    await advance(30);
    expect(job.outcome).toEqual([1, 2, 3]);
  });

  test("may follow another", async () => {
    const job = (await ensemble([await counter()], [step("count", "X", "n"), step("count", "n", "Y")], decoupled)).send(
      3,
    );
    await advance();
    expect(job.outcome).toEqual([1, 1, 2, 1, 2, 3]);
  });

  test("is held back by a stalled reader, and stopped by a cancel", async () => {
    let sent = 0;
    const models = [await counter(() => sent++), await times("same", 1)];
    const model = await ensemble(models, [step("count", "X", "n"), step("same", "n", "Y")], decoupled);
    const job = model.send(10_000);
    job.onSend = () => deferred().promise;
    await advance();
    expect(job.responses).toHaveLength(1);
    expect(sent).toBeLessThan(20);
    job.cancel();
    await advance();
    expect([job.outcome, await models[0]!.isIdle(), await model.isIdle()]).toEqual(["CANCELLED", true, true]);
  });

  test("that fails midway still delivers what it sent before", async () => {
    const run: Behaviour = async (job) => {
      for (const value of [1, 2]) await reply(job, { Y: rows(value) });
      throw new Error("broken");
    };
    const models = [
      await TestModel.start({ name: "count", ...decoupled }, { run }),
      await times("slow", 2, { held: true }),
    ];
    const job = (await ensemble(models, [step("count", "X", "n"), step("slow", "n", "Y")], decoupled)).send(1);
    await models[1]!.instance.release(2);
    expect([job.responses.map(({ outputs }) => valuesOf(outputs["Y"])), job.outcome]).toEqual([[[2], [4]], "INTERNAL"]);
  });
});
