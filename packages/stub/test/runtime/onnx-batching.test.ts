import { createRequire } from "node:module";
import { join } from "node:path";
import { serve, tensor } from "@x/stub";
import fc from "fast-check";
import { expect, test } from "vitest";
import { readGraph } from "../../../runtime/src/backends/onnx/graph.js";
import { judgeRows } from "../../../runtime/src/backends/onnx/rows.js";
import { Journal, NO_SOCKETS, writeRepository } from "./harness.js";
import { ELEMENT_TYPES, integers, type Node, onnxGraph, value } from "./onnx-graph.js";

const floats = (rows: number[][]) => tensor(rows, { datatype: "FP32" });
const ramp = (dims: number[], step: number) => ({
  dims,
  data: Float32Array.from({ length: dims.reduce((a, b) => a * b, 1) }, (_, index) => Math.sin((index + 1) * step)),
});
const detector = (firstAxis: string) =>
  onnxGraph({
    inputs: [value("X", ["batch", 3])],
    outputs: [value("Y", [firstAxis, 2], ELEMENT_TYPES.INT64)],
    nodes: [
      { operator: "NonZero", inputs: ["X"], output: "places" },
      { operator: "Transpose", inputs: ["places"], output: "Y" },
    ],
  });
const softmax = (axis: number) =>
  onnxGraph({
    inputs: [value("X", ["batch", 2])],
    outputs: [value("Y", ["batch", 2])],
    nodes: [{ operator: "Softmax", inputs: ["X"], output: "Y", attributes: { axis } }],
  });

test("callers of a detector get their own finds, whatever its axes are called", async () => {
  const logger = new Journal();
  const names = { found: "found", unnamed: "", mislabelled: "batch" };
  const files = Object.entries(names).map(([model, axis]) => [`${model}/1/model.onnx`, detector(axis)]);
  await using server = await serve({ ...NO_SOCKETS, logger, repository: writeRepository(Object.fromEntries(files)) });
  for (const model of Object.keys(names)) {
    const rows = Array.from({ length: 24 }, (_, index) => [0, 0, 0].with(index % 3, 1));
    const replies = await Promise.all(rows.map((row) => server.client.infer(model, { X: floats([row]) })));
    expect(replies.map(({ outputs }) => outputs["Y"]!.toArray())).toEqual(
      rows.map((row) => [[0n, BigInt(row.indexOf(1))]]),
    );
    expect((await server.client.getModelConfig(model)).dynamicBatching).toBeUndefined();
  }
  expect(await logger.take("it does not batch")).toMatch(/NonZero operator decides how many rows/);
});

test("requests are joined only if the operators keep rows apart, or the config asks for it", async () => {
  const logger = new Journal();
  const repository = writeRepository({
    "apart/1/model.onnx": softmax(1),
    "mixing/1/model.onnx": softmax(0),
    "asked/1/model.onnx": softmax(0),
    "asked/config.pbtxt": "dynamic_batching {}",
  });
  await using server = await serve({ ...NO_SOCKETS, logger, repository });
  const batching = async (model: string) => {
    const { maxBatchSize, dynamicBatching } = await server.client.getModelConfig(model);
    return [maxBatchSize, dynamicBatching !== undefined];
  };
  expect(await Promise.all(["apart", "mixing", "asked"].map(batching))).toEqual([
    [4, true],
    [4, false],
    [4, true],
  ]);
  const replies = await Promise.all(
    Array.from({ length: 16 }, (_, x) => server.client.infer("mixing", { X: floats([[x, 1]]) })),
  );
  expect(replies.map(({ outputs }) => outputs["Y"]!.toArray())).toEqual(new Array(16).fill([[1, 1]]));
  expect(await logger.take("requests are joined")).toMatch(/apart/);
  expect(await logger.take("each request runs alone")).toMatch(
    /mixing.*'Softmax' operator may mix rows.*dynamic_batching \{\}/,
  );
});

test("a batching ensemble still loads over a detector with no config", async () => {
  const repository = writeRepository({
    "detector/1/model.onnx": detector("found"),
    "whole/1/.keep": "",
    "whole/config.pbtxt": `platform: "ensemble" max_batch_size: 4
      input { name: "IN" data_type: TYPE_FP32 dims: 3 } output { name: "OUT" data_type: TYPE_INT64 dims: 2 }
      ensemble_scheduling { step { model_name: "detector" model_version: -1
        input_map { key: "X" value: "IN" } output_map { key: "Y" value: "OUT" } } }`,
  });
  await using server = await serve({ ...NO_SOCKETS, repository });
  const { outputs } = await server.client.infer("whole", { IN: floats([[0, 0, 1]]) });
  expect(outputs["OUT"]!.toArray()).toEqual([[0n, 2n]]);
});

