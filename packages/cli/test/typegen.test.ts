import { spawnSync } from "node:child_process";
import { readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, it } from "vitest";
import { start, TENSORS, writeTree } from "../../stub/test/server/support.js";
import { findDrift } from "../src/typegen/drift.js";
import { readTypes } from "../src/typegen/read.js";
import type { TypeSignature } from "../src/typegen/signatures.js";
import { writeTypes } from "../src/typegen/write.js";
import { AWKWARD, expectRefusal, identity, stdoutOf, xinfer } from "./support.js";

const MODULES = fileURLToPath(new URL("../../../node_modules", import.meta.url));

const embedder = {
  maxBatchSize: 8,
  inputs: { IDS: { datatype: "INT32", dims: [-1] }, MASK: { datatype: "BOOL", dims: [-1], optional: true } },
  outputs: { VECTOR: { datatype: "FP32", dims: [4] } },
};
const X = { datatype: "FP32", shape: [1] } as const;
const oddTensors = Object.fromEntries([AWKWARD, "__proto__", "new", "0"].map((name) => [name, X]));
const oddSignatures: TypeSignature[] = [AWKWARD, "__proto__", "a-b", "a_b", "3d", "日本", "model", "Models"].map(
  (name) => ({
    name,
    inputs: oddTensors,
    outputs: {},
  }),
);

/** Compiles a program that uses `types`, with a statement on each line, and gives the statements that do not compile. */
function rejected(types: string, statements: string[]): string[] {
  const head = `import { HttpClient, tensor } from "@x/http"; import type { Models } from "./models.js"; declare const client: HttpClient;`;
  const compilerOptions = {
    strict: true,
    noEmit: true,
    skipLibCheck: true,
    module: "nodenext",
    target: "es2022",
    lib: ["esnext"],
    types: ["node"],
  };
  const folder = writeTree({
    "package.json": '{"type":"module"}',
    "tsconfig.json": JSON.stringify({ compilerOptions }),
    "models.ts": types,
    "use.ts": [head, ...statements].join("\n"),
  });
  symlinkSync(MODULES, join(folder, "node_modules"));
  const { stdout } = spawnSync(join(MODULES, ".bin", "tsc"), ["--pretty", "false"], { cwd: folder, encoding: "utf8" });
  const errors = stdout.split("\n").filter((line) => /^\S/.test(line));
  return [...new Set(errors.map((error) => statements[Number(/^use\.ts\((\d+),/.exec(error)?.[1]) - 2] ?? error))];
}

it("makes a wrong name or datatype a compile error", async () => {
  const server = await start({ models: { embedder: { ...embedder, execute: () => ({}) } } });
  const right = [
    `const model = await client.model<Models["embedder"]>("embedder");`,
    `await model.infer({ IDS: [1, 2] });`,
    `await model.inferBatch({ IDS: tensor(Int32Array.of(1)), MASK: [[true]] });`,
    `const vector: Float32Array = (await model.infer({ IDS: Int32Array.of(1) })).outputs.VECTOR.data;`,
  ];
  const wrong = [
    `await model.infer({ IDZ: [1] });`,
    `await model.infer({ IDS: [1], MASC: [true] });`,
    `await model.infer({ MASK: [true] });`,
    `await model.infer({ IDS: ["a"] });`,
    `await model.infer({ IDS: Float32Array.of(1) });`,
    `await model.infer({ IDS: tensor([1], { datatype: "INT64" }) });`,
    `await model.infer({ IDS: [1] }, { outputs: ["VECTORS"] });`,
    `(await model.infer({ IDS: [1] })).outputs.LOGITS;`,
    `const ids: Int32Array = (await model.infer({ IDS: [1] })).outputs.VECTOR.data;`,
    `await client.model<Models["embedder"]>("other");`,
  ];
  expect(rejected(await stdoutOf(["typegen", "-u", server.httpAddress]), [...right, ...wrong])).toEqual(wrong);
});

it("keeps any name as text, in types that compile and read back", () => {
  const types = writeTypes(oddSignatures);
  const inputs = Object.keys(oddTensors)
    .map((name) => `[${JSON.stringify(name)}]: 1`)
    .join(", ");
  const uses = oddSignatures
    .map(({ name }) => JSON.stringify(name))
    .map((name) =>
      `await (await client.model<Models[${name}]>(${name})).infer({ ${inputs} });`.replaceAll("\u2028", "\\u2028"),
    );
  const wrong = `await (await client.model<Models["a-b"]>("a-b")).infer({ new: 1 });`;
  expect(rejected(types, [...uses, wrong])).toEqual([wrong]);
  expect(readTypes(types, "the file")).toEqual(oddSignatures);
});

it("writes the same types from a repository as from its server", async () => {
  const repository = writeTree({
    "embedder/1/model.mjs": `export default { ...${JSON.stringify(embedder)}, execute() {} };`,
  });
  const server = await start({ repository });
  const types = await stdoutOf(["typegen", "--repository", repository]);
  expect(types).toContain('MASK: { datatype: "BOOL"; shape: [-1, -1]; optional: true };');
  expect(await stdoutOf(["typegen", "embedder", "-u", `grpc://${server.grpcAddress}`])).toBe(types);
  await expectRefusal(["typegen", "embeder", "-r", repository], "did you mean 'embedder'?");
});

it.each(["python", "node"])(
  "goes by the first entry of an output that a config of the %s backend lists twice",
  async (backend) => {
    const config = `backend: "${backend}"\n${TENSORS}output { name: "Y" data_type: TYPE_FP32 dims: 2 }`;
    const repository = writeTree({ "m/config.pbtxt": config, "m/1/model.mjs": "export default { execute() {} };" });
    const types = await stdoutOf(["typegen", "--repository", repository]);
    expect(types.match(/Y: .*/g)).toEqual(['Y: { datatype: "INT32"; shape: [-1] };']);
  },
);

it("--check fails when the deployed model has drifted, says how, and writes nothing", async () => {
  const cwd = writeTree({});
  const before = await start({ models: { m: identity("FP32", [4]) } });
  const after = await start({ models: { m: identity("FP16", [4]) } });
  await stdoutOf(["typegen", "-u", before.httpAddress, "-o", "src/models.ts"], { cwd });
  const written = readFileSync(join(cwd, "src/models.ts"), "utf8");
  expect(await stdoutOf(["typegen", "-u", before.httpAddress, "--check", "src/models.ts"], { cwd })).toContain(
    "up to date",
  );
  expect(
    await xinfer(["typegen", "-u", after.httpAddress, "--out", "src/models.ts", "--check"], { cwd }),
  ).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("model 'm': input 'X' was FP32 [4] and is now FP16 [4]\n"),
  });
  expect(readFileSync(join(cwd, "src/models.ts"), "utf8")).toBe(written);
});

