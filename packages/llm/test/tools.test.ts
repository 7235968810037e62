import type { ChatRequest, ToolFormatName } from "@x/llm";
import { describe, expect, test } from "vitest";
import { collect, messages, openStandIn } from "./support.js";

const tools = [{ name: "weather" }, { name: "now" }];
const weather = { name: "weather", arguments: { city: 'a } "</tool_call>" ]' } };
const now = { name: "now", arguments: {} };
const VALUES = JSON.stringify(weather.arguments);
const WEATHER = `{"name": "weather", "arguments": ${VALUES}}`;
const THOUGHT = '<think>I write <tool_call> tags. <tool_call>{"name": "now"}</tool_call>? No.</think>';

/** The answer to a reply, which must be the same whether it comes at once or a character at a time. */
async function answerTo(toolFormat: ToolFormatName, reply: string, settings: Partial<ChatRequest> = {}) {
  const { llm, requests } = await openStandIn("vllm", { replies: [[reply], reply.split("")] }, { toolFormat });
  const request = { messages, tools, ...settings };
  const { text, toolCalls, finishReason } = await llm.chat(request);
  const chunks = await collect(llm.chatStream(request));
  const withoutIds = (calls: typeof toolCalls) => calls.map((call) => ({ name: call.name, arguments: call.arguments }));
  expect(chunks.map((chunk) => chunk.text).join("")).toBe(text);
  expect(withoutIds(chunks.flatMap((chunk) => chunk.toolCalls ?? []))).toEqual(withoutIds(toolCalls));
  expect(new Set(toolCalls.map(({ id }) => id)).size).toBe(toolCalls.length);
  return { text, calls: withoutIds(toolCalls), finishReason, prompt: requests[0]?.prompt };
}

test.each<[ToolFormatName, string, string, object[]]>([
  ["hermes", `<tool_call>\n${WEATHER}\n</tool_call>\n<tool_call>{"name": "now"}</tool_call>\n`, "", [weather, now]],
  ["hermes", `Let me see.<tool_call>${WEATHER}`, "Let me see.", [weather]],
  ["hermes", `<tool_call>{"name": "weather", "arguments": ${JSON.stringify(VALUES)}}</tool_call>`, "", [weather]],
  ["llama3", `{"name": "weather", "parameters": ${VALUES}}`, "", [weather]],
  ["llama3", `<|python_tag|>{"type": "function", "name": "now", "parameters": {}}; ${WEATHER}`, "", [now, weather]],
  ["mistral", `[TOOL_CALLS] [${WEATHER}, {"name": "now", "arguments": {}}]`, "", [weather, now]],
  ["mistral", ` [${WEATHER}]`, "", [weather]],
  ["mistral", `Sure.[TOOL_CALLS]weather[ARGS]${VALUES}[TOOL_CALLS]now[ARGS]{}`, "Sure.", [weather, now]],
  ["hermes", `<tool_call>${WEATHER}\n{"name": "now"}</tool_call>`, "", [weather, now]],
  ["llama3", `${WEATHER}, {"name": "now", "parameters": {}}`, "", [weather, now]],
  ["llama3", `${WEATHER} Done.`, " Done.", [weather]],
  ["hermes", `${THOUGHT}\n<tool_call>${WEATHER}</tool_call>`, THOUGHT, [weather]],
])("%s calls are read from %j", async (format, reply, text, calls) => {
  expect(await answerTo(format, reply)).toMatchObject({ text, calls, finishReason: "tool_calls" });
});

test.each<[ToolFormatName, string]>([
  ["hermes", " a < b, and <tool> is a tag <tool_ca"],
  ["llama3", '{"name": "Ada", "born": 1815}'],
  ["llama3", "{ is a brace, and this sentence goes on for well over forty-eight characters"],
  ["mistral", "[1] is a footnote"],
  ["hermes", `${THOUGHT}\n\nIt is noon.`],
  ["hermes", "<think>Not done </thi"],
  ["hermes", "<thin"],
])("%s leaves %j as text", async (format, text) => {
  expect(await answerTo(format, text)).toMatchObject({ text, calls: [], finishReason: "stop" });
});

test.each([
  ['<tool_call>{"name": "weather", "arguments": {city: 1}}</tool_call>', "not valid JSON"],
  ['<tool_call>{"name": "weather", "arguments": {', "its JSON is incomplete"],
  ['<tool_call>{"arguments": {}}</tool_call>', "it has no name"],
  ['<tool_call>{"name": "now", "arguments": [1]}</tool_call>', "its arguments are not an object"],
  ['<tool_call>{"name": "weather", "args": {"city": "Oslo"}}</tool_call>', "'args' in place of 'arguments'"],
  ['<tool_call>{"name": "now", "arguments": {}}}</tool_call>', "more follows the end of its JSON"],
])("the broken call %j is an error that shows it", async (reply, reason) => {
  await expect(answerTo("hermes", reply)).rejects.toThrow(new RegExp(`${reason}.*"(name|arguments)".*Try again`));
});

