import { InMemoryCache } from "@langchain/core/caches";
import { HumanMessage, SystemMessage } from "@langchain/core/messages";
import { StringOutputParser } from "@langchain/core/output_parsers";
import { ChatPromptTemplate } from "@langchain/core/prompts";
import { tool } from "@langchain/core/tools";
import { ChatXinfer, XinferEmbeddings } from "@x/llm/langchain";
import { expect, test, vi } from "vitest";
import { z } from "zod";
import { broken, chatTemplate, collect, endless, PNG, schemaSent, serveStandIns, WEATHER_CALL } from "./support.js";

const weather = tool(({ city }) => `-3 in ${city}`, {
  name: "weather",
  description: "Today's weather",
  schema: z.object({ city: z.string() }),
});
const City = z.object({ city: z.string() });

async function chatModel(replies: Parameters<typeof serveStandIns>[0], more = {}) {
  const { client, requests } = await serveStandIns(replies);
  return { client, requests, model: new ChatXinfer({ client, model: "llm", chatTemplate, ...more }) };
}

test("invoke gives the text, the finish reason and the counts, and a call's settings win", async () => {
  const { model, requests } = await chatModel(["It is Madrid."], { temperature: 0.5, maxTokens: 50 });
  const message = await model.invoke([new SystemMessage("Be brief."), new HumanMessage("Capital?")], { maxTokens: 2 });
  expect(message).toMatchObject({
    content: "It is",
    response_metadata: { finish_reason: "length", model_name: "llm" },
    usage_metadata: { input_tokens: 7, output_tokens: 2, total_tokens: 9 },
  });
  expect(requests[0]!.prompt).toContain("system\nBe brief.<|im_end|>\n<|im_start|>user\nCapital?");
  expect(requests[0]!.inputs).toMatchObject({ temperature: 0.5, max_tokens: 2 });
});

test("streams through a chain, to callbacks and as events", async () => {
  const { model } = await chatModel(["It is Madrid."]);
  const chain = ChatPromptTemplate.fromTemplate("Capital of {land}?").pipe(model).pipe(new StringOutputParser());
  const tokens: string[] = [];
  const callbacks = [{ handleLLMNewToken: (token: string) => void tokens.push(token), awaitHandlers: true }];
  const pieces = await collect(await chain.stream({ land: "Spain" }, { callbacks }));
  expect(pieces.filter(Boolean)).toEqual(["It", " is", " Madrid."]);
  expect(tokens.join("")).toBe("It is Madrid.");
  const events = await collect(model.streamEvents("Hi", { version: "v2" }));
  expect(events.at(-1)).toMatchObject({
    event: "on_chat_model_end",
    data: { output: { content: "It is Madrid.", usage_metadata: { output_tokens: 3 } } },
  });
});

test("bindTools runs a tool loop", async () => {
  const { model, requests } = await chatModel([WEATHER_CALL, "It is cold."]);
  const withTools = model.bindTools([weather]);
  const question = new HumanMessage("Weather in Oslo?");
  const call = await withTools.invoke([question]);
  expect(call.tool_calls).toMatchObject([{ name: "weather", args: { city: "Oslo" } }]);
  const answer = await withTools.invoke([question, call, await weather.invoke(call.tool_calls![0]!)]);
  expect(answer.content).toBe("It is cold.");
  expect(requests[0]!.prompt).toContain("Today's weather");
  expect(requests[1]!.prompt).toContain("<|im_start|>tool\n-3 in Oslo<|im_end|>");
});

test("streamed tool calls join into whole ones", async () => {
  const toolCalls = ["Oslo", "Rome"].map((city) => ({ name: "weather", arguments: { city } }));
  const { model } = await chatModel([{ toolCalls }]);
  const chunks = await collect(await model.bindTools([weather]).stream("Weather?"));
  const whole = chunks.reduce((sum, chunk) => sum.concat(chunk));
  expect(whole.tool_calls).toMatchObject([{ args: { city: "Oslo" } }, { args: { city: "Rome" } }]);
  expect(whole.response_metadata).toMatchObject({ finish_reason: "tool_calls" });
});

