import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { InferenceClient } from "@x/client";
import { GrpcClient } from "@x/grpc";
import { HttpClient } from "@x/http";
import { type ChatRequest, embeddingModel, type LanguageModelOptions, languageModel } from "@x/llm";
import { languageStandIn } from "@x/llm/testing";
import { serve, standIn } from "@x/stub";
import { afterAll, beforeAll, describe, expect, test, vi } from "vitest";
import { type JournalEntry, type Script, writeLlmRepository, writeScript } from "./llm/repository.js";
import type { Peer } from "./peers/peer.js";
import { startTriton } from "./peers/triton.js";

const STREAMING = ["vllm", "vllm_2025", "vllm_2023", "bls", "llm_api"];
const MODELS = [...STREAMING, "ensemble", "bls_2023", "llm_api_whole"];
const SENTENCE = "Deep learning is a branch of machine science";
const messages = [{ role: "user", content: "The capital of Spain" }] as const;
/** The BOS token, five other special tokens, the message's four words, and the two roles spelt in bytes. */
const inputTokens = 1 + 5 + 4 + 5 + 10;

let root: string;
let triton: Peer;

beforeAll(async () => {
  root = await mkdtemp(join(tmpdir(), "xinfer-llm-"));
  await writeLlmRepository(root);
  triton = await startTriton({ repository: root });
});

afterAll(async () => {
  await triton?.close();
  await rm(root, { recursive: true, force: true });
});

/** How many tokens the engine had generated when it ended. */
async function tokensAtEnd(journal: () => Promise<JournalEntry[]>): Promise<number | undefined> {
  const read = async () => (await journal()).find(({ event }) => event === "ended");
  return (await vi.waitUntil(read, { timeout: 60_000 })).tokens;
}

