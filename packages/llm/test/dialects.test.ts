import { type Dialect, DIALECT_NAMES, type GenerationSettings, languageModel } from "@x/llm";
import { embeddingStandIn, languageStandIn } from "@x/llm/testing";
import { deferred } from "@x/protocol/internal";
import { defineModel, InferenceError } from "@x/stub";
import { describe, expect, test } from "vitest";
import { clientOf, collect, messages, openStandIn } from "./support.js";
import { tinyTokenizer } from "./tiny-tokenizer.js";

const pairs = DIALECT_NAMES.flatMap((dialect) => (["http", "grpc"] as const).map((wire) => [dialect, wire] as const));

/** Tokens without end. `started` tells when the first has been asked for. */
function endless() {
  const started = deferred<void>();
  function* replies(): Generator<string> {
    started.resolve();
    for (;;) yield " word";
  }
  return { script: { replies, tokenDelayMs: 1 }, started: started.promise };
}

describe.each(pairs)("%s over %s", (dialect, transport) => {
  const options = { tokenizer: tinyTokenizer(), serverAddsBos: false };

  test.each<[GenerationSettings, string, string, number]>([
    [{}, "one two three four", "stop", 4],
    [{ maxTokens: 2 }, "one two", "length", 2],
    [{ stop: "o th" }, "one tw", "stop", 3],
    [{ stop: ["four!", "x"] }, "one two three four", "stop", 4],
  ])("answers %j alike, whole and streamed", async (settings, text, finishReason, outputTokens) => {
    const { llm } = await openStandIn(dialect, { replies: ["one two three four"] }, options, transport);
    const request = { prompt: "<s> a b", ...settings };
    const usage = { inputTokens: 3, outputTokens };
    expect(llm.dialect).toBe(dialect);
    expect(await llm.complete(request)).toEqual({ text, toolCalls: [], finishReason, usage });
    const chunks = await collect(llm.completeStream(request));
    expect(chunks.map((chunk) => chunk.text).join("")).toBe(text);
    expect(chunks[0]?.text).toBe("one");
    expect(chunks.filter((chunk) => chunk.finishReason ?? chunk.usage)).toEqual([chunks.at(-1)]);
    expect(chunks.at(-1)).toMatchObject({ finishReason, usage });
  });

  test("leaving a stream stops the engine", async () => {
    const { llm, requests } = await openStandIn(dialect, endless().script, {}, transport);
    for await (const _ of llm.chatStream({ messages, maxTokens: 1e6 })) break;
    expect(await requests[0]?.ended).toBe("cancelled");
  });

  test("aborting a call that is not streamed stops the engine", async () => {
    const { script, started } = endless();
    const { llm, requests } = await openStandIn(dialect, script, {}, transport);
    const controller = new AbortController();
    const answer = llm.chat({ messages, maxTokens: 1e6 }, { signal: controller.signal });
    await started;
    controller.abort();
    await expect(answer).rejects.toMatchObject({ code: "CANCELLED" });
    expect(await requests[0]?.ended).toBe("cancelled");
  });

  test("a stop string ends a generation that would go on for ever", async () => {
    const { llm, requests } = await openStandIn(dialect, endless().script, {}, transport);
    expect((await llm.chat({ messages, maxTokens: 1e6, stop: "rd wo" })).text).toBe(" wo");
    expect(await requests[0]?.ended).toMatch(/stop|cancelled/);
  });

  test("a failure in the middle of a stream is thrown after the text before it", async () => {
    function* replies(): Generator<string> {
      yield "one";
      throw new InferenceError("INTERNAL", "out of memory");
    }
    const stream = (await openStandIn(dialect, { replies }, {}, transport)).llm.chatStream({ messages });
    expect((await stream.next()).value).toEqual({ text: "one" });
    await expect(stream.next()).rejects.toThrow("out of memory");
  });
});

