import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { defineModel, serve, standIn, tensor } from "@x/stub";
import { expect, onTestFinished, test } from "vitest";

const ENCODER = `platform: "tensorrt_plan" max_batch_size: 4
input { name: "X" data_type: TYPE_FP32 dims: [2] }
output { name: "Y" data_type: TYPE_FP32 dims: [2] label_filename: "labels.txt" }
dynamic_batching { max_queue_delay_microseconds: 7 }
instance_group { kind: KIND_GPU gpus: [3] }
model_warmup { name: "w" inputs { key: "X" value { data_type: TYPE_FP32 dims: [2] input_data_file: "x" } } }`;
const X = tensor([[1, 2]], { datatype: "FP32" });

async function repositoryOf(files: Record<string, string>): Promise<string> {
  const root = await mkdtemp(join(tmpdir(), "xinfer-stand-in-"));
  onTestFinished(() => rm(root, { recursive: true }));
  for (const [name, text] of Object.entries(files)) {
    await mkdir(dirname(join(root, name)), { recursive: true });
    await writeFile(join(root, name), text);
  }
  return root;
}

test("a fake without tensors inherits the config and labels of the model that it replaces, and needs no weights", async () => {
  const repository = await repositoryOf({ "encoder/config.pbtxt": ENCODER, "encoder/labels.txt": "cat\ndog\n" });
  class Fake {
    readonly #scores = [[0.25, 0.75]];
    execute() {
      return { Y: this.#scores };
    }
  }
  await using server = await serve({ repository, models: { encoder: new Fake() } });
  const model = await server.client.model("encoder");
  expect(model.config).toMatchObject({ maxBatchSize: 4, dynamicBatching: { maxQueueDelayMicroseconds: 7 } });
  expect((await model.classify({ X }))[0]).toMatchObject({ label: "dog", score: 0.75 });
  await expect(server.client.infer("encoder", { X: tensor([[1n, 2n]]) })).rejects.toThrow(/INT64/);
});

test("a fake that declares its own tensors keeps them", async () => {
  const repository = await repositoryOf({ "encoder/config.pbtxt": ENCODER });
  const encoder = defineModel({ outputs: { Z: { datatype: "BOOL", dims: [1] } }, execute: () => ({ Z: [true] }) });
  await using server = await serve({ repository, models: { encoder } });
  expect(await server.client.getModelConfig("encoder")).toMatchObject({
    maxBatchSize: 0,
    input: [],
    output: [{ name: "Z" }],
  });
});

test("a stand-in made from a server's model answers with zeros of the real shapes", async () => {
  const repository = fileURLToPath(new URL("../../../../docs/examples/models", import.meta.url));
  await using real = await serve({ repository });
  const [fromServer, fromFolder] = await Promise.all([
    standIn({ client: real.client, model: "digits" }),
    standIn({ repository, model: "digits" }),
  ]);
  await using server = await serve({ models: { fromServer, fromFolder } });
  const digits = await real.client.model("digits");
  const { name, shape } = digits.inputs[0]!;
  const inputs = digits.toTensors({ [name]: new Float32Array(2 * shape.slice(1).reduce((a, b) => a * b)) });
  const [expected] = Object.values((await digits.infer(inputs)).outputs);
  for (const model of ["fromServer", "fromFolder"]) {
    const [output] = Object.values((await server.client.infer(model, inputs)).outputs);
    expect(output?.shape).toEqual(expected?.shape);
    expect(new Set(output?.toFloat32())).toEqual(new Set([0]));
  }
});

test("a stand-in for an ensemble streams when one of the real steps does", async () => {
  const repository = await repositoryOf({
    "llm/config.pbtxt": 'backend: "tensorrtllm" model_transaction_policy { decoupled: true }',
    "ensemble/config.pbtxt": `platform: "ensemble" ensemble_scheduling { step { model_name: "llm" } }
      input { name: "X" data_type: TYPE_FP32 dims: [1, 2] } output { name: "T" data_type: TYPE_STRING dims: [-1] }`,
  });
  await using server = await serve({ models: { m: await standIn({ repository, model: "ensemble" }) } });
  expect((await server.client.getModelConfig("m")).modelTransactionPolicy).toEqual({ decoupled: true });
  expect((await server.client.inferStream("m", { X }).next()).value?.outputs["T"]?.strings()).toEqual([""]);
});

test("a model that is missing, or whose tensors cannot be known, is an error that says what to do", async () => {
  const repository = await repositoryOf({ "llm/config.pbtxt": 'backend: "vllm"', "llm/1/model.json": "{}" });
  await expect(standIn({ repository, model: "lllm" })).rejects.toThrow(/no model 'lllm'.*did you mean 'llm'/);
  await expect(standIn({ repository, model: "llm" })).rejects.toThrow(
    /config.pbtxt does not list them.*List them there/,
  );
  await expect(standIn({ model: "llm" } as never)).rejects.toThrow(
    "{ client, model }, { repository, model } or { config }",
  );
});
