import { HttpClient } from "@x/http";
import { DIALECT_NAMES } from "@x/llm";
import { createXinfer } from "@x/llm/ai-sdk";
import { createProviderRegistry, embed, embedMany, generateText, Output, stepCountIs, streamText, tool } from "ai";
import { expect, test, vi } from "vitest";
import { z } from "zod";
import { broken, chatTemplate, collect, endless, PNG, schemaSent, serveStandIns, WEATHER_CALL } from "./support.js";

const weather = tool({
  description: "Today's weather",
  inputSchema: z.object({ city: z.string() }),
  execute: ({ city }) => ({ city, celsius: -3 }),
});

test.each(DIALECT_NAMES)("generateText and streamText give the same answer from %s", async (dialect) => {
  const { server, requests } = await serveStandIns(["It is Madrid. END more"], dialect);
  await using client = new HttpClient(server.httpAddress);
  const call = {
    model: createXinfer(client, { chatTemplate })("llm"),
    system: "Be brief.",
    prompt: "Spain's capital?",
  };
  expect(await generateText({ ...call, stopSequences: [" END"] })).toMatchObject({
    text: "It is Madrid.",
    finishReason: "stop",
  });
  expect(requests[0]!.prompt).toBe(
    "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nSpain's capital?<|im_end|>\n<|im_start|>assistant\n",
  );
  const streamed = streamText({ ...call, maxOutputTokens: 3 });
  expect(await collect(streamed.textStream)).toEqual(["It", " is", " Madrid."]);
  expect(await streamed.finishReason).toBe("length");
});

test("passes every setting on, and gives the counts and log probabilities back", async () => {
  const { client, requests } = await serveStandIns(["One two"]);
  const result = await generateText({
    model: createXinfer(client, { chatTemplate })("llm"),
    prompt: "Count",
    maxOutputTokens: 9,
    temperature: 0.5,
    topP: 0.9,
    topK: 7,
    seed: 3,
    presencePenalty: 1,
    frequencyPenalty: -1,
    providerOptions: { xinfer: { repetitionPenalty: 1.5, logprobs: true, lora: "legal", extra: { min_p: 0.1 } } },
  });
  expect(requests[0]!.inputs).toMatchObject({
    max_tokens: 9,
    temperature: 0.5,
    top_p: 0.9,
    top_k: 7,
    seed: 3,
    presence_penalty: 1,
    frequency_penalty: -1,
    repetition_penalty: 1.5,
    lora_name: "legal",
    min_p: 0.1,
  });
  expect(result.usage).toMatchObject({ inputTokens: 4, outputTokens: 2, totalTokens: 6 });
  expect(result.providerMetadata).toMatchObject({ xinfer: { logprobs: [{ token: "One" }, { token: " two" }] } });
});

test.each(["generateText", "streamText"])("%s runs a tool loop", async (kind) => {
  const { client, requests } = await serveStandIns([{ text: "Let me look.", ...WEATHER_CALL }, "It is cold."]);
  const model = createXinfer(client, { chatTemplate })("llm");
  const call = { model, prompt: "Weather in Oslo?", tools: { weather }, stopWhen: stepCountIs(3) };
  const steps = kind === "generateText" ? (await generateText(call)).steps : await streamText(call).steps;
  expect(steps.map(({ text, finishReason }) => [text, finishReason])).toEqual([
    ["Let me look.", "tool-calls"],
    ["It is cold.", "stop"],
  ]);
  expect(steps[0]!.toolResults).toMatchObject([{ input: { city: "Oslo" }, output: { celsius: -3 } }]);
  expect(requests[0]!.prompt).toContain("Today's weather");
  expect(requests[1]!.prompt).toContain('"arguments": {"city": "Oslo"}');
  expect(requests[1]!.prompt).toContain('<|im_start|>tool\n{"city":"Oslo","celsius":-3}<|im_end|>');
});

