import { DIALECT_NAMES } from "@x/llm";
import { deferred } from "@x/protocol/internal";
import { zodResponseFormat } from "openai/helpers/zod";
import { expect, test, vi } from "vitest";
import { z } from "zod";
import { gateway, messages } from "./openai-support.js";
import { collect, endless, PNG, schemaSent, WEATHER_CALL } from "./support.js";

const model = "llm";
const parameters = { type: "object", properties: { city: { type: "string" } } };

test.each(DIALECT_NAMES)("a chat is the same whole and streamed from %s", async (dialect) => {
  const { openai } = await gateway(["It is 東京 now."], {}, dialect);
  const request = { model, messages, max_completion_tokens: 3 };
  const choices = [{ index: 0, message: { role: "assistant", content: "It is 東京" }, finish_reason: "length" }];
  expect(await openai.chat.completions.create(request)).toMatchObject({ object: "chat.completion", model, choices });
  expect(await openai.chat.completions.stream(request).finalChatCompletion()).toMatchObject({ choices });
});

test("writes OpenAI's events: the role, the deltas, the reason, the usage and [DONE]", async () => {
  const { send } = await gateway(["One two"]);
  const body = JSON.stringify({ model, messages, stream: true, stream_options: { include_usage: true } });
  const response = await send("/v1/chat/completions", { method: "POST", body });
  expect(response.headers.get("content-type")).toMatch(/^text\/event-stream/);
  const events = (await response.text()).split("\n\n");
  expect(events.splice(-2)).toEqual(["data: [DONE]", ""]);
  const chunks = events.map((event) => JSON.parse(event.replace(/^data: /, "")) as { id: string });
  const head = { id: chunks[0]!.id, object: "chat.completion.chunk", created: expect.any(Number), model };
  const chunk = (delta: object, reason: string | null = null) => ({
    ...head,
    choices: [{ index: 0, delta, logprobs: null, finish_reason: reason }],
    usage: null,
  });
  expect(chunks).toEqual([
    chunk({ role: "assistant", content: "" }),
    chunk({ content: "One" }),
    chunk({ content: " two" }),
    chunk({}, "stop"),
    { ...head, choices: [], usage: { prompt_tokens: 4, completion_tokens: 2, total_tokens: 6 } },
  ]);
});

test("a model's text cannot forge an event", async () => {
  const text = '"}\n\ndata: [DONE]\r\n\r\n\u2028';
  const { openai } = await gateway([[text, "end"]]);
  expect(await openai.chat.completions.stream({ model, messages }).finalContent()).toBe(`${text}end`);
});

test("n answers have different seeds, and count their prompt once", async () => {
  const { openai } = await gateway(({ inputs }) => `seed ${inputs["seed"] as number}`);
  const request = { model, messages, n: 3, seed: 1 };
  const expected = {
    choices: [1, 2, 3].map((seed, index) => ({ index, message: { content: `seed ${seed}` } })),
    usage: { prompt_tokens: 4, completion_tokens: 6, total_tokens: 10 },
  };
  expect(await openai.chat.completions.create(request)).toMatchObject(expected);
  const stream = openai.chat.completions.stream({ ...request, stream_options: { include_usage: true } });
  expect(await stream.finalChatCompletion()).toMatchObject(expected);
});

test("opens the choices in order, even when a later one answers first", async () => {
  const secondHasAnswered = deferred();
  const { openai } = await gateway(({ inputs }) =>
    inputs["seed"] === 0 ? secondHasAnswered.promise.then(() => "a") : "b",
  );
  const indexes: number[] = [];
  for await (const { choices } of await openai.chat.completions.create({
    model,
    messages,
    n: 2,
    seed: 0,
    stream: true,
  })) {
    indexes.push(choices[0]!.index);
    if (choices[0]!.finish_reason) secondHasAnswered.resolve();
  }
  expect(indexes).toEqual([0, 1, 1, 1, 0, 0]);
});

test("leaves usage out when nothing counts the tokens", async () => {
  const { openai } = await gateway(["Hi"], {}, "trtllm-llmapi");
  expect(await openai.chat.completions.create({ model, messages })).not.toHaveProperty("usage");
});

test("passes settings, images and earlier turns on, and gives log probabilities", async () => {
  const { openai, requests } = await gateway(["Hé"]);
  const settings = { temperature: 0.5, top_p: 0.9, seed: 3, presence_penalty: 1, frequency_penalty: -1, stop: ["X"] };
  const vllmSettings = { top_k: 5, repetition_penalty: 1.5, min_tokens: 1, ignore_eos: true };
  const { choices } = await openai.chat.completions.create({
    model,
    messages: [
      { role: "developer", content: "Be brief." },
      { role: "user", content: [{ type: "image_url", image_url: { url: `data:image/png;base64,${PNG}` } }] },
    ],
    ...settings,
    ...vllmSettings,
    logprobs: true,
    user: "someone",
    max_tokens: null,
  });
  expect(requests[0]!.inputs).toMatchObject({ ...settings, ...vllmSettings, image: PNG, max_tokens: 4096 });
  expect(requests[0]!.prompt).toContain("system\nBe brief.");
  expect(choices[0]!.logprobs!.content).toEqual([
    { token: "Hé", logprob: -0.5, bytes: [72, 195, 169], top_logprobs: [] },
  ]);
});

