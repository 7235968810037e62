import { setImmediate as nextTurn } from "node:timers/promises";
import { type ModelConfigInit, tensor } from "@x/protocol";
import { createModelConfig } from "@x/protocol/config";
import { defineModel } from "@x/stub";
import { describe, expect, test, vi } from "vitest";
import { pixelsToTensor } from "../src/index.js";
import { collect, echo, failureOf, failWith, fakeClient, hang, times } from "./support/fakes.js";
import { doubler, EVENTUALLY, startPair, WIRES } from "./support/servers.js";

/** A handle on a model that echoes its inputs. */
async function echoModel(config: ModelConfigInit) {
  const { client, transport } = fakeClient();
  transport.answer = () => createModelConfig(config);
  const model = await client.model("m");
  transport.answer = echo;
  transport.seen.length = 0;
  const sent = (name = "X"): number[][] => transport.seen.map(({ request }) => request.inputs[name]!.shape);
  return { client, transport, model, sent };
}

function oneInput(
  dims: number[],
  maxBatchSize = 16,
  dataType: "TYPE_FP32" | "TYPE_STRING" = "TYPE_FP32",
): ModelConfigInit {
  return { maxBatchSize, input: [{ name: "X", dataType, dims }], output: [{ name: "X", dataType, dims }] };
}

describe("coercion", () => {
  test.each([
    [[1], 16, 5, [1, 1]],
    [[1], 16, [1, 2, 3], [3, 1]],
    [[-1], 16, [1, 2, 3], [1, 3]],
    [[2], 16, [Float64Array.of(1, 2), Float64Array.of(3, 4)], [2, 2]],
    [[2, 3], 16, new Float32Array(6), [1, 2, 3]],
    [[2, 3], 16, new Float32Array(12), [2, 2, 3]],
    [[-1, 1], 16, [1, 2, 3], [1, 3, 1]],
    [[-1, 2], 16, tensor(new Float32Array(6), { shape: [3, 2] }), [1, 3, 2]],
    [[1, 2, 2], 0, [1, 2, 3, 4], [1, 2, 2]],
    [[3], 0, [1, 2, 3], [3]],
  ])("dims %j with batch limit %i take %o", async (dims, limit, value, shape) => {
    const { model, sent } = await echoModel(oneInput(dims, limit));
    await model.infer({ X: value });
    expect(sent()).toEqual([shape]);
  });

  test.each([
    [[2, 3], { X: tensor(new Float32Array(6), { shape: [3, 2] }) }, /has shape \[3,2\].*expects \[2,3\]/],
    [[-1, -1], { X: [1, 2, 3, 4] }, /has shape \[4\]/],
    [[1], { X: times(17, Number) }, /\[17,1\].*1 to 16; inferBatch/],
    [[1], { X: tensor(Int32Array.of(1)) }, /is INT32, but model 'm' expects FP32/],
    [[1], { X: ["a"] }, /input 'X'.*index 0/],
    [[1], { x: 1 }, /no input 'x'; did you mean 'X'/],
    [[1], {}, /needs input 'X'/],
  ])("dims %j refuse %o", async (dims, inputs, message) => {
    const { model, sent } = await echoModel(oneInput(dims));
    await expect(model.infer(inputs)).rejects.toThrow(message);
    expect(sent()).toEqual([]);
  });

  test("a bare value stands for every row, but lists must agree", async () => {
    const input = ["X", "K", "O"].map((name) => ({
      name,
      dataType: "TYPE_INT64" as const,
      dims: [1],
      optional: name === "O",
    }));
    const { model } = await echoModel({ maxBatchSize: 4, input });
    expect((await model.infer({ X: [1, 2], K: 7 })).outputs["K"]!.toArray()).toEqual([[7n], [7n]]);
    await expect(model.infer({ X: [1, 2], K: [7] })).rejects.toThrow(/'X' has shape \[2,1\], but 'K' has \[1,1\]/);
  });
});

test("a server without config or classification still gives a handle that classifies", async () => {
  const { client, transport } = fakeClient();
  const tensors = [{ name: "X", datatype: "FP32", shape: [-1, 4] }];
  transport.answer = (seen) => {
    if (seen.operation === "modelConfig") return failWith("answered", "INVALID_ARGUMENT", "Invalid request URL")();
    if (seen.operation === "modelMetadata") return { inputs: tensors, outputs: tensors };
    return seen.operation === "serverMetadata" ? { extensions: [] } : echo(seen);
  };
  const model = await client.model("m");
  expect(await model.classify({ X: [0.25, NaN, 2, 0.25] }, { topK: 3, labels: ["a", "b", "c"] })).toEqual([
    { label: "c", index: 2, score: 2 },
    { label: "a", index: 0, score: 0.25 },
    { label: undefined, index: 3, score: 0.25 },
  ]);
  const two = { X: [0, 1, 0, 0, 0, 0, 0, 1] };
  expect((await model.classifyBatch(two, { topK: 1 })).flat().map(({ index }) => index)).toEqual([1, 3]);
  await expect(model.classify(two)).rejects.toThrow(/use classifyBatch/);
});

