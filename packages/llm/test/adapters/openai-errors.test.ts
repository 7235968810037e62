import { openaiHandler } from "@x/llm/openai";
import { InferenceError } from "@x/protocol";
import { AuthenticationError, BadRequestError, NotFoundError, RateLimitError } from "openai";
import { expect, test, vi } from "vitest";
import { gateway, messages } from "./openai-support.js";
import { broken, collect, endless } from "./support.js";

const model = "llm";
const post = (body: unknown, headers = {}) => ({
  method: "POST",
  headers,
  body: typeof body === "string" ? body : JSON.stringify(body),
});
const brokenCall = { id: "1", type: "function", function: { name: "f", arguments: "{oops" } };

test.each<[change: object, param: string | null, message: string]>([
  [{ model: undefined }, "model", "model is required"],
  [{ messages: "Hi" }, "messages", "must be an array"],
  [{ messages: [] }, "messages", "messages"],
  [{ messages: [{ role: "robot", content: "" }] }, "messages[0].role", "must be one of"],
  [
    { messages: [{ role: "assistant", tool_calls: [brokenCall] }] },
    "messages[0].tool_calls[0].function.arguments",
    "not valid JSON",
  ],
  [
    {
      messages: [
        { role: "user", content: [{ type: "image_url", image_url: { url: "https://example.invalid/a.png" } }] },
      ],
    },
    "messages[0].content[0].image_url.url",
    "must hold the image itself",
  ],
  [{ temperature: "0.5" }, "temperature", "must be a number"],
  [{ top_p: 2 }, "top_p", "top_p must be a number above 0 and at most 1"],
  [{ max_tokens: 0 }, "max_tokens", "from 1 up"],
  [{ n: 129 }, "n", "from 1 to 128"],
  [{ max_token: 5 }, "max_token", "did you mean 'max_tokens'"],
  [{ logit_bias: { 1: 1 } }, "logit_bias", "not supported"],
  [{ lora: { path: "/weights" } }, "lora", "must be a string"],
  [{ model: "adder" }, null, "not a language model"],
])("refuses %j with a status, before any event", async (change, param, message) => {
  const { openai, requests } = await gateway(["Hi"]);
  for (const stream of [false, true]) {
    const error: unknown = await openai.chat.completions
      .create({ model, messages, stream, ...change })
      .catch((thrown: unknown) => thrown);
    expect(error).toBeInstanceOf(BadRequestError);
    expect(error).toMatchObject({ type: "invalid_request_error", param, message: expect.stringContaining(message) });
  }
  expect(requests).toEqual([]);
});

test("an unknown model, route or method has its own status", async () => {
  const { openai, send } = await gateway(["Hi"]);
  const unknown = openai.chat.completions.create({ model: "absent", messages, stream: true });
  await expect(unknown).rejects.toBeInstanceOf(NotFoundError);
  await expect(unknown).rejects.toMatchObject({ code: "model_not_found", param: "model" });
  await expect(openai.responses.create({ model, input: "Hi" })).rejects.toThrow(/404 .*\/v1\/chat\/completions/);
  const wrong = await send("/v1/embeddings");
  expect([wrong.status, wrong.headers.get("allow")]).toEqual([405, "POST"]);
  await expect(openai.embeddings.create({ model: "embedder", input: [[1, 2]] })).rejects.toThrow(
    "send the text itself",
  );
});

test("a missing template or tokenizer is named, and does not pass for a missing model", async () => {
  const bare = await gateway(["Hi"], { chatTemplate: undefined });
  await expect(bare.openai.chat.completions.create({ model, messages })).rejects.toThrow(/400 .*chat template/);
  const lost = await gateway(["Hi"], { tokenizer: "/no/such/folder" });
  await expect(lost.openai.chat.completions.create({ model, messages })).rejects.toThrow(
    /400 cannot load the tokenizer/,
  );
});

test.each([
  ["INTERNAL", 500],
  ["RESOURCE_EXHAUSTED", 429],
  ["UNAVAILABLE", 503],
  ["DEADLINE_EXCEEDED", 504],
  ["UNAUTHENTICATED", 502],
] as const)("%s from the server before the first token is the status %d", async (code, status) => {
  const { openai } = await gateway([new InferenceError(code, "no")]);
  await expect(openai.chat.completions.create({ model, messages, stream: true })).rejects.toMatchObject({ status });
});

