import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { defineModel, tensor } from "@x/stub";
import { expect, onTestFinished, test, vi } from "vitest";
import { ModelCatalog } from "../../src/adapters/model-catalog.js";
import { clientOf, messages } from "../support.js";
import { tinyTokenizer } from "../tiny-tokenizer.js";
import { chatTemplate, serveStandIns } from "./support.js";

/** A token's vector is its id. */
const encoder = defineModel({
  maxBatchSize: 2,
  inputs: { input_ids: { datatype: "INT64", dims: [-1] } },
  outputs: { last_hidden_state: { datatype: "FP32", dims: [-1, 1] } },
  execute: ({ inputs: { input_ids: ids } }) => ({
    last_hidden_state: tensor(Float32Array.from(ids.data, Number), { shape: [...ids.shape, 1] }),
  }),
});

test("never gives a chat model's tokenizer to an encoder, unless it is named for that model", async () => {
  const client = await clientOf(encoder);
  const tokenizer = tinyTokenizer({ more: { "chat_template.jinja": chatTemplate } });
  const open = (options: object) => new ModelCatalog("test", client, options).embeddingModel("m");
  await expect(open({ tokenizer })).rejects.toThrow("needs its own tokenizer");
  expect(await open({ tokenizer, models: { m: { tokenizer, pooling: "cls" } } })).toMatchObject({ kind: "tokens" });
  expect(await open({ tokenizer: tinyTokenizer({}) })).toMatchObject({ kind: "tokens" });
});

test("does not count an embedding model's tokens with a chat model's tokenizer", async () => {
  const { client } = await serveStandIns([""]);
  const tokenizer = tinyTokenizer({ more: { "chat_template.jinja": chatTemplate } });
  const embedder = await new ModelCatalog("test", client, { tokenizer }).embeddingModel("embedder");
  expect((await embedder.embed(["a b"])).usage).toEqual({});
});

test("tries a failed opening again, reads a config again after a minute, and loads a tokenizer once", async () => {
  const { client } = await serveStandIns([""]);
  const folder = mkdtempSync(join(tmpdir(), "xinfer-catalog-"));
  const [opens, now] = [vi.spyOn(client, "model"), vi.spyOn(Date, "now")];
  onTestFinished(() => {
    now.mockRestore();
    rmSync(folder, { recursive: true });
  });
  const catalog = new ModelCatalog("test", client, { tokenizer: folder });
  const render = async () => (await catalog.languageModel("llm")).renderPrompt({ messages });
  await expect(render()).rejects.toThrow("cannot load the tokenizer");

  writeFileSync(join(folder, "chat_template.jinja"), "first");
  expect([...(await Promise.all([render(), render()])), await render()]).toEqual(["first", "first", "first"]);
  expect(opens).toHaveBeenCalledTimes(1);

  writeFileSync(join(folder, "chat_template.jinja"), "second");
  now.mockReturnValue(Date.now() + 61_000);
  expect(await render()).toBe("first");
  expect(opens).toHaveBeenCalledTimes(2);
});

test("one caller's abort does not fail another who waits for the same model", async () => {
  const catalog = new ModelCatalog("test", (await serveStandIns([""])).client, {});
  const controller = new AbortController();
  const [left, stayed] = [catalog.languageModel("llm", controller.signal), catalog.languageModel("llm")];
  controller.abort();
  await expect(left).rejects.toMatchObject({ name: "AbortError" });
  expect(await stayed).toMatchObject({ dialect: "vllm" });
});
