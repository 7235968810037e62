import { setTimeout as sleep } from "node:timers/promises";
import type { InferenceClient } from "@x/client";
import { GrpcClient } from "@x/grpc";
import { HttpClient } from "@x/http";
import { type ModelConfigInit, tensor } from "@x/protocol";
import { deferred } from "@x/protocol/internal";
import { defineModel, serve, type ServeOptions } from "@x/stub";
import { describe, expect, onTestFinished, test } from "vitest";
import { int32, rows, step, valuesOf } from "./harness.js";

const tensors = {
  inputs: { X: { datatype: "INT32", dims: [-1] } },
  outputs: { Y: { datatype: "INT32", dims: [-1] } },
} as const;
const FOR_EVER_MICROSECONDS = 600e6;

const echo = (config: ModelConfigInit, onExecute?: (shape: number[]) => unknown) =>
  defineModel({
    ...tensors,
    maxBatchSize: 8,
    config,
    async execute({ inputs }) {
      await onExecute?.(inputs.X.shape);
      return { Y: inputs.X };
    },
  });

const relay = (target: string, concurrency = 1, before?: () => unknown) =>
  defineModel({
    ...tensors,
    maxBatchSize: 8,
    concurrency,
    async execute({ inputs }, { client }) {
      await before?.();
      return { Y: (await client.infer(target, { X: inputs.X })).outputs["Y"]! };
    },
  });

describe.each(["http", "grpc"])("over %s", (transport) => {
  async function connect(models: ServeOptions["models"]): Promise<InferenceClient> {
    const server = await serve({ models });
    const client = transport === "http" ? new HttpClient(server.httpAddress) : new GrpcClient(server.grpcAddress);
    onTestFinished(async () => {
      await client.close();
      await server.close();
    });
    return client;
  }

  const answer = async (call: ReturnType<InferenceClient["infer"]>) => valuesOf((await call).outputs["Y"]);
  const numbers = (length: number) => Array.from({ length }, (_, index) => index);

  test("a cycle is an error that names it, and the models go on", async () => {
    const client = await connect({ self: relay("self"), a: relay("b"), b: relay("a") });
    for (const [model, cycle] of [
      ["self", "'self' -> 'self'"],
      ["a", "'a' -> 'b' -> 'a'"],
      ["b", "'b' -> 'a' -> 'b'"],
    ] as const) {
      await expect(client.infer(model, { X: rows(1) })).rejects.toMatchObject({
        code: "FAILED_PRECONDITION",
        message: expect.stringContaining(`deadlock in the cycle ${cycle}`),
      });
    }
  });

  test.each([1, 100])("100 calls of A to B at once all finish, with concurrency %i", async (concurrency) => {
    const client = await connect({ a: relay("b", concurrency), b: echo({}, () => sleep(0)) });
    const answers = await Promise.all(numbers(100).map((x) => answer(client.infer("a", { X: rows(x) }))));
    expect(answers.flat()).toEqual(numbers(100));
  });

  test("8 calls of equal shape run as one batch of 8", async () => {
    const shapes: number[][] = [];
    const dynamicBatching = { maxQueueDelayMicroseconds: FOR_EVER_MICROSECONDS };
    const client = await connect({ m: echo({ dynamicBatching }, (shape) => shapes.push(shape)) });
    const answers = await Promise.all(numbers(8).map((x) => answer(client.infer("m", { X: rows(x) }))));
    expect([answers.flat(), shapes]).toEqual([numbers(8), [[8, 1]]]);
    expect((await client.getInferenceStatistics("m")).modelStats).toMatchObject([
      { inferenceCount: 8n, executionCount: 1n },
    ]);
  });

  test("unequal shapes run apart", async () => {
    const shapes: string[] = [];
    const dynamicBatching = { maxQueueDelayMicroseconds: 50_000 };
    const client = await connect({ m: echo({ dynamicBatching }, (shape) => shapes.push(shape.join())) });
    const inputs = [[1], [2, 3], [4, 5, 6]];
    const calls = inputs.map((values) => answer(client.infer("m", { X: tensor([values], { datatype: "INT32" }) })));
    expect([await Promise.all(calls), shapes.sort()]).toEqual([inputs, ["1,1", "1,2", "1,3"]]);
  });

  test("a queued request expires while another is running", async () => {
    const [started, released] = [deferred(), deferred()];
    const defaultQueuePolicy = { defaultTimeoutMicroseconds: FOR_EVER_MICROSECONDS, allowTimeoutOverride: true };
    const client = await connect({
      m: echo({ dynamicBatching: { defaultQueuePolicy } }, () => {
        started.resolve();
        return released.promise;
      }),
    });
    const running = answer(client.infer("m", { X: rows(1) }));
    await started.promise;
    await expect(client.infer("m", { X: rows(2) }, { queueTimeoutMs: 20 })).rejects.toMatchObject({
      code: "UNAVAILABLE",
      message: expect.stringContaining("Request timeout expired after 20 ms"),
    });
    released.resolve();
    expect(await running).toEqual([1]);
  });

  test("a step after the idle limit fails, and says that the sequence may have expired", async () => {
    const client = await connect({
      m: { ...echo({ sequenceBatching: { maxSequenceIdleMicroseconds: 20_000 } }), maxBatchSize: 1 },
    });
    await client.infer("m", { X: rows(1) }, { sequence: { id: "first", start: true } });
    // There is one slot, so this runs only once the first sequence has expired.
    await client.infer("m", { X: rows(1) }, { sequence: { id: "second", start: true, end: true } });
    await expect(client.infer("m", { X: rows(1) }, { sequence: { id: "first" } })).rejects.toMatchObject({
      code: "INVALID_ARGUMENT",
      message: expect.stringContaining("may have expired"),
    });
  });

  test("interleaved sequences keep their own implicit state and state object", async () => {
    const state = [{ inputName: "SUM", outputName: "NEXT", dataType: "TYPE_INT32", dims: [1] }] as const;
    const client = await connect({
      m: defineModel({
        maxBatchSize: 2,
        config: {
          input: [int32("X")],
          output: [int32("Y")],
          instanceGroup: [{ count: 2 }],
          sequenceBatching: { state, maxSequenceIdleMicroseconds: FOR_EVER_MICROSECONDS },
        },
        execute({ inputs, sequence }) {
          const sum = valuesOf(inputs["SUM"])[0]! + valuesOf(inputs["X"])[0]!;
          const steps = (sequence!.state["steps"] = Number(sequence!.state["steps"] ?? 0) + 1);
          return { Y: [[sum, steps]], NEXT: [sum] };
        },
      }),
    });
    const run = async (id: number) => {
      await client.infer("m", { X: rows(id) }, { sequence: { id, start: true } });
      await client.infer("m", { X: rows(id) }, { sequence: { id } });
      return answer(client.infer("m", { X: rows(id) }, { sequence: { id, end: true } }));
    };
    const ids = numbers(10).map((index) => index + 1);
    expect(await Promise.all(ids.map(run))).toEqual(ids.map((id) => [3 * id, 3]));
  });

  test("ragged requests are joined and scattered", async () => {
    const client = await connect({
      m: defineModel({
        maxBatchSize: 2,
        config: {
          input: [{ ...int32("X"), allowRaggedBatch: true }],
          output: [int32("Y")],
          dynamicBatching: { maxQueueDelayMicroseconds: FOR_EVER_MICROSECONDS },
          batchInput: [{ kind: "BATCH_ELEMENT_COUNT", targetName: ["N"], dataType: "TYPE_INT32", sourceInput: ["X"] }],
          batchOutput: [{ targetName: ["Y"], sourceInput: ["X"] }],
        },
        execute({ inputs }) {
          const counts = valuesOf(inputs["N"]).flatMap((count) => Array<number>(count).fill(count));
          return { Y: Int32Array.from(valuesOf(inputs["X"]), (x, index) => x * counts[index]!) };
        },
      }),
    });
    const calls = [
      [1, 2],
      [3, 4, 5],
    ].map((values) => client.infer("m", { X: tensor([values], { datatype: "INT32" }) }));
    expect((await Promise.all(calls)).map(({ outputs }) => outputs["Y"]!.toArray())).toEqual([[[2, 4]], [[9, 12, 15]]]);
  });
});

