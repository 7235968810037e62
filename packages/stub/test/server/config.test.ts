import { relative } from "node:path";
import { DEFAULT_LIMITS, type ModelConfigInit } from "@x/protocol";
import { parseModelConfig } from "@x/protocol/config";
import { checkRepository, inspectRepository } from "@x/stub";
import { describe, expect, it } from "vitest";
import type { ModelPlan } from "../../src/repository/model-plan.js";
import { prepareConfig } from "../../src/repository/prepare-config.js";
import { constant, echo, ensembleFiles, start, TENSORS, writeTree } from "./support.js";

const settings = {
  limits: DEFAULT_LIMITS,
  configName: undefined,
  autoComplete: true,
  defaultMaxBatchSize: 4,
  tracksChanges: false,
};
const fp32 = (name: string, ...dims: number[]) => ({ name, dataType: "TYPE_FP32" as const, dims });

function prepare(backend: string, text: string, declared: ModelConfigInit) {
  const config = { ...parseModelConfig(text), name: "m", backend };
  const plan = {
    name: "m",
    directory: "/m",
    config,
    configFile: { path: "config.pbtxt", text },
  } as unknown as ModelPlan;
  return prepareConfig(plan, { version: "1", source: undefined, fingerprint: "" }, { declared }, settings).config;
}

describe("a TypeScript model's config", () => {
  const declared = {
    maxBatchSize: 8,
    input: [fp32("A", -1)],
    output: [fp32("B", 2)],
    dynamicBatching: {},
    modelTransactionPolicy: { decoupled: false },
  };

  it("is completed from its declarations, which the file may narrow", () => {
    expect(prepare("node", 'max_batch_size: 4 input { name: "A" dims: 3 }', declared)).toMatchObject({
      maxBatchSize: 4,
      input: [fp32("A", 3)],
      output: [fp32("B", 2)],
      dynamicBatching: { preferredBatchSize: [4] },
      versionPolicy: { latest: { numVersions: 1 } },
      instanceGroup: [{ name: "m", kind: "KIND_CPU", count: 1 }],
    });
    expect(prepare("node", "", { input: [fp32("SCALAR")] }).input[0]!.dims).toEqual([]);
  });

  it.each([
    ["max_batch_size: 9", "the config has max_batch_size 9, but the model declares maxBatchSize 8"],
    [
      'input { name: "A" data_type: TYPE_INT32 }',
      "input 'A' is TYPE_INT32 in the config, but the model declares TYPE_FP32",
    ],
    ['output { name: "B" dims: 3 }', "output 'B' has dims [3] in the config, but the model declares [2]"],
    ['input { name: "A" optional: true }', "input 'A' is optional in the config, but the model declares it required"],
    ["sequence_batching {}", "the config asks for sequenceBatching, but the model declares dynamicBatching"],
    ["model_transaction_policy { decoupled: true }", "the config has decoupled: true"],
    ['input { name: "C" dims: 1 }', "model input 'C' must specify 'data_type'"],
    ['input { name: "C" data_type: TYPE_FP32 }', "model input 'C' must specify 'dims'"],
    [
      'input { name: "C" data_type: TYPE_FP32 dims: 0 }',
      "model input 'C' has dims [0], but a dimension must be integer >= 1",
    ],
    ['input [{ name: "A" }, { name: "A" }]', "model input 'A' is listed twice"],
    [
      'input { name: "C" data_type: TYPE_FP32 dims: [2, -1] reshape { shape: [-1, 2] } }',
      "model input 'C' has different size for dims and reshape",
    ],
    ['input { name: "A" format: FORMAT_NCHW }', "model input 'A' has FORMAT_NCHW, but NHWC/NCHW require 3 dims"],
    [
      'output { name: "B" label_filename: "../other" }',
      "cannot read the label file '../other' of output 'B': it must lie inside",
    ],
    ["instance_group { count: 100000 }", "an instance count must be from 1 to 1024"],
    ["instance_group { passive: true }", "every instance is passive"],
    ['model_repository_agents { agents { name: "checksum" } }', "this server has no repository agents"],
  ])("is refused, with the line, for %s", (text, phrase) => {
    expect(() => prepare("node", `# A comment\n${text}`, declared)).toThrow(`config.pbtxt:2: ${phrase}`);
  });
});