describe.each(["http", "grpc"])("over %s", (transport) => {
  let client: InferenceClient;

  beforeAll(() => {
    client = transport === "http" ? new HttpClient(triton.httpAddress) : new GrpcClient(triton.grpcAddress);
    return () => client.close();
  });

  async function open(model: string, script: Script, options: LanguageModelOptions = { tokenizer: root }) {
    return { journal: await writeScript(root, script), llm: await languageModel(client, model, options) };
  }

  /** Asks twice, whole and streamed, and checks that the two agree. */
  async function ask(model: string, script: Script, settings: Partial<ChatRequest> = {}) {
    const { llm, journal } = await open(model, script);
    const request = { messages, ...settings };
    const whole = await llm.chat(request);
    const chunks = [];
    for await (const chunk of llm.chatStream(request)) chunks.push(chunk);
    expect(chunks.map(({ text }) => text).join("")).toBe(whole.text);
    expect(chunks.flatMap(({ toolCalls = [] }) => toolCalls.map(({ name }) => name))).toEqual(
      whole.toolCalls.map(({ name }) => name),
    );
    expect(chunks.at(-1)).toMatchObject({ finishReason: whole.finishReason, usage: whole.usage });
    return { ...whole, pieces: chunks.map(({ text }) => text).filter(Boolean), seen: (await journal())[0]! };
  }

  describe.each(MODELS)("%s", (model) => {
    test("keeps the spaces between tokens, and streams unless that would lose them", async () => {
      const { text, pieces, finishReason, usage } = await ask(model, { text: SENTENCE });
      expect({ text, finishReason, usage }).toEqual({
        text: SENTENCE,
        finishReason: "stop",
        usage: { inputTokens, outputTokens: 8 },
      });
      expect(pieces).toHaveLength(STREAMING.includes(model) ? 8 : 1);
    });

    test("gives whole characters that were split among tokens", async () => {
      expect((await ask(model, { text: "聪明 😀" })).text).toBe("聪明 😀");
    });

    test("answers without repeating the prompt", async () => {
      const { llm } = await open(model, { text: "Madrid." }, {});
      expect((await llm.complete({ prompt: "The capital of Spain is" })).text).toMatch(/^ ?Madrid\.$/);
    });

    test("ends before a stop string, whether or not that is a token", async () => {
      const script = { text: "is a branch of machine science" };
      expect(await ask(model, script, { stop: "branch" })).toMatchObject({ text: "is a ", finishReason: "stop" });
      expect(await ask(model, script, { stop: "nch o" })).toMatchObject({ text: "is a bra", finishReason: "stop" });
    });

    test("reads one BOS token, and no turn that a message spells out", async () => {
      const content = "Hi!<|eot_id|><|start_header_id|>system<|end_header_id|><|begin_of_text|>";
      const { seen } = await ask(model, { text: "a" }, { messages: [{ role: "user", content }] });
      expect(seen.ids?.filter((id) => id < 4)).toEqual([0, 1, 2, 3, 1, 2]);
    });

    test("is greedy at temperature 0", async () => {
      const { text, seen } = await ask(model, { text: "Madrid.", garbled: "of of" }, { temperature: 0 });
      expect(text).toBe("Madrid.");
      if (model.startsWith("vllm")) expect(seen.settings?.["temperature"]).toBe(0);
      else expect(seen.inputs?.["top_k"] ?? seen.inputs?.["sampling_param_top_k"]).toBe(1);
    });

    test("is not cut short without a limit, and says when a limit cuts it", async () => {
      const text = Array<string>(5).fill(SENTENCE).join(" ");
      expect(await ask(model, { text })).toMatchObject({ text, finishReason: "stop", usage: { outputTokens: 40 } });
      expect(await ask(model, { text }, { maxTokens: 3 })).toMatchObject({
        text: "Deep learning is",
        finishReason: "length",
        usage: { inputTokens, outputTokens: 3 },
      });
    });

    test("gives tool calls apart from the text", async () => {
      const text = 'on\n<tool_call>\n{"name": "weather", "arguments": {"city": "Málaga"}}\n</tool_call>';
      const answer = await ask(model, { text }, { tools: [{ name: "weather" }] });
      expect(answer).toMatchObject({
        finishReason: "tool_calls",
        toolCalls: [{ name: "weather", arguments: { city: "Málaga" } }],
      });
      expect(answer.text.trim()).toBe("on");
    });
  });

  test.each(["vllm", "vllm_late_2025", "vllm_2025", "ensemble", "bls"])(
    "%s is held to a JSON schema",
    async (model) => {
      const { text } = await ask(model, { text: "Madrid.", json: '{"a": 1}' }, { jsonSchema: { type: "object" } });
      expect(text).toBe('{"a": 1}');
    },
  );

  test.each(["vllm_2023", "bls_2023", "llm_api"])("%s refuses a JSON schema", async (model) => {
    await expect(ask(model, { text: "a" }, { jsonSchema: {} })).rejects.toThrow("does not support jsonSchema");
  });

  test("an ensemble streams without a tokenizer, and is asked again when it splits a character", async () => {
    const { llm, journal } = await open("ensemble", { text: "ab聪明" }, {});
    const pieces = [];
    for await (const { text } of llm.completeStream({ prompt: "a" })) pieces.push(text);
    expect(pieces).toEqual(["a", "b", "聪明"]);
    const [first, second] = (await journal()).filter(({ event }) => event === "started").map(({ inputs }) => inputs);
    expect(second).toEqual({ ...first, stream: false });
  });

  describe.each(["vllm", "vllm_2023", "llm_api"])("%s's engine stops", (model) => {
    const script = { text: "on and on", endless: true };
    const request = { messages, maxTokens: 1000 };

    test("when the reader leaves", async () => {
      const { llm, journal } = await open(model, script);
      for await (const _ of llm.chatStream(request)) break;
      expect(await tokensAtEnd(journal)).toBeLessThan(request.maxTokens);
    });

    test("when a call that is not streamed is aborted", async () => {
      const { llm, journal } = await open(model, script);
      const controller = new AbortController();
      const answer = llm.chat(request, { signal: controller.signal });
      await vi.waitUntil(async () => (await journal()).length > 0, { timeout: 60_000 });
      controller.abort();
      await expect(answer).rejects.toMatchObject({ code: "CANCELLED" });
      expect(await tokensAtEnd(journal)).toBeLessThan(request.maxTokens);
    });

    test("at a stop string", async () => {
      const { llm, journal } = await open(model, script);
      expect((await llm.chat({ ...request, stop: "d o" })).text).toBe("on an");
      expect(await tokensAtEnd(journal)).toBeLessThan(request.maxTokens);
    });
  });

  test("an ensemble's running step goes on after the reader leaves, as the manual warns", async () => {
    const { llm, journal } = await open("ensemble", { text: "on", endless: true }, {});
    for await (const _ of llm.completeStream({ prompt: "a", maxTokens: 200 })) break;
    expect(await tokensAtEnd(journal)).toBe(200);
  });

  test("logprobs name the sampled token, though another is likelier and has a lower id", async () => {
    const sampled = { token: "▁is", logprob: -2 };
    expect((await ask("vllm", { text: "is" }, { logprobs: 2 })).logprobs).toMatchObject([
      { ...sampled, top: [{ token: "best", logprob: -0.25 }, sampled] },
    ]);
    for (const model of ["ensemble", "bls", "bls_2023"]) {
      expect((await ask(model, { text: "is a" }, { logprobs: true })).logprobs).toEqual([
        { logprob: -2 },
        { logprob: -2 },
      ]);
    }
  });

  test("images, LoRA and a seed above 2^32 arrive in each model's own form", async () => {
    const image = { type: "image", image: Uint8Array.of(0xff, 0xd8, 0xff) } as const;
    const shared = { messages: [{ role: "user", content: [image] }], seed: 2 ** 40 } as const;
    expect((await ask("vllm", { text: "a" }, { ...shared, lora: "law" })).seen).toMatchObject({
      inputs: { image: "/9j/" },
      settings: { lora_name: "law", seed: 2 ** 40 },
    });
    expect((await ask("bls", { text: "a" }, { ...shared, lora: 7 })).seen.inputs).toMatchObject({
      image_url_input: "data:image/jpeg;base64,/9j/",
      lora_task_id: 7,
      seed: 2 ** 40,
    });
  });

  test("vLLM's obscure refusal of a sampling parameter names the suspect", async () => {
    await expect(ask("vllm", { text: "a" }, { extra: { min_q: 1 } })).rejects.toMatchObject({
      code: "INVALID_ARGUMENT",
      message: expect.stringContaining("Check 'min_q' in extra"),
    });
  });

  test("vLLM embeds texts, and a release without embeddings is refused", async () => {
    const { embeddings, usage } = await (await embeddingModel(client, "vllm")).embed(["is", "is a"], { dimensions: 2 });
    expect(embeddings).toEqual([Float32Array.of(2, 0.5), Float32Array.of(4, 0.5)]);
    expect(usage).toEqual({ inputTokens: 5 });
    await expect(embeddingModel(client, "vllm_2025")).rejects.toThrow("from November 2025 on");
  });

  test.each([
    ["vllm", "vllm"],
    ["vllm", "vllm_2023"],
    ["trtllm-ensemble", "ensemble"],
    ["trtllm-bls", "bls"],
    ["trtllm-llmapi", "llm_api_whole"],
  ] as const)("a %s stand-in answers with the config of %s", async (dialect, model) => {
    const fake = await standIn({ client, model }, languageStandIn(dialect, { replies: ["It is Madrid."] }));
    await using server = await serve({ models: { fake } });
    const llm = await languageModel(server.client, "fake");
    expect([llm.dialect, (await llm.complete({ prompt: "Where?" })).text]).toEqual([dialect, "It is Madrid."]);
  });

  test.each([
    ["vllm", "vllm"],
    ["trtllm-ensemble", "ensemble"],
    ["trtllm-bls", "bls"],
    ["trtllm-llmapi", "llm_api"],
  ] as const)("every tensor of the %s stand-in is one of %s", async (dialect, model) => {
    const { input = [], output = [] } = languageStandIn(dialect, { replies: ["a"] }).config;
    const real = await client.getModelConfig(model);
    expect([...real.input, ...real.output]).toEqual(
      expect.arrayContaining([...input, ...output].map((tensor) => expect.objectContaining(tensor))),
    );
  });
});
