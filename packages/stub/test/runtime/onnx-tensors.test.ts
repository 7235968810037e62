import { serve, tensor } from "@x/stub";
import { expect, test } from "vitest";
import { failure, Journal, NO_SOCKETS, writeRepository } from "./harness.js";
import { ELEMENT_TYPES, type Graph, onnxGraph, value } from "./onnx-graph.js";

const floats = (values: number[] | number[][]) => tensor(values, { datatype: "FP32" });
const relu: Graph = {
  inputs: [value("X", [2])],
  outputs: [value("Y", [2])],
  nodes: [{ operator: "Relu", inputs: ["X"], output: "Y" }],
};

async function serveGraph(graph: Graph, config?: string) {
  const logger = new Journal();
  const files = { "m/1/model.onnx": onnxGraph(graph), ...(config !== undefined && { "m/config.pbtxt": config }) };
  const server = await serve({ ...NO_SOCKETS, logger, repository: writeRepository(files) });
  return { client: server.client, logger, [Symbol.asyncDispose]: () => server.close() };
}

test.each([
  ["no config", undefined],
  [
    "a config as Triton writes it",
    `input [{ name: "X" data_type: TYPE_FP32 dims: [2, 2] }, { name: "ROW" data_type: TYPE_INT64 dims: 1 }]
     output [{ name: "PICKED" data_type: TYPE_FP32 dims: 2 }, { name: "SUM" data_type: TYPE_FP32 dims: 1 }]`,
  ],
])("a scalar has rank 0 in the graph and shape [1] outside, with %s", async (_, config) => {
  const graph = {
    inputs: [value("X", [2, 2]), value("ROW", [], ELEMENT_TYPES.INT64)],
    outputs: [value("PICKED", [2]), value("SUM", [])],
    nodes: [
      { operator: "Gather", inputs: ["X", "ROW"], output: "PICKED" },
      { operator: "ReduceSum", inputs: ["PICKED"], output: "SUM", attributes: { keepdims: 0 } },
    ],
  };
  await using served = await serveGraph(graph, config);
  const { outputs } = await served.client.infer("m", {
    X: floats([
      [1, 2],
      [3, 4],
    ]),
    ROW: tensor(BigInt64Array.of(1n)),
  });
  expect([outputs["PICKED"]!.toArray(), outputs["SUM"]!.toArray()]).toEqual([[3, 4], [7]]);
});

test("an output of unknown rank works with dims, and asks for them otherwise", async () => {
  const graph = {
    inputs: [value("X", [4]), value("SHAPE", ["rank"], ELEMENT_TYPES.INT64)],
    outputs: [value("Y")],
    nodes: [{ operator: "Reshape", inputs: ["X", "SHAPE"], output: "Y" }],
  };
  const inputs = { X: floats([1, 2, 3, 4]), SHAPE: tensor(BigInt64Array.of(2n, 2n)) };
  await using withDims = await serveGraph(graph, 'output { name: "Y" dims: [-1, -1] }');
  expect((await withDims.client.infer("m", inputs)).outputs["Y"]!.toArray()).toEqual([
    [1, 2],
    [3, 4],
  ]);
  await using without = await serveGraph(graph);
  expect((await failure(without.client.infer("m", inputs))).message).toMatch(/does not give its rank; write its dims/);
});

test("an input with a default uses it, and a config that lists it is told why it cannot", async () => {
  const graph = {
    inputs: [value("X", [2]), value("BIAS", [2])],
    outputs: [value("Y", [2])],
    nodes: [{ operator: "Add", inputs: ["X", "BIAS"], output: "Y" }],
    constants: { BIAS: { dims: [2], data: Float32Array.of(10, 20) } },
  };
  await using served = await serveGraph(graph);
  expect((await served.client.infer("m", { X: floats([1, 2]) })).outputs["Y"]!.toArray()).toEqual([11, 22]);
  const listed = serveGraph(graph, 'input [{ name: "X" }, { name: "BIAS" optional: true }]');
  expect((await failure(listed)).message).toMatch(/input 'BIAS' has a default value in the graph/);
});

test("an Optional input is served as its tensor", async () => {
  const inputs = [{ ...value("X", [2]), wrap: "optional" as const }];
  const nodes = [{ operator: "OptionalGetElement", inputs: ["X"], output: "Y" }];
  await using served = await serveGraph({ ...relu, inputs, nodes }, 'input { name: "X" optional: true }');
  expect((await served.client.infer("m", { X: floats([1, 2]) })).outputs["Y"]!.toArray()).toEqual([1, 2]);
  expect((await failure(served.client.infer("m", {}))).message).toMatch(/needs input 'X'.*even an optional one/);
});

test("a ZipMap output is left out with the way to get it, and the other outputs serve", async () => {
  const graph = {
    inputs: [value("X", [1, 2])],
    outputs: [value("Y", [1, 2]), { ...value("BY_CLASS"), wrap: "maps" as const }],
    nodes: [
      ...relu.nodes,
      { operator: "ZipMap", inputs: ["X"], output: "BY_CLASS", attributes: { classlabels_int64s: [0, 1] } },
    ],
  };
  await using served = await serveGraph(graph);
  expect(Object.keys((await served.client.infer("m", { X: floats([[1, -1]]) })).outputs)).toEqual(["Y"]);
  expect(await served.logger.take("left out")).toMatch(/'BY_CLASS'.*"zipmap": False/);
  expect((await failure(serveGraph(graph, 'output { name: "BY_CLASS" }'))).message).toMatch(
    /sequence of maps from a ZipMap/,
  );
});

test("parameters take booleans, and a misspelt or wrong one is named", async () => {
  const parameter = (key: string, text: string) => `parameters { key: "${key}" value { string_value: "${text}" } }`;
  await using served = await serveGraph(
    relu,
    parameter("enable_mem_arena", "False") + parameter("intra_op_threads_count", "1"),
  );
  expect((await served.client.infer("m", { X: floats([1, -1]) })).outputs["Y"]!.toArray()).toEqual([1, 0]);
  expect(await served.logger.take("intra_op_threads_count")).toMatch(/did you mean 'intra_op_thread_count'/);
  expect((await failure(serveGraph(relu, parameter("enable_mem_pattern", "maybe")))).message).toMatch(
    /must be true or false, but is 'maybe'/,
  );
});

test("a Git LFS pointer in place of the graph says how to get the file", async () => {
  const pointer = `version https://git-lfs.github.com/spec/v1\noid sha256:${"0".repeat(64)}\nsize 1234\n`;
  const repository = writeRepository({ "m/1/model.onnx": pointer });
  expect((await failure(serve({ ...NO_SOCKETS, repository }))).message).toMatch(
    /model\.onnx.*Git LFS pointer.*git lfs pull/,
  );
});

test("KIND_GPU with no GPU warns and serves on the CPU", async () => {
  await using served = await serveGraph(relu, "instance_group { kind: KIND_GPU gpus: 63 }");
  expect(await served.logger.take("runs on the CPU")).toMatch(/cuda provider did not start on GPU 63/);
  expect((await served.client.infer("m", { X: floats([1, -1]) })).outputs["Y"]!.toArray()).toEqual([1, 0]);
});
