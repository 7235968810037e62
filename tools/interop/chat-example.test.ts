import { GrpcClient } from "@x/grpc";
import { HttpClient } from "@x/http";
import { type GenerationChunk, languageModel, type Message } from "@x/llm";
import { serve } from "@x/stub";
import { beforeAll, expect, test } from "vitest";
import { fetchWeights, REPOSITORY, WEIGHTS } from "../../docs/examples/chat/weights.js";
import { runExample } from "../../docs/examples/test/run-example.js";
import { fromRoot } from "../paths.js";
import { pythonEnvironment, type PythonEnvironment } from "../python/environment.js";

const MAX_TOKENS = 14;
const SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face";

const conversations: Message[][] = [
  [{ role: "user", content: "What is the capital of France?" }],
  [{ role: "user", content: "Repeat this exactly: 東京 😀 café" }],
  // Long enough to be read in two pieces, so that the cache is joined within the prompt too.
  [
    { role: "user", content: "I keep bees on a roof in the middle of a town, and they have had a hard winter." },
    { role: "assistant", content: "I am sorry to hear that. How can I help?" },
    { role: "user", content: "What should I do for them in spring?" },
  ],
];

/** Written out here, so that the template's rendering is checked too. */
function promptOf(messages: readonly Message[]): string {
  const turns = [{ role: "system", content: SYSTEM }, ...messages];
  const written = turns.map(({ role, content }) => `<|im_start|>${role}\n${content as string}<|im_end|>\n`);
  return `${written.join("")}<|im_start|>assistant\n`;
}

let python: PythonEnvironment;

beforeAll(async () => {
  [python] = await Promise.all([pythonEnvironment("onnx"), fetchWeights()]);
});

test("SmolLM2's greedy answers, finish reasons and counts equal Python's, whole and streamed", async () => {
  const script = fromRoot("tools/interop/python/llama_greedy.py");
  const prompts = JSON.stringify(conversations.map(promptOf));
  // OpenBLAS's threads spin while they wait for each other, which is very slow on a busy machine.
  const env = { OPENBLAS_NUM_THREADS: "1" };
  const printed = await python.run([script, WEIGHTS, String(MAX_TOKENS), prompts], { env });
  const expected = JSON.parse(printed) as { text: string; finishReason: string; usage: object }[];
  expect(expected.map(({ finishReason }) => finishReason)).toEqual(expect.arrayContaining(["stop", "length"]));

  await using server = await serve({ repository: REPOSITORY });
  await using http = new HttpClient(server.httpAddress);
  await using grpc = new GrpcClient(server.grpcAddress);
  const requests = conversations.map((messages) => ({ messages, temperature: 0, maxTokens: MAX_TOKENS }));

  // Side by side, so that each must have a cache of its own.
  const overHttp = await languageModel(http, "smollm", { tokenizer: WEIGHTS });
  expect(await Promise.all(requests.map((request) => overHttp.chat(request)))).toMatchObject(expected);

  const endless = await overHttp.chat({ ...requests[0]!, maxTokens: 10, extra: { ignore_eos: true } });
  expect(endless).toMatchObject({ finishReason: "length", usage: { outputTokens: 10 } });

  const overGrpc = await languageModel(grpc, "smollm", { tokenizer: WEIGHTS });
  for (const [index, request] of requests.entries()) {
    const chunks: GenerationChunk[] = [];
    for await (const chunk of overGrpc.chatStream(request)) chunks.push(chunk);
    expect(chunks.length).toBeGreaterThan(4);
    expect({ ...chunks.at(-1), text: chunks.map(({ text }) => text).join("") }).toMatchObject(expected[index]!);
  }
});

test("the chat example answers a question that needs the turn before it", async () => {
  const questions = ["What is the capital of France?", "And of Italy?"];
  const { stdout, code } = await runExample("chat/chat.ts", ...questions).finished;
  expect(code).toBe(0);
  expect(stdout).toMatch(/^> What is the capital of France\?\n.*Paris.*\n> And of Italy\?\n.*Rome/s);
});