it("finds every kind of drift, and none in a formatter's changes", () => {
  const was: TypeSignature[] = [
    { name: "m", inputs: { A: X, B: X, C: X }, outputs: { Y: X } },
    { name: "old", inputs: { "a.b": X }, outputs: {} },
  ];
  const reformatted = writeTypes(was).replaceAll('"', "'").replaceAll(";", "").replaceAll("{ ", "{\n\t");
  expect(findDrift(readTypes(reformatted, "the file"), was.toReversed())).toEqual([]);
  const inputs = { A: { ...X, optional: true }, B: { ...X, shape: [2] }, D: X } as const;
  const now: TypeSignature[] = [
    { name: "m", decoupled: true, inputs, outputs: {} },
    { name: "new", inputs, outputs: {} },
  ];
  expect(findDrift(was, now).map(({ model, change }) => `${model} ${change}`)).toEqual([
    "m input 'A' was FP32 [1] and is now optional FP32 [1]",
    "m input 'B' was FP32 [1] and is now FP32 [2]",
    "m input 'C' is gone",
    "m input 'D' is new, FP32 [1]",
    "m output 'Y' is gone",
    "m is now decoupled",
    "old is gone",
    "new is new",
  ]);
});

it("neither overwrites nor accepts a file that it did not write", async () => {
  const cwd = writeTree({ "app.ts": "export const precious = 1;\n" });
  await expectRefusal(["typegen", "-r", ".", "-o", "app.ts"], "was not written by xinfer typegen", { cwd });
  await expectRefusal(["typegen", "-r", ".", "--check", "app.ts"], "is not in the form that xinfer typegen writes", {
    cwd,
  });
});

it("types a model from its config when the weights are elsewhere, and goes on past one that it cannot type", async () => {
  const tensors = 'input { name: "X" data_type: TYPE_FP32 dims: 2 } output { name: "Y" data_type: TYPE_FP32 dims: 2 }';
  const cwd = writeTree({
    "models/bare/config.pbtxt": `platform: "onnxruntime_onnx" max_batch_size: 8 ${tensors}`,
    "models/pointer/config.pbtxt": tensors,
    "models/pointer/1/model.onnx": "version https://git-lfs.github.com/spec/v1\n",
    "models/broken/1/model.mjs": "export default {",
    "models.ts": writeTypes([{ name: "broken", inputs: { OLD: X }, outputs: {} }]),
  });
  const all = await xinfer(["typegen", "-r", "models", "-o", "models.ts"], { cwd });
  expect(all).toMatchObject({ code: 0, stderr: expect.stringContaining("warning: model 'broken' cannot load") });
  const written = readTypes(readFileSync(join(cwd, "models.ts"), "utf8"), "the file");
  expect(written.map(({ name, inputs }) => [name, inputs])).toEqual([
    ["bare", { X: { datatype: "FP32", shape: [-1, 2] } }],
    ["broken", { OLD: X }],
    ["pointer", { X: { datatype: "FP32", shape: [2] } }],
  ]);
  const named = await xinfer(["typegen", "bare", "broken", "-r", "models"], { cwd });
  expect(named).toMatchObject({ code: 1, stdout: expect.stringContaining('name: "bare"') });
});