test("every random graph that is judged independent gives the same rows joined as alone", async () => {
  const ort = createRequire(import.meta.url)("onnxruntime-node");
  const axis = fc.integer({ min: -3, max: 2 });
  const step = (
    operator: string,
    operands: string[] = [],
    attributes = fc.constant({}) as fc.Arbitrary<Node["attributes"]>,
  ) => attributes.map((chosen) => ({ operator, operands, attributes: chosen }));
  const withAxes = (operator: string, before: string[] = []) =>
    axis.chain((one) => step(operator, [...before, `axis${one}`]));
  const steps = fc.oneof(
    step("Relu"),
    ...["Add", "MatMul"].flatMap((operator) =>
      ["X", "vector", "matrix", "cube", "tall"].map((other) => step(operator, [other])),
    ),
    ...["Softmax", "Flatten", "LpNormalization"].map((operator) => step(operator, [], fc.record({ axis }))),
    step("Concat", ["X"], fc.record({ axis })),
    step("Gather", ["swap"], fc.record({ axis })),
    step("Gemm", ["matrix"], fc.record({ transA: fc.nat(1) })),
    step("ReduceMax", [], fc.record({ axes: axis.map((one) => [one]), keepdims: fc.nat(1) })),
    step("Transpose", [], fc.record({ perm: fc.shuffledSubarray([0, 1, 2], { minLength: 3 }) })),
    ...["Unsqueeze", "Squeeze", "ReduceSum", "CumSum"].map((operator) => withAxes(operator)),
    withAxes("Slice", ["axis1", "axis2"]),
    ...["pairs", "kept"].map((shape) => step("Reshape", [shape])),
  );
  const constants = {
    ...Object.fromEntries([-3, -2, -1, 0, 1, 2].map((one) => [`axis${one}`, integers(one)])),
    vector: ramp([2], 1),
    matrix: ramp([2, 2], 2),
    cube: ramp([2, 2, 2], 3),
    tall: ramp([1, 1, 2, 2], 4),
    swap: integers(1, 0),
    pairs: integers(-1, 2),
    kept: integers(0, -1),
  };
  const { data } = ramp([2, 2, 2], 5);
  const verdicts = { independent: 0, other: 0 };
  for (const chain of fc.sample(fc.array(steps, { minLength: 1, maxLength: 3 }), { seed: 7, numRuns: 400 })) {
    const name = (index: number) => (index === 0 ? "X" : index === chain.length ? "Y" : `v${index}`);
    const nodes = chain.map(({ operands, ...rest }, index) => ({
      ...rest,
      inputs: [name(index), ...operands],
      output: name(index + 1),
    }));
    const inputs = [value("X", ["batch", 2, 2])];
    const file = join(writeRepository({ g: onnxGraph({ inputs, outputs: [value("Y")], nodes, constants }) }), "g");
    const described = { isTensor: true, shape: ["batch", 2, 2] };
    const { kind } = judgeRows(readGraph(file), [{ name: "X", ...described }], [{ name: "Y", isTensor: true }]);
    // Many random graphs are not valid, and so could never be served.
    const session =
      kind === "independent" &&
      (await ort.InferenceSession.create(file, { logSeverityLevel: 4, intraOpNumThreads: 1 }).catch(() => false));
    const run = async (rows: Float32Array) =>
      (await session.run({ X: new ort.Tensor(rows, [rows.length / 4, 2, 2]) })).Y;
    const alone = session && (await Promise.all([run(data.slice(0, 4)), run(data.slice(4))]).catch(() => false));
    verdicts[alone ? "independent" : "other"]++;
    if (!alone) continue;
    const joined = await run(data);
    expect(joined.dims, JSON.stringify(nodes)).toEqual([2, ...alone[0].dims.slice(1)]);
    expect([...joined.data], JSON.stringify(nodes)).toEqual(
      [...alone[0].data, ...alone[1].data].map((one) => expect.closeTo(one, 4)),
    );
    await session.release();
  }
  expect(Math.min(verdicts.independent, verdicts.other)).toBeGreaterThan(80);
});