test("withStructuredOutput holds the engine to the schema, and checks the answer", async () => {
  const { model, requests } = await chatModel(['{"city": "Oslo"}', '{"city": "Rome"}', '{"town": 1}']);
  expect(await model.withStructuredOutput(City).invoke("A city")).toEqual({ city: "Oslo" });
  expect(schemaSent(requests[0]!)).toMatchObject({ type: "object", required: ["city"] });
  const withRaw = model.withStructuredOutput(z.toJSONSchema(City), { includeRaw: true });
  expect(await withRaw.invoke("Another")).toMatchObject({
    parsed: { city: "Rome" },
    raw: { content: '{"city": "Rome"}' },
  });
  await expect(model.withStructuredOutput(City).invoke("A third")).rejects.toThrow("Failed to parse");
});

test("withStructuredOutput works by a tool call on an engine that takes no schema", async () => {
  const { client, requests } = await serveStandIns([' "arguments": {"city": "Oslo"}}\n</tool_call>'], "trtllm-llmapi");
  const model = new ChatXinfer({ client, model: "llm", chatTemplate });
  await expect(model.withStructuredOutput(City).invoke("A city")).rejects.toThrow("jsonSchema");
  expect(await model.withStructuredOutput(City, { method: "functionCalling" }).invoke("A city")).toEqual({
    city: "Oslo",
  });
  expect(requests[0]!.prompt).toMatch(/"name": "extract",$/);
});

test("takes an image in LangChain's form and in OpenAI's", async () => {
  const { model, requests } = await chatModel(["A dot."]);
  await model.invoke([new HumanMessage({ contentBlocks: [{ type: "image", data: PNG, mimeType: "image/png" }] })]);
  await model.invoke([
    new HumanMessage({ content: [{ type: "image_url", image_url: { url: `data:image/png;base64,${PNG}` } }] }),
  ]);
  expect(requests.map(({ inputs }) => inputs["image"])).toEqual([PNG, PNG]);
});

test("a cache tells apart calls that differ in a setting or a tool", async () => {
  const { client, model, requests } = await chatModel(["a", "b", "c", "d"], { cache: new InMemoryCache() });
  const warmer = new ChatXinfer({ client, model: "llm", chatTemplate, cache: model.cache!, temperature: 2 });
  const answers = [
    await model.invoke("Hi"),
    await model.invoke("Hi"),
    await model.invoke("Hi", { maxTokens: 5 }),
    await warmer.invoke("Hi"),
    await model.bindTools([weather]).invoke("Hi"),
  ];
  expect(answers.map(({ text }) => text)).toEqual(["a", "a", "b", "c", "d"]);
  expect(requests).toHaveLength(4);
});

test("leaving a stream or aborting a call stops the engine", async () => {
  const { model, requests } = await chatModel(endless);
  for await (const _ of await model.stream("Go on")) break;
  const controller = new AbortController();
  const pending = model.invoke("Go on", { signal: controller.signal });
  await vi.waitFor(() => expect(requests).toHaveLength(2), 30_000);
  controller.abort();
  await expect(pending).rejects.toThrow(/abort/i);
  expect(await Promise.all(requests.map(({ ended }) => ended))).toEqual(["cancelled", "cancelled"]);
});

test("a failure in a stream is thrown, and mistakes name their cause", async () => {
  const { client, model } = await chatModel(broken);
  await expect(model.stream("Go").then(collect)).rejects.toThrow("the engine died");
  expect(() => new ChatXinfer({ client } as never)).toThrow("needs model");
  expect(() => new ChatXinfer({ client, model: "llm", temprature: 0 } as never)).toThrow("did you mean temperature");
});

test("embeds documents and a query", async () => {
  const { client } = await serveStandIns([""]);
  const embeddings = new XinferEmbeddings({ client, model: "embedder" });
  expect(await embeddings.embedDocuments(["abc", "a"])).toEqual([
    [3, 0.5, -1],
    [1, 0.5, -1],
  ]);
  expect(await embeddings.embedQuery("ab")).toEqual([2, 0.5, -1]);
  expect(await embeddings.embedDocuments([])).toEqual([]);
});