test.each(["hermes", "llama3"] as const)(
  "a %s call that closes too soon never reaches a reader",
  async (toolFormat) => {
    const reply = `${toolFormat === "hermes" ? "<tool_call>" : ""}{"name": "weather"}, "arguments": ${VALUES}}`;
    const { llm } = await openStandIn("vllm", { replies: [reply.split("")] }, { toolFormat });
    const read = async () => {
      for await (const chunk of llm.chatStream({ messages, tools })) expect(chunk).toEqual({ text: "" });
    };
    await expect(read()).rejects.toThrow("more follows the end of its JSON");
  },
);

test("an empty list of calls is an error", async () => {
  await expect(answerTo("mistral", "[TOOL_CALLS][]")).rejects.toThrow("it has no name");
});

test("reasoning that the template begins is not searched for calls", async () => {
  const text = THOUGHT.slice("<think>".length);
  const chatTemplate = "{{ tools | tojson }}<tool_call>assistant <think>\n";
  const { llm } = await openStandIn("vllm", { replies: [`${text}<tool_call>${WEATHER}`] }, { chatTemplate });
  expect(await llm.chat({ messages, tools })).toMatchObject({ text, toolCalls: [weather] });
});

test("an argument that a number cannot hold keeps its digits", async () => {
  const values =
    '{"id": 1234567890123456789, "all": [-9007199254740993, 1e400, 9007199254740991, 1e20, "\\"12345678901234567890"]}';
  const { calls } = await answerTo("hermes", `<tool_call>{"name": "now", "arguments": ${values}}`);
  expect(calls[0]!.arguments).toEqual({
    id: "1234567890123456789",
    all: ["-9007199254740993", "1e400", 9007199254740991, 1e20, '"12345678901234567890'],
  });
});

test("a call that the limit cuts short gives length, and no markup", async () => {
  const { llm } = await openStandIn("vllm", { replies: [{ text: "Wait.", toolCalls: [weather] }] });
  expect(await llm.chat({ messages, tools, maxTokens: 3 })).toMatchObject({
    text: "Wait.",
    toolCalls: [],
    finishReason: "length",
  });
});

test.each(["hermes", "llama3", "mistral"] as const)(
  "a stand-in writes calls that are read back as %s",
  async (toolFormat) => {
    const { llm } = await openStandIn(
      "trtllm-bls",
      { replies: [{ text: "Ok", toolCalls: [weather, now] }], toolFormat },
      { toolFormat },
    );
    expect(await llm.chat({ messages, tools })).toMatchObject({ text: "Ok", toolCalls: [weather, now] });
  },
);

describe("toolChoice", () => {
  test("makes a model call a tool by beginning the call for it", async () => {
    expect(await answerTo("hermes", 'now", "arguments": {}}\n</tool_call>', { toolChoice: "required" })).toMatchObject({
      calls: [now],
      prompt: expect.stringMatching(/assistant\n<tool_call>\n\{"name": "$/),
    });
    expect(await answerTo("mistral", ' "arguments": {}}]', { toolChoice: { name: "now" } })).toMatchObject({
      calls: [now],
    });
  });

  test.each([
    ["required", "now[ARGS]{}", "[TOOL_CALLS]"],
    [{ name: "now" }, "{}", "[TOOL_CALLS]now[ARGS]"],
  ] as const)("%j begins the call in the form of Mistral's newer templates", async (toolChoice, reply, start) => {
    const chatTemplate = "{% if not tools %}[TOOL_CALLS][ARGS]{% endif %}";
    const { llm, requests } = await openStandIn("vllm", { replies: [reply] }, { chatTemplate });
    expect((await llm.chat({ messages, tools, toolChoice })).toolCalls).toMatchObject([now]);
    expect(requests[0]).toMatchObject({ prompt: start, inputs: { skip_special_tokens: false } });
  });

  test("hides the tools when it is none", async () => {
    expect((await answerTo("hermes", "No.", { toolChoice: "none" })).prompt).not.toContain("weather");
  });

  test("is an error when it names no tool, or the model calls another", async () => {
    await expect(answerTo("hermes", "", { toolChoice: { name: "wether" } })).rejects.toThrow("did you mean 'weather'");
    await expect(answerTo("hermes", `<tool_call>${WEATHER}`, { toolChoice: { name: "now" } })).rejects.toThrow(
      "called 'weather', not 'now'",
    );
  });
});

test.each([
  ["{{ messages[0].content }}", "does not support tools"],
  ["{{ tools | tojson }}<tool_call><function=", "set toolFormat to one of hermes, llama3, mistral"],
])("tools are refused with the template %j", async (chatTemplate, message) => {
  const { llm } = await openStandIn("vllm", { replies: ["a"] }, { chatTemplate });
  await expect(llm.chat({ messages, tools })).rejects.toThrow(message);
});