test("a server's classes keep the colons in their labels", async () => {
  const { model, transport } = await echoModel(oneInput([2]));
  transport.answer = () => ({ extensions: ["classification"], outputs: { X: tensor([["1.500000:1:a:b", "-inf:0"]]) } });
  expect(await model.classify({ X: [0, 0] })).toEqual([
    { label: "a:b", index: 1, score: 1.5 },
    { label: undefined, index: 0, score: -Infinity },
  ]);
});

describe("inferBatch", () => {
  test("splits by bytes, reports progress, and answers no rows with no request", async () => {
    const { model, sent } = await echoModel(oneInput([-1], 16, "TYPE_STRING"));
    const texts = ["a", "b", "c".repeat(100), "d", "e"];
    const progress: number[] = [];
    const onProgress = ({ completedRows }: { completedRows: number }): void => void progress.push(completedRows);
    const { outputs } = await model.inferBatch({ X: texts }, { maxBatchBytes: 20, onProgress });
    expect(outputs["X"]!.strings()).toEqual(texts);
    expect((await model.inferBatch({ X: [] })).outputs["X"]!.shape[0]).toBe(0);
    expect([sent().map(([rows]) => rows), progress]).toEqual([
      [2, 1, 2],
      [2, 3, 5],
    ]);
  });

  test("bounds its concurrency, keeps the order of late replies, and finishes while the client closes", async () => {
    const { client, model, transport } = await echoModel(oneInput([1], 1));
    let running = 0;
    let most = 0;
    transport.answer = async (seen) => {
      most = Math.max(most, ++running);
      for (let turns = transport.count() % 3; turns >= 0; turns--) await nextTurn();
      running--;
      return echo(seen);
    };
    const X = times(20, (n) => n);
    const [{ outputs }] = await Promise.all([
      model.inferBatch({ X }, { concurrency: 3 }),
      client.close({ timeoutMs: Infinity }),
    ]);
    expect([[...outputs["X"]!.toFloat32()], most]).toEqual([X, 3]);
  });

  test("refuses to regroup what may not be rows", async () => {
    await expect((await echoModel(oneInput([-1], 0))).model.inferBatch({ X: [1, 2] })).rejects.toThrow(/set batchSize/);
    const { model, transport } = await echoModel(oneInput([1]));
    transport.answer = () => ({ outputs: { X: tensor(Float32Array.of(1)) } });
    await expect(model.inferBatch({ X: [1, 2] })).rejects.toThrow(/cannot be matched/);
  });

  test("its streaming form reads only a window ahead, copies a reused buffer, and closes its source", async () => {
    const { model, sent } = await echoModel(oneInput([1], 4));
    let read = 0;
    let closed = false;
    function* source() {
      const reused = new Float32Array(1);
      try {
        while (read < 1e6) yield { X: reused.fill(read++) };
      } finally {
        closed = true;
      }
    }
    let next = 0;
    for await (const { outputs } of model.inferBatchStream(source(), { concurrency: 2 })) {
      expect(outputs["X"]!.toArray()).toEqual([[next]]);
      await nextTurn();
      expect(read - next).toBeLessThan(20);
      if (++next === 100) break;
    }
    await vi.waitFor(() => expect(closed).toBe(true), EVENTUALLY);
    expect(sent()[0]).toEqual([4, 1]);
    await expect(collect(model.inferBatchStream([{ X: 1 }, { X: "a" }]))).rejects.toThrow(/item 1 failed/);
  });
});

test("a batcher keeps unequal shapes apart, and cancels a request only when all of its callers have left", async () => {
  const { model, transport, sent } = await echoModel(oneInput([-1]));
  const batcher = model.batcher({ maxDelayMs: 600_000 });
  const calls = [[1], [2, 3], [4]].map((X) => batcher.infer({ X }));
  batcher.flush();
  const results = (await Promise.all(calls)).map(({ outputs }) => outputs["X"]!.toFloat32());
  expect(results).toEqual([Float32Array.of(1), Float32Array.of(2, 3), Float32Array.of(4)]);
  expect(results[0]!.buffer).not.toBe(results[2]!.buffer);
  expect(sent().map(String)).toEqual(["2,1", "1,2"]);

  transport.answer = hang;
  const controllers = times(2, () => new AbortController());
  const failures = controllers.map(({ signal }) => failureOf(batcher.infer({ X: 1 }, { signal })));
  const closing = batcher.close();
  const reasons = controllers.map((each) => (each.abort(), transport.seen[2]!.call.cancellation.reason?.code));
  expect(reasons).toEqual([undefined, "CANCELLED"]);
  await Promise.all([closing, ...failures]);
});