test.each(["http", "grpc"] as const)("an engine that ends without a response is an error over %s", async (wire) => {
  const silent = { ...languageStandIn("vllm", { replies: ["unused"] }), async execute() {} };
  const llm = await languageModel(await clientOf(silent, wire), "m");
  await expect(llm.complete({ prompt: "Hi" })).rejects.toThrow("ended its stream before the answer was complete");
});

test("a temperature next to 0 is greedy on TensorRT-LLM", async () => {
  const { llm, requests } = await openStandIn("trtllm-bls", { replies: ["a"] });
  await llm.complete({ prompt: "Hi", temperature: 1e-50 });
  expect(requests[0]!.inputs).toMatchObject({ top_k: 1 });
  expect(requests[0]!.inputs).not.toHaveProperty("temperature");
});

describe("settings", () => {
  const sampling = {
    maxTokens: 7,
    temperature: 0.5,
    topP: 0.25,
    topK: 3,
    seed: 9,
    presencePenalty: 1,
    frequencyPenalty: -1,
  };
  const named = {
    max_tokens: 7,
    temperature: 0.5,
    top_p: 0.25,
    top_k: 3,
    seed: 9,
    presence_penalty: 1,
    frequency_penalty: -1,
  };
  const image = Uint8Array.of(0x89, 0x50, 0x4e, 0x47);
  const withImage = [{ role: "user", content: [{ type: "image", image }] }] as const;

  test.each(DIALECT_NAMES)("reach %s under its own names", async (dialect) => {
    const { llm, requests } = await openStandIn(dialect, { replies: ["a"] }, {}, "http");
    await llm.chat({ messages, ...sampling });
    const prefix = dialect === "trtllm-llmapi" ? "sampling_param_" : "";
    expect(requests[0]?.inputs).toMatchObject(
      Object.fromEntries(Object.entries(named).map(([name, value]) => [prefix + name, value])),
    );
  });

  test.each([
    ["vllm", { lora: "law", extra: { min_p: 0.1 } }, { lora_name: "law", min_p: 0.1 }],
    ["vllm", { messages: withImage }, { image: "iVBORw==", text_input: expect.stringContaining("<|image|>") }],
    ["trtllm-bls", { messages: withImage }, { image_url_input: "data:image/png;base64,iVBORw==" }],
    ["trtllm-ensemble", { lora: 4, extra: { min_tokens: 2 } }, { lora_task_id: 4, min_tokens: 2 }],
    ["trtllm-ensemble", { jsonSchema: {} }, { guided_decoding_guide_type: "json_schema", guided_decoding_guide: "{}" }],
    ["trtllm-ensemble", { stop: "END" }, { stop_words: ["END", " END"], top_p: 1, seed: expect.any(Number) }],
    ["trtllm-llmapi", { lora: { id: 1, name: "n", path: "p" } }, { lora_id: 1, lora_name: "n", lora_path: "p" }],
  ] as const)("%s takes %j", async (dialect, settings, inputs) => {
    const { llm, requests } = await openStandIn(dialect, { replies: ["a"] }, {}, "grpc");
    await llm.chat({ messages, ...settings });
    expect(requests[0]?.inputs).toMatchObject(inputs);
  });

  test.each([
    ["trtllm-llmapi", { jsonSchema: {} }, "does not support jsonSchema"],
    ["trtllm-llmapi", { logprobs: true }, "does not support logprobs"],
    ["trtllm-llmapi", { repetitionPenalty: 1.1 }, "does not support repetitionPenalty"],
    ["trtllm-llmapi", { lora: "law" }, "{ id, name, path }"],
    ["trtllm-ensemble", { messages: withImage }, "does not support images"],
    ["trtllm-ensemble", { logprobs: 2 }, "takes only logprobs: true"],
    ["trtllm-ensemble", { extra: { min_token: 2 } }, "did you mean 'min_tokens'"],
    ["vllm", { lora: 4 }, "only the adapter's name"],
    ["vllm", { extra: { n: 2 } }, "extra cannot set 'n'"],
    ["vllm", { temperature: -1 }, "temperature must be a number from 0 up"],
    ["vllm", { topP: 0 }, "topP must be a number above 0"],
    ["vllm", { maxTokens: 1.5 }, "maxTokens must be a whole number"],
    ["vllm", { seed: null }, "seed must be a whole number"],
    ["vllm", { presencePenalty: NaN }, "presencePenalty must be a number from -2 to 2"],
    ["vllm", { stop: [""] }, "each stop must be a string that is not empty"],
    ["vllm", { max_tokens: 5 }, "did you mean maxTokens?"],
    ["vllm", { messages: [] }, "messages is empty"],
    ["vllm", { messages: [{ role: "human", content: "a" }] }, "messages[0].role must be one of"],
    ["vllm", { messages: [{ role: "user", content: [{ type: "image", image: "a.png" }] }] }, "give its bytes"],
  ] as const)("%s refuses %j before sending", async (dialect, settings, message) => {
    const { llm, requests } = await openStandIn(dialect, { replies: ["a"] });
    const request = { messages, ...settings } as never;
    await expect(llm.chat(request)).rejects.toMatchObject({
      code: "INVALID_ARGUMENT",
      message: expect.stringContaining(message),
    });
    await expect(llm.chatStream(request).next()).rejects.toThrow(message);
    expect(requests).toEqual([]);
  });

  test.each(["vllm", "trtllm-ensemble", "trtllm-bls"] as const)(
    "%s gives a logprob for each token",
    async (dialect) => {
      const { llm } = await openStandIn(dialect, { replies: ["one two"] }, {}, "http");
      expect((await llm.chat({ messages, logprobs: true })).logprobs).toMatchObject([
        { logprob: -0.5 },
        { logprob: -0.5 },
      ]);
    },
  );
});