describe("in memory", () => {
  const streamed = async (models: ServeOptions["models"], x: number) => {
    await using server = await serve({ models });
    const values: number[] = [];
    for await (const { outputs } of server.client.inferStream("m", { X: rows(x) }))
      values.push(...valuesOf(outputs["Y"]));
    return values;
  };

  test("calls made at once share a batch without a queue delay", async () => {
    const shapes: number[][] = [];
    await using server = await serve({ models: { m: echo({ dynamicBatching: {} }, (shape) => shapes.push(shape)) } });
    await Promise.all([1, 2, 3].map((x) => server.client.infer("m", { X: rows(x) })));
    expect(shapes).toEqual([[3, 1]]);
  });

  test("an iterative sequence keeps its state between iterations", async () => {
    const m = defineModel({
      ...tensors,
      maxBatchSize: 2,
      decoupled: true,
      config: { sequenceBatching: { iterativeSequence: true } },
      async execute({ inputs, sequence }, { send, reschedule }) {
        const count = (sequence!.state["count"] = Number(sequence!.state["count"] ?? 0) + 1);
        await send({ Y: [count] });
        if (count < inputs.X.data[0]!) reschedule();
      },
    });
    expect(await streamed({ m }, 3)).toEqual([1, 2, 3]);
  });

  test("an ensemble streams a decoupled step through a batching one", async () => {
    const count = defineModel({
      ...tensors,
      maxBatchSize: 8,
      decoupled: true,
      *execute({ inputs }) {
        for (let n = 0; n < inputs.X.data[0]!; n++) yield { Y: [n] };
      },
    });
    const ensembleScheduling = { step: [step("count", "X", "n"), step("echo", "n", "Y")] };
    const m = { ...tensors, maxBatchSize: 8, config: { platform: "ensemble", ensembleScheduling } };
    const values = await streamed({ m, count, echo: echo({ dynamicBatching: {} }) }, 200);
    expect(values).toEqual(Array.from({ length: 200 }, (_, index) => index));
  });
});
