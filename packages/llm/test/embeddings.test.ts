import { embeddingModel, type EmbeddingModelOptions, recognizeEmbedding } from "@x/llm";
import { embeddingStandIn, languageStandIn } from "@x/llm/testing";
import { deferred } from "@x/protocol/internal";
import { defineModel, InferenceError, tensor } from "@x/stub";
import { describe, expect, test } from "vitest";
import { clientOf } from "./support.js";
import { tinyTokenizer } from "./tiny-tokenizer.js";

const tokenizer = tinyTokenizer({ closes: true, config: { model_max_length: 6 } });
const plain = (vectors: Float32Array[]) => vectors.map((vector) => [...vector]);

/** An encoder in which a token's vector is its id and 1. It keeps the rows of each request. */
function encoder({ length = -1, hasMask = true, output = "last_hidden_state" } = {}) {
  const ids = { datatype: "INT64", dims: [length] } as const;
  const batches: { ids: number[]; mask: number[]; shape: readonly number[] }[] = [];
  const model = defineModel({
    maxBatchSize: 2,
    inputs: { input_ids: ids, ...(hasMask && { attention_mask: ids }) },
    outputs: { [output]: { datatype: "FP32", dims: [length, 2] } },
    execute({ inputs: { input_ids: given, attention_mask: mask } }) {
      const values = Array.from(given.data, Number);
      batches.push({ ids: values, mask: Array.from(mask?.data ?? [], Number), shape: given.shape });
      return { [output]: tensor(Float32Array.from(values.flatMap((id) => [id, 1])), { shape: [...given.shape, 2] }) };
    },
  });
  return { model, batches };
}

async function open(model: object, options: EmbeddingModelOptions = {}) {
  return embeddingModel(await clientOf(model), "m", options);
}

describe("an encoder that takes input_ids", () => {
  test("gets texts of like length together, padded and masked, and the vectors keep the texts' order", async () => {
    const { model, batches } = encoder();
    const embedder = await open(model, { tokenizer, normalize: false, concurrency: 1 });
    const { embeddings, usage } = await embedder.embed(["b", "a b c d", "", "d d d"]);
    expect(batches).toEqual([
      { shape: [2, 6], ids: [2, 10, 11, 12, 13, 3, 2, 13, 13, 13, 3, 1], mask: [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0] },
      { shape: [2, 3], ids: [2, 11, 3, 2, 3, 1], mask: [1, 1, 1, 1, 1, 0] },
    ]);
    expect(embeddings.map(([first]) => first)).toEqual([16 / 3, 8.5, 2.5, 8.8].map(Math.fround));
    expect(usage).toEqual({ inputTokens: 16 });
  });

  test.each([
    ["mean", 5],
    ["max", 10],
    ["cls", 2],
    ["last", 3],
  ] as const)("pools by %s without the padding", async (pooling, expected) => {
    const embedder = await open(encoder({ length: 5 }).model, { tokenizer, pooling, normalize: false });
    expect(plain((await embedder.embed(["a"])).embeddings)).toEqual([[expected, 1]]);
  });

  test("gives vectors of length 1 by default", async () => {
    const [vector] = (await (await open(encoder().model, { tokenizer })).embed(["a"])).embeddings;
    expect([...vector!]).toEqual([5 / Math.sqrt(26), 1 / Math.sqrt(26)].map(Math.fround));
  });

  test("is never sent padding that it has no mask for", async () => {
    const { model, batches } = encoder({ hasMask: false });
    await (await open(model, { tokenizer, concurrency: 1 })).embed(["a", "a b", "c"]);
    expect(batches.map(({ shape }) => shape)).toEqual([
      [1, 4],
      [2, 3],
    ]);
  });

  test("follows the pooling, the limit and the tidying in a sentence-transformers folder", async () => {
    const more = {
      "1_Pooling/config.json": { pooling_mode_max_tokens: true, pooling_mode_mean_tokens: false },
      "sentence_bert_config.json": { max_seq_length: 3, do_lower_case: true },
    };
    const embedder = await open(encoder().model, {
      tokenizer: tinyTokenizer({ closes: true, more }),
      normalize: false,
    });
    expect(plain((await embedder.embed(["B D"], { truncate: true })).embeddings)).toEqual([[11, 1]]);
  });

  test("refuses a text that is too long before anything is sent, and cuts it when asked", async () => {
    const { model, batches } = encoder();
    const embedder = await open(model, { tokenizer });
    await expect(embedder.embed(["a", "a b c d one"])).rejects.toThrow(
      /texts\[1\] has 7 tokens, but model 'm' reads at most 6; .*truncate/,
    );
    await expect(embedder.embed(["a ".repeat(5e6)])).rejects.toThrow("has more than 6 tokens");
    expect(batches).toEqual([]);
    await embedder.embed(["a b c d one ".repeat(1e6)], { truncate: true });
    expect(batches[0]?.ids).toEqual([2, 10, 11, 12, 13, 3]);
  });

  test.each<[EmbeddingModelOptions, RegExp]>([
    [{}, /takes input_ids, so it needs a tokenizer/],
    [{ tokenizer, batchSize: 3 }, /batchSize is 3, but model 'm' takes at most 2/],
    [{ tokenizer, maxTokens: 2 }, /no room for text/],
    [{ tokenizer, output: "last_hiden_state" }, /did you mean 'last_hidden_state'/],
    [{ tokenizer, pooling: "average" as "mean" }, /pooling must be one of "mean"/],
    [{ tokenizer: tinyTokenizer({ more: { "modules.json": [{ type: "models.Dense" }] } }) }, /step 'models.Dense'/],
    [
      { tokenizer: tinyTokenizer({ more: { "1_Pooling/config.json": { pooling_mode: "weightedmean" } } }) },
      /'weightedmean'/,
    ],
  ])("refuses options that cannot work: %#", async (options, message) => {
    await expect(open(encoder().model, options)).rejects.toThrow(message);
  });

  test("does not take a classifier's logits for embeddings", async () => {
    const client = await clientOf(encoder({ output: "logits" }).model);
    expect(recognizeEmbedding(await client.getModelConfig("m"))).toBeUndefined();
    await expect(embeddingModel(client, "m", { tokenizer })).rejects.toThrow(/set output to one of 'logits'/);
  });
});