describe("an ONNX model's config", () => {
  const facts = { rows: { kind: "independent" }, scalars: [], unusable: [] };
  const graph = { input: [fp32("A", -1, 3)], output: [fp32("B", -1)], graph: facts };

  it("batches when the graph can and the file does not say otherwise", () => {
    expect(prepare("onnxruntime", "", graph)).toMatchObject({
      maxBatchSize: 4,
      input: [fp32("A", 3)],
      output: [{ ...fp32("B", 1), reshape: { shape: [] } }],
      dynamicBatching: {},
      instanceGroup: [{ count: 2 }],
    });
    expect(prepare("onnxruntime", "max_batch_size: 16", graph).maxBatchSize).toBe(16);
    expect(prepare("onnxruntime", 'input { name: "A" dims: [-1, 3] }', graph)).toMatchObject({
      maxBatchSize: 0,
      output: [fp32("B", -1)],
    });
    expect(prepare("onnxruntime", "", { ...graph, input: [fp32("A", 1, 3)] })).toMatchObject({
      maxBatchSize: 0,
      input: [fp32("A", 1, 3)],
    });
  });

  it("keeps a sequence's controls from clients", () => {
    const control =
      'sequence_batching { control_input { name: "START" control { kind: CONTROL_SEQUENCE_START fp32_false_true: [0, 1] } } }';
    const config = prepare("onnxruntime", control, { ...graph, input: [...graph.input, fp32("START", -1, 1)] });
    expect([config.input.map(({ name }) => name), config.dynamicBatching]).toEqual([["A"], undefined]);
  });

  it.each([
    ['input { name: "a" }', "input 'a' is not in the graph; did you mean 'A'?", graph],
    ['input { name: "A" data_type: TYPE_FP16 }', "is TYPE_FP16 in the config, but TYPE_FP32 in the graph", graph],
    [
      'input { name: "A" dims: 5 }',
      "has shape [-1,5] in the config (with the batch dimension), but [-1,3] in the graph",
      graph,
    ],
    ['input { name: "A" }', "the graph needs input 'C'", { ...graph, input: [...graph.input, fp32("C", -1)] }],
    ["max_batch_size: 8", "which cannot batch", { ...graph, input: [fp32("A", 1, 3)] }],
  ])("is refused for %s", (text, phrase, declared) => {
    expect(() => prepare("onnxruntime", text, declared)).toThrow(phrase);
  });
});

it("checks a repository without a server, and gives its completed configs", async () => {
  const repository = writeTree({
    "good/1/model.mjs": constant(1, "initialize() { throw new Error('not run'); },"),
    ...ensembleFiles("pipeline", "good"),
    ...ensembleFiles("orphan", "gone"),
    "code/1/model.mjs": "\nthrow new Error('at import');",
    "empty/config.pbtxt": 'backend: "node"',
    "named/config.pbtxt": '\nname: "other"',
    "python/config.pbtxt": `backend: "python"\n${TENSORS}`,
    "python/1/": "",
    "typo/config.pbtxt": "\n\ninputs {}",
  });
  const { models, problems } = await inspectRepository(repository);
  expect(models.map(({ name, config }) => `${name} ${config.output[0]?.name}`)).toEqual([
    "good Y",
    "pipeline Y",
    "python Y",
  ]);
  expect(
    problems.map(({ severity, file, line, message }) => `${severity} ${relative(repository, file)}:${line} ${message}`),
  ).toEqual([
    expect.stringMatching(/^error code.1.model.mjs:2 at import/),
    expect.stringMatching(/^error empty.config.pbtxt:undefined at least one version/),
    expect.stringMatching(/^error named.config.pbtxt:2 .*directory name must equal model name/),
    expect.stringMatching(/^error orphan.config.pbtxt:4 .*depends on 'gone'/),
    expect.stringMatching(/^warning python.config.pbtxt:1 unable to find backend 'python'/),
    expect.stringMatching(/^error typo.config.pbtxt:3 .*did you mean input\?/),
  ]);
  await expect(checkRepository(`${repository}/typo`)).rejects.toThrow("is a model's own folder");
});

it("prefers a named config", async () => {
  const files = ensembleFiles("e", "echo");
  const repository = writeTree({
    ...files,
    "e/configs/small.pbtxt": `${files["e/config.pbtxt"]} metric_tags { key: "size" value: "small" }`,
  });
  const { client } = await start({ repository, models: { echo }, modelConfigName: "small" });
  expect((await client.getModelConfig("e")).metricTags).toEqual({ size: "small" });
});

it("points out a config or a model file that is not where it is read, and a policy that picks nothing", async () => {
  const repository = writeTree({
    "inner/1/model.mjs": constant(1),
    "inner/1/config.pbtxt": "max_batch_size: 8",
    "inner/config.pbtxt.txt": "max_batch_size: 8",
    "renamed/1/net.onnx": "",
    "unpicked/config.pbtxt": "version_policy { latest {} }",
    "unpicked/3/model.onnx": "",
  });
  const problems = await checkRepository(repository);
  expect(problems.map(({ severity, file, message }) => [severity, file.slice(repository.length), message])).toEqual([
    ["warning", "/inner/1/config.pbtxt", expect.stringContaining("not read: a model's config must be")],
    ["warning", "/inner/config.pbtxt.txt", expect.stringContaining("not read: a model's config must be")],
    ["error", "/renamed", expect.stringContaining("to use 'net.onnx', rename it or set default_model_filename")],
    ["error", "/unpicked/config.pbtxt", expect.stringContaining("it picks none of the versions 3")],
  ]);
});