test("structured output holds the engine to the schema, whole and streamed", async () => {
  const { client, requests } = await serveStandIns(['{"city": "Oslo", "people": 700000}']);
  const output = Output.object({ schema: z.object({ city: z.string(), people: z.number() }) });
  const call = { model: createXinfer(client, { chatTemplate })("llm"), prompt: "A city", output };
  expect((await generateText(call)).output).toEqual({ city: "Oslo", people: 700_000 });
  expect(schemaSent(requests[0]!)).toMatchObject({ type: "object", required: ["city", "people"] });
  const partial = await collect(streamText(call).partialOutputStream);
  expect(partial.slice(-2)).toEqual([{ city: "Oslo" }, { city: "Oslo", people: 700_000 }]);
});

test("sends an image's bytes, and refuses another kind of file by name", async () => {
  const { client, requests } = await serveStandIns(["A dot."]);
  const model = createXinfer(client, { chatTemplate })("llm");
  await generateText({
    model,
    messages: [{ role: "user", content: [{ type: "image", image: Buffer.from(PNG, "base64") }] }],
  });
  expect(requests[0]!.inputs["image"]).toBe(PNG);
  const pdf = { type: "file", data: "AAAA", mediaType: "application/pdf" } as const;
  await expect(generateText({ model, messages: [{ role: "user", content: [pdf] }] })).rejects.toThrow(
    "application/pdf",
  );
});

test("embed and embedMany keep the order of the texts", async () => {
  const { client } = await serveStandIns([""]);
  const xinfer = createXinfer(client, { chatTemplate });
  const values = Array.from({ length: 70 }, (_, index) => "x".repeat(70 - index));
  const { embeddings } = await embedMany({ model: xinfer.embeddingModel("embedder"), values });
  expect(embeddings).toEqual(values.map(({ length }) => [length, 0.5, -1]));
  const registry = createProviderRegistry({ triton: xinfer });
  expect((await embed({ model: registry.embeddingModel("triton:embedder"), value: "abc" })).embedding).toEqual([
    3, 0.5, -1,
  ]);
});

test("aborting stops the engine, streamed or not", async () => {
  const { client, requests } = await serveStandIns(endless);
  const call = { model: createXinfer(client, { chatTemplate })("llm"), prompt: "Go on" };
  const [whole, streamed] = [new AbortController(), new AbortController()];
  const pending = generateText({ ...call, abortSignal: whole.signal });
  await vi.waitFor(() => expect(requests).toHaveLength(1), 30_000);
  whole.abort();
  await expect(pending).rejects.toMatchObject({ name: "AbortError" });

  const onAbort = vi.fn<() => void>();
  for await (const _ of streamText({ ...call, abortSignal: streamed.signal, onAbort }).textStream) streamed.abort();
  expect(onAbort).toHaveBeenCalledOnce();
  expect(await Promise.all(requests.map(({ ended }) => ended))).toEqual(["cancelled", "cancelled"]);
});

test("a failure in the middle of a stream reaches onError, after the text before it", async () => {
  const { client } = await serveStandIns(broken);
  const errors: unknown[] = [];
  const model = createXinfer(client, { chatTemplate })("llm");
  const result = streamText({ model, prompt: "Go", onError: ({ error }) => void errors.push(error) });
  expect(await collect(result.textStream)).toEqual(["So", " far"]);
  expect(await result.finishReason).toBe("error");
  expect(errors).toMatchObject([{ message: expect.stringContaining("the engine died") }]);
});

test("mistakes name their cause", async () => {
  const { client } = await serveStandIns(["Hi"]);
  const xinfer = createXinfer(client, { chatTemplate });
  const ask = (model: string, more = {}) => generateText({ model: xinfer(model), prompt: "Hi", ...more });
  await expect(ask("absent")).rejects.toMatchObject({ code: "NOT_FOUND" });
  await expect(ask("adder")).rejects.toThrow("not a language model");
  await expect(ask("llm", { providerOptions: { xinfer: { logprob: true } } })).rejects.toThrow(
    "did you mean 'logprobs'",
  );
  expect(() => createXinfer(client, { tokeniser: "x" } as object)).toThrow("did you mean tokenizer");
  expect(() => createXinfer("localhost:8000" as never)).toThrow("needs a client");
});