describe.each([
  ["vllm", "http"],
  ["vllm", "grpc"],
  ["text", "http"],
  ["text", "grpc"],
] as const)("a %s model over %s", (kind, transport) => {
  const embed = (text: string) => [text.length, 0.5, -1];

  test("gives each text's vector in order, however many there are", async () => {
    const client = await clientOf(embeddingStandIn(kind, { embed }), transport);
    expect(recognizeEmbedding(await client.getModelConfig("m"))).toBe(kind);
    const texts = Array.from({ length: 70 }, (_, index) => "é".repeat(((index * 7) % 70) + 1));
    const { embeddings, usage } = await (await embeddingModel(client, "m")).embed(texts);
    expect(plain(embeddings)).toEqual(texts.map(embed));
    expect(usage).toEqual(kind === "vllm" ? { inputTokens: 70 } : {});
  });

  test("is sent only the beginning of a text that may be cut", async () => {
    const standIn = embeddingStandIn(kind);
    const embedder = await embeddingModel(await clientOf(standIn, transport), "m", { tokenizer });
    await expect(embedder.embed(["a b c d one two"])).rejects.toThrow("has 8 tokens");
    await embedder.embed(["a b c d one two"], { truncate: true });
    expect(standIn.texts).toEqual(["a b c d "]);
  });
});

test("only vLLM shortens vectors", async () => {
  const shortened = await (await open(embeddingStandIn("vllm"))).embed(["a"], { dimensions: 8 });
  expect(shortened.embeddings[0]).toHaveLength(8);
  await expect((await open(embeddingStandIn("text"))).embed(["a"], { dimensions: 8 })).rejects.toThrow(
    "dimensions is 8, but model 'm' gives vectors of 384 numbers",
  );
});

test("the stand-in's vectors are close for texts that share words", async () => {
  const { embeddings } = await (await open(embeddingStandIn("text"))).embed(["red car", "A red car!", "green tea"]);
  const [, near, far] = embeddings.map((each) => each.reduce((sum, value, at) => sum + value * embeddings[0]![at]!, 0));
  expect(near).toBeCloseTo(2 / Math.sqrt(6));
  expect(far).toBe(0);
});

test("bad texts and options are refused by name, and no texts give no vectors", async () => {
  const embedder = await open(embeddingStandIn("text"));
  expect(await embedder.embed([])).toEqual({ embeddings: [], usage: { inputTokens: 0 } });
  await expect(embedder.embed("a" as never)).rejects.toThrow("texts must be an array of strings");
  await expect(embedder.embed(["a", null as never])).rejects.toThrow("texts[1] must be a string");
  await expect(embedder.embed(["\ud83d"])).rejects.toThrow("texts[0]");
  await expect(embedder.embed(["a"], { truncate: true })).rejects.toThrow("give its tokenizer");
  await expect(embedder.embed(["a"], { signal: AbortSignal.abort() })).rejects.toMatchObject({ code: "CANCELLED" });
  await expect(open(embeddingStandIn("text"), { pooling: "cls" })).rejects.toThrow("leave pooling out");
  await expect(open(languageStandIn("trtllm-llmapi", { replies: ["a"] }), { output: "x" })).rejects.toThrow(
    "is not an embedding model",
  );
  await expect((await open(languageStandIn("vllm", { replies: ["a"] }))).embed(["a"])).rejects.toThrow(
    "check that vLLM runs an embedding model",
  );
});

test("the first failure cancels the other requests, and no more are sent", async () => {
  const cancelled = deferred<void>();
  let calls = 0;
  const model = defineModel({
    concurrency: 8,
    inputs: { TEXT: { datatype: "BYTES", dims: [1] } },
    outputs: { VECTOR: { datatype: "FP32", dims: [1] } },
    async execute(_, { signal }) {
      if (++calls === 2) throw new InferenceError("INTERNAL", "out of memory");
      signal.addEventListener("abort", () => cancelled.resolve());
      await cancelled.promise;
      return { VECTOR: [1] };
    },
  });
  await expect((await open(model, { concurrency: 2 })).embed(["a", "b", "c", "d"])).rejects.toThrow("out of memory");
  await cancelled.promise;
  expect(calls).toBe(2);
});
