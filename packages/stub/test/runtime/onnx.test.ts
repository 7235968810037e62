import { execFileSync } from "node:child_process";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { mapValues } from "@x/protocol/internal";
import { type Datatype, serve, tensor } from "@x/stub";
import { buildSync } from "esbuild";
import { expect, test } from "vitest";
import { failure, NO_SOCKETS, writeRepository } from "./harness.js";
import { ELEMENT_TYPES, onnxModel, value } from "./onnx-graph.js";

const add = (dims: (number | string)[], others = dims) =>
  onnxModel([{ operator: "Add", inputs: [value("A", dims), value("B", others)], output: value("SUM", dims) }]);
const floats = (values: number[] | number[][]) => tensor(values, { datatype: "FP32" });

test("every datatype of the runtime passes unchanged", async () => {
  const nodes = Object.entries(ELEMENT_TYPES).map(([name, type]) => ({
    operator: "Identity",
    inputs: [value(name, [3], type)],
    output: value(`${name}_OUT`, [3], type),
  }));
  await using server = await serve({
    ...NO_SOCKETS,
    repository: writeRepository({ "m/1/model.onnx": onnxModel(nodes) }),
  });
  const special = {
    BYTES: ["héllo", "", "日本"],
    BOOL: [true, false, true],
    INT64: [-(2n ** 63n), 0n, 2n ** 53n + 1n],
    FP16: [0.1, -2, 65504],
  };
  const inputs = mapValues(ELEMENT_TYPES, (_, name) =>
    tensor(special[name as "BOOL"] ?? [1, 0, 127], { datatype: name as Datatype }),
  );
  const { outputs } = await server.client.infer("m", inputs);
  for (const [name, input] of Object.entries(inputs)) {
    expect([outputs[`${name}_OUT`]!.datatype, outputs[`${name}_OUT`]!.toArray()]).toEqual([name, input.toArray()]);
  }
  expect(Object.keys((await server.client.infer("m", inputs, { outputs: ["BOOL_OUT"] })).outputs)).toEqual([
    "BOOL_OUT",
  ]);
  for (const bad of ["a\0b", Uint8Array.of(0xff)]) {
    const error = await failure(server.client.infer("m", { ...inputs, BYTES: tensor(["", bad, ""]) }));
    expect(error.message).toMatch(/^INVALID_ARGUMENT: input 'BYTES' must hold UTF-8.*index 1/);
  }
});

test("the graph declares the tensors, and runs batches, scalars and large inputs", async () => {
  const repository = writeRepository({
    "batched/1/model.onnx": add(["batch", 2]),
    "scalar/1/model.onnx": add([]),
    "free/1/model.onnx/model.onnx": add(["a"], ["b"]),
    "free/config.pbtxt": `input [{ name: "A" data_type: TYPE_FP32 dims: -1 }, { name: "B" data_type: TYPE_FP32 dims: -1 }]
      parameters { key: "intra_op_thread_count" value { string_value: "1" } } instance_group { count: 1 }`,
  });
  await using server = await serve({ ...NO_SOCKETS, repository });
  const sum = async (model: string, A: number[] | number[][], B = A) =>
    (await server.client.infer(model, { A: floats(A), B: floats(B) })).outputs["SUM"]!.toArray();
  expect((await server.client.getModelMetadata("batched")).outputs).toEqual([
    { name: "SUM", datatype: "FP32", shape: [-1, 2] },
  ]);
  const rows = Array.from({ length: 20 }, (_, x) => [[x, -x - 1]]);
  expect(await Promise.all(rows.map((row) => sum("batched", row)))).toEqual(
    rows.map(([row]) => [row!.map((x) => 2 * x)]),
  );
  expect(await sum("scalar", [2])).toEqual([4]);
  expect(new Set((await sum("free", new Array<number>(100_000).fill(3))) as number[])).toEqual(new Set([6]));
  expect((await failure(sum("free", [1, 2], [1, 2, 3]))).message).toMatch(
    /^INTERNAL: onnx runtime error in model 'free'/,
  );
  expect(await sum("free", [])).toEqual([]);
});

test("a file that is no graph fails with its name", async () => {
  const repository = writeRepository({ "m/1/model.onnx": "not a graph" });
  expect((await failure(serve({ ...NO_SOCKETS, repository }))).message).toMatch(/model\.onnx.*Protobuf parsing failed/);
});

test("without the runtime, the error says what to install, and telemetry is off either way", () => {
  const folder = writeRepository({ "node_modules/@x/.keep": "" });
  const fromPackages = (path: string) => fileURLToPath(new URL(`../../../${path}`, import.meta.url));
  symlinkSync(fromPackages("protocol"), join(folder, "node_modules/@x/protocol"));
  buildSync({
    entryPoints: [fromPackages("runtime/src/backends/onnx/runtime.ts")],
    outfile: join(folder, "runtime.mjs"),
  });
  const script = `import { loadOnnxRuntime } from "./runtime.mjs";
    try { loadOnnxRuntime(process.cwd() + "/model.onnx"); } catch (error) { console.log(error.message, process.env.ORT_DISABLE_TELEMETRY); }`;
  const output = execFileSync(process.execPath, ["--input-type=module", "-e", script], {
    cwd: folder,
    env: {},
    encoding: "utf8",
  });
  expect(output).toMatch(/run: ONNXRUNTIME_NODE_INSTALL=skip npm install onnxruntime-node 1\n$/);
});
