import { cp, symlink } from "node:fs/promises";
import { join } from "node:path";
import { GrpcClient } from "@x/grpc";
import { tensor } from "@x/protocol";
import { expect, test } from "vitest";
import { prepareRepository } from "../../../../docs/examples/semantic-search/download.js";
import { fromRoot } from "../../../paths.js";
import { pythonEnvironment } from "../../../python/environment.js";
import { startNodeTriton } from "../../peers/node-backend.js";
import { Repository } from "../repository.js";

const NETWORK = `
  max_batch_size: 32
  input [
    { name: "input_ids" data_type: TYPE_INT64 dims: -1 },
    { name: "attention_mask" data_type: TYPE_INT64 dims: -1 },
    { name: "token_type_ids" data_type: TYPE_INT64 dims: -1 }
  ]
  output { name: "last_hidden_state" data_type: TYPE_FP32 dims: [-1, 384] }`;

const texts = ["Hello, world!", "", "東京は日本の首都です 😀", "A text far longer than the model reads. ".repeat(60)];

test("the search example's TypeScript steps run unchanged in Triton, around a Python network", async () => {
  const [example, python] = await Promise.all([prepareRepository(), pythonEnvironment("onnx")]);
  const files = ["minilm/1/model.onnx", "tokenizer/1/tokenizer.json"].map((file) => join(example, file));
  const script = fromRoot("tools/interop/python/embed.py");
  const expected = JSON.parse(await python.run([script, ...files, "256", JSON.stringify(texts)])) as number[][];

  await using repository = await Repository.create();
  await cp(example, repository.path, { recursive: true });
  for (const step of ["tokenizer", "pooling"]) await repository.write(step, { "config.pbtxt": 'backend: "node"' });
  const dependency = "node_modules/@huggingface/tokenizers";
  await cp(fromRoot(dependency), join(repository.path, "tokenizer/1", dependency), { recursive: true });
  await repository.add("minilm", "minilm.py", NETWORK);
  // Only this package, because Triton's Python backend needs its own, older numpy.
  await symlink(join(python.sitePackages, "onnxruntime"), join(repository.path, "minilm/1/onnxruntime"));

  await using triton = await startNodeTriton({ repository: repository.path });
  await using client = new GrpcClient(triton.grpcAddress);
  const calls = texts.map((text) => client.infer("embed", { TEXT: tensor([text], { shape: [1, 1] }) }));
  for (const [index, { outputs }] of (await Promise.all(calls)).entries()) {
    expect(outputs["VECTOR"]?.shape).toEqual([1, 384]);
    const errors = outputs["VECTOR"]!.toFloat32().map((value, i) => Math.abs(value - expected[index]![i]!));
    expect(Math.max(...errors), `text ${index}`).toBeLessThan(1e-4);
  }
});