test("a failure after the first token is an error event, and is reported once", async () => {
  const onError = vi.fn<(error: InferenceError) => void>();
  const { openai, send } = await gateway(broken, { onError });
  await expect(openai.chat.completions.create({ model, messages, stream: true }).then(collect)).rejects.toThrow(
    "the engine died",
  );
  expect(onError).toHaveBeenCalledOnce();
  const text = await (await send("/v1/chat/completions", post({ model, messages, stream: true }))).text();
  expect(text).toMatch(/" far".*\n\ndata: \{"error":.*"server_error".*\n\n$/);
});

test("one answer's failure stops the others", async () => {
  const { openai, requests } = await gateway(() => (requests.length === 1 ? endless() : new Error("no room")));
  await expect(openai.chat.completions.create({ model, messages, n: 2 })).rejects.toThrow("no room");
  expect(await requests[0]!.ended).toBe("cancelled");
});

test("asks for an API key on every route, and takes any of its list", async () => {
  const { client, openai, send } = await gateway(["Hi"], { apiKey: ["other", "secret"] });
  expect((await openai.models.list()).data).toHaveLength(2);
  for (const apiKey of ["secre", "secretsecret", "Secret"])
    await expect(openai.withOptions({ apiKey }).models.list()).rejects.toBeInstanceOf(AuthenticationError);
  expect((await send("/v1/chat/completions", post({ model, messages }))).status).toBe(401);
  for (const apiKey of ["", [], "two words"])
    expect(() => openaiHandler(client, { apiKey })).toThrow("an API key must be");
  expect(() => openaiHandler(client, { apikey: "secret" } as object)).toThrow("did you mean apiKey");
});

test("stops reading a body at the limit", async () => {
  const { send } = await gateway(["Hi"], { maxBodyBytes: 1000 });
  let pulls = 0;
  const body = new ReadableStream({
    pull(controller) {
      pulls++;
      controller.enqueue(new Uint8Array(100).fill(32));
    },
  });
  const response = await send("/v1/completions", { method: "POST", body, duplex: "half" } as RequestInit);
  expect([response.status, await response.json()]).toMatchObject([413, { error: { code: "request_too_large" } }]);
  expect(pulls).toBeLessThan(15);
});

test.each<[name: string, init: RequestInit, status: number, message: string]>([
  ["broken JSON", post("{"), 400, "not valid JSON"],
  ["a list", post([]), 400, "must be a JSON object"],
  ["deep nesting", post("[".repeat(100_000)), 400, "levels deep"],
  ["Latin-1", { method: "POST", body: Buffer.from('{"model":"é"}', "latin1") }, 400, "not UTF-8"],
  ["a web page's form", post({ model, prompt: "Hi" }, { origin: "http://localhost:3000" }), 415, "application/json"],
  ["a byte order mark", post(`\uFEFF${JSON.stringify({ model, prompt: "Hi" })}`), 200, '"text":"Hi"'],
])("a body of %s", async (_, init, status, message) => {
  const response = await (await gateway(["Hi"])).send("/v1/completions", init);
  expect([response.status, await response.text()]).toEqual([status, expect.stringContaining(message)]);
});

test("refuses a request past the limit, and frees a place however a request ends", async () => {
  const { openai } = await gateway([endless(), "Hi", "Hi", broken(), "Hi"], { maxRequests: 1 });
  const stream = () => openai.chat.completions.create({ model, messages, stream: true });
  const held = await stream();
  await expect(stream()).rejects.toBeInstanceOf(RateLimitError);
  for await (const _ of held) break;
  await openai.chat.completions.create({ model, messages });
  await collect(await stream());
  await expect(stream().then(collect)).rejects.toThrow("the engine died");
  await expect(openai.models.retrieve("absent")).rejects.toBeInstanceOf(NotFoundError);
  expect(await collect(await stream())).toHaveLength(3);
});