test("waitUntilReady outlasts a server that is not up, and says why it gave up", async () => {
  const { client, transport } = fakeClient();
  transport.answer = ({ operation }) => {
    if (transport.seen.length === 1) return failWith("not-run")();
    return operation === "modelReady" ? transport.seen.length > 2 : createModelConfig(oneInput([1]));
  };
  const model = await client.model("m", { waitUntilReady: true });
  expect([transport.count("modelReady"), model.maxBatchSize]).toEqual([3, 16]);
  transport.answer = failWith("not-run");
  await expect(model.waitUntilReady({ timeoutMs: 5 })).rejects.toThrow(/^DEADLINE_EXCEEDED.*'m'.*UNAVAILABLE: down/);
});

test("pixels become a tensor in the layout, order and scale that the caller states", () => {
  const rgba = { data: Buffer.of(1, 2, 3, 9, 4, 5, 6, 9), info: { width: 2, height: 1, channels: 4 } };
  const planar = pixelsToTensor(rgba, { layout: "CHW", channelOrder: "BGR", scale: 2, mean: [6, 0, 0], std: 2 });
  expect([planar.shape, [...planar.data]]).toEqual([
    [3, 1, 2],
    [0, 3, 2, 5, 1, 4],
  ]);
  const grey = { data: Uint8ClampedArray.of(7), width: 1, height: 1 };
  const options = { layout: "NHWC", channelOrder: "RGB", scale: 1, datatype: "UINT8" } as const;
  expect(pixelsToTensor(grey, options).toArray()).toEqual([[[[7, 7, 7]]]]);
  expect(() => pixelsToTensor(grey, { ...options, scale: 100 })).toThrow(/does not fit UINT8/);
  expect(() => pixelsToTensor({ ...grey, width: 2 }, options)).toThrow(/must be decoded first/);
  expect(() => pixelsToTensor(grey, { ...options, scale: undefined as never })).toThrow(/scale must be/);
});

describe.each(WIRES)("$name", (wire) => {
  test("one sample gets its batch dimension, a wrong one shows both shapes, and 16 strings are 16 rows", async () => {
    const text = defineModel({
      maxBatchSize: 16,
      inputs: { TEXT: { datatype: "BYTES", dims: [1] } },
      outputs: { SAME: { datatype: "BYTES", dims: [1] } },
      execute: ({ inputs }) => ({ SAME: inputs.TEXT }),
    });
    const { server, client } = await startPair(wire, { wide: doubler(238), text });
    const wide = await client.model("wide");
    await wide.infer({ X: times(238, Number) });
    await expect(wide.infer({ X: times(237, Number) })).rejects.toThrow(/\[237\].*\[238\]/);
    await (await client.model("text")).infer({ TEXT: times(16, String) });
    expect(server.requests.map(({ inputs }) => String(Object.values(inputs)[0]!.shape))).toEqual(["1,238", "16,1"]);
    await expect(client.model("txet")).rejects.toThrow(/^NOT_FOUND/);
  });

  test("500 rows with a limit of 16 take 32 requests and keep their order; a failed chunk names its rows", async () => {
    const { server, client } = await startPair(wire, { double: doubler() });
    const model = await client.model("double");
    const X = times(500, (n) => n);
    expect((await model.inferBatch({ X })).outputs["Y"]!.toArray()).toEqual(X.map((n) => [2 * n]));
    expect(server.requests).toHaveLength(32);
    await expect(model.inferBatch({ X: X.with(40, -1) })).rejects.toThrow(
      /rows 32 to 47 of 500 failed.*negative input/,
    );
  });

  test("a batcher merges calls, and one caller's abort or bad input fails only that caller", async () => {
    const { server, client } = await startPair(wire, { double: doubler() });
    const batcher = (await client.model("double")).batcher();
    const controller = new AbortController();
    const calls = [1, -1, "a", 3, 4, 5].map((X) =>
      batcher.infer({ X }, { signal: X === 4 ? controller.signal : undefined }).then(
        ({ outputs }) => outputs["Y"]!.data[0],
        ({ code }) => code,
      ),
    );
    controller.abort();
    expect(await Promise.all(calls)).toEqual([2, "INTERNAL", "INVALID_ARGUMENT", 6, "CANCELLED", 10]);
    expect(server.requests[0]!.inputs["X"]!.shape).toEqual([4, 1]);
  });

  test("classify uses the server's extension", async () => {
    const { server, client } = await startPair(wire, { double: doubler(3) });
    const classes = await (
      await client.model("double")
    ).classify({ X: [1, 3, 2] }, { topK: 2, labels: ["a", "b", "c"] });
    expect(classes).toEqual([
      { label: "b", index: 1, score: 6 },
      { label: "c", index: 2, score: 4 },
    ]);
    expect(server.requests[0]!.outputs).toEqual({ Y: { classification: 2 } });
  });
});