test("counts are absent when neither the model nor a tokenizer gives them", async () => {
  const { llm } = await openStandIn("trtllm-llmapi", { replies: ["a b"] });
  expect((await llm.chat({ messages })).usage).toEqual({});
});

test("timeoutMs and idleTimeoutMs end a generation that hangs", async () => {
  async function* replies(): AsyncGenerator<string> {
    yield "a";
    await new Promise(() => undefined);
  }
  const { llm } = await openStandIn("vllm", { replies });
  for (const options of [{ timeoutMs: 20 }, { idleTimeoutMs: 20 }]) {
    await expect(llm.chat({ messages }, options)).rejects.toMatchObject({ code: "DEADLINE_EXCEEDED" });
  }
});

test("a model that is no language model, or of another dialect, is refused with its inputs", async () => {
  await expect(languageModel(await clientOf(embeddingStandIn("text")), "m")).rejects.toThrow(
    /'m' is not a language model of a known dialect \(vllm, .*its inputs are 'text'/,
  );
  const client = await clientOf(languageStandIn("vllm", { replies: ["a"] }));
  await expect(languageModel(client, "m", { dialect: "trtllm-bls" })).rejects.toThrow("does not speak the dialect");
});

test("a dialect of the caller's own gets stop strings, and characters that are cut at any byte", async () => {
  const model = defineModel({
    decoupled: true,
    inputs: { PROMPT: { datatype: "BYTES", dims: [1] } },
    outputs: { PIECE: { datatype: "BYTES", dims: [1] } },
    *execute({ inputs }) {
      for (const byte of inputs.PROMPT.data[0]!) yield { PIECE: [Uint8Array.of(byte)] };
    },
  });
  const dialect: Dialect = {
    name: "echo",
    matches: ({ input }) => input[0]?.name === "PROMPT",
    prepare: ({ prompt }) => ({ inputs: { PROMPT: prompt }, read: (outputs) => ({ text: outputs.raw("PIECE") }) }),
  };
  const llm = await languageModel(await clientOf(model, "grpc"), "m", { dialect });
  const chunks = await collect(llm.completeStream({ prompt: "é聪😀。rest", stop: "。" }));
  expect(chunks.map(({ text }) => text)).toEqual(["é", "聪", "😀", ""]);
});