test.each([false, true])("the client's tool loop runs, with stream %s", async (stream) => {
  const { openai, requests } = await gateway([WEATHER_CALL, "It is cold."]);
  const weather = {
    name: "weather",
    description: "Today's weather",
    parameters,
    function: (json: string) => `-3 for ${json}`,
  };
  const request = { model, messages, tools: [{ type: "function" as const, function: weather as never }] };
  const runner = stream
    ? openai.chat.completions.runTools({ ...request, stream })
    : openai.chat.completions.runTools(request);
  expect(await runner.finalContent()).toBe("It is cold.");
  expect(runner.allChatCompletions()[0]!.choices[0]).toMatchObject({
    finish_reason: "tool_calls",
    message: { content: null },
  });
  expect(requests[1]!.prompt).toContain('<|im_start|>tool\n-3 for {"city":"Oslo"}<|im_end|>');
});

test("gives one call only when parallel calls are off", async () => {
  const { openai } = await gateway([{ toolCalls: [...WEATHER_CALL.toolCalls, ...WEATHER_CALL.toolCalls] }]);
  const request = {
    model,
    messages,
    tools: [{ type: "function" as const, function: { name: "weather", parameters } }],
  };
  const countCalls = async (parallel: boolean) => {
    const asked = { ...request, parallel_tool_calls: parallel };
    const answers = [
      await openai.chat.completions.create(asked),
      await openai.chat.completions.stream(asked).finalChatCompletion(),
    ];
    return answers.map(({ choices }) => choices[0]!.message.tool_calls!.length);
  };
  expect([await countCalls(true), await countCalls(false)]).toEqual([
    [2, 2],
    [1, 1],
  ]);
});

test("a response format holds the engine to its schema", async () => {
  const { openai, requests } = await gateway(['{"city": "Oslo"}']);
  const format = zodResponseFormat(z.object({ city: z.string() }), "city");
  const { choices } = await openai.chat.completions.parse({ model, messages, response_format: format });
  expect(choices[0]!.message.parsed).toEqual({ city: "Oslo" });
  expect(schemaSent(requests[0]!)).toMatchObject({ required: ["city"] });
});

test("completes several prompts, with n, echo and log probabilities", async () => {
  const { openai } = await gateway(({ prompt }) => ` after ${prompt}`, { chatTemplate: undefined });
  const { choices, usage } = await openai.completions.create({ model, prompt: ["a", "b c"], n: 2, echo: true });
  expect(choices.map(({ index, text }) => [index, text])).toEqual([
    [0, "a after a"],
    [1, "a after a"],
    [2, "b c after b c"],
    [3, "b c after b c"],
  ]);
  expect(usage).toEqual({ prompt_tokens: 3, completion_tokens: 10, total_tokens: 13 });
  const chunks = await collect(await openai.completions.create({ model, prompt: "a", logprobs: 0, stream: true }));
  expect(chunks.map((chunk) => chunk.choices[0])).toMatchObject([
    { text: " after", logprobs: { tokens: [" after"], token_logprobs: [-0.5], text_offset: [1] }, finish_reason: null },
    { text: " a", logprobs: { text_offset: [7] } },
    { text: "", finish_reason: "stop" },
  ]);
});

test.each([undefined, "float"] as const)("embeds texts, with the encoding %s", async (encoding) => {
  const { openai } = await gateway([""]);
  const request = { model: "embedder", input: ["abc", "a"], ...(encoding && { encoding_format: encoding }) };
  expect((await openai.embeddings.create(request)).data).toEqual([
    { object: "embedding", index: 0, embedding: [3, 0.5, -1] },
    { object: "embedding", index: 1, embedding: [1, 0.5, -1] },
  ]);
});

test("lists only the models that a route can use", async () => {
  const { openai } = await gateway([""]);
  expect((await collect(openai.models.list())).map(({ id }) => id)).toEqual(["embedder", "llm"]);
  expect(await openai.models.retrieve("llm")).toMatchObject({ id: "llm", object: "model" });
  for (const name of ["adder", "absent"])
    await expect(openai.models.retrieve(name)).rejects.toMatchObject({ status: 404, code: "model_not_found" });
});

test("a caller that leaves stops every answer, streamed or not", async () => {
  const { openai, requests } = await gateway(endless);
  for await (const _ of await openai.chat.completions.create({ model, messages, n: 2, stream: true })) break;
  const controller = new AbortController();
  const pending = openai.chat.completions.create({ model, messages, n: 2 }, { signal: controller.signal });
  await vi.waitFor(() => expect(requests).toHaveLength(4), 30_000);
  controller.abort();
  await expect(pending).rejects.toThrow(/abort|cancel/i);
  expect(await Promise.all(requests.map(({ ended }) => ended))).toEqual(Array(4).fill("cancelled"));
});
