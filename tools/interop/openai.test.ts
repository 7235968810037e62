import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import OpenAI from "openai";
import { afterAll, beforeAll, describe, expect, test, vi } from "vitest";
import { fromRoot } from "../paths.js";
import { pythonEnvironment, type PythonEnvironment } from "../python/environment.js";
import { run } from "../run.js";
import { writeLlmRepository, writeScript } from "./llm/repository.js";
import { startGateway } from "./peers/gateway.js";
import type { Peer } from "./peers/peer.js";
import { startTriton } from "./peers/triton.js";

const SENTENCE = "Deep learning is a branch of machine science";
const OFFERED = ["bls", "ensemble", "llm_api", "vllm"];
const UNUSED = ["vllm_late_2025", "vllm_2025", "vllm_2023", "bls_2023", "llm_api_whole"];
const messages = [{ role: "user" as const, content: "The capital of Spain" }];

let root: string;
let triton: Peer;
let python: PythonEnvironment;

beforeAll(async () => {
  root = await mkdtemp(join(tmpdir(), "xinfer-openai-"));
  await writeLlmRepository(root);
  await Promise.all(UNUSED.map((name) => rm(join(root, name), { recursive: true })));
  [triton, python] = await Promise.all([startTriton({ repository: root }), pythonEnvironment("openai")]);
});

afterAll(async () => {
  await triton?.close();
  await rm(root, { recursive: true, force: true });
});

describe.each(["http", "grpc"] as const)("xinfer openai in front of Triton, over %s", (protocol) => {
  let baseURL: string;

  beforeAll(async () => {
    const server = ["--protocol", protocol, "--url", triton[`${protocol}Address`]];
    const gateway = await startGateway(...server, "--tokenizer", root, "--api-key", "secret");
    baseURL = `http://${gateway.httpAddress}/v1`;
    return () => gateway.close();
  });

  async function askPython(cases: string): Promise<unknown> {
    return JSON.parse(await python.run([fromRoot("tools/interop/python/openai_client.py"), baseURL, "secret", cases]));
  }

  test("Python's client reads every route, and each answer fits OpenAI's types", async () => {
    await writeScript(root, { text: SENTENCE, json: '{"city": "Madrid"}' });
    const chat = {
      choices: Array(4).fill(["Deep learning is a branch of", "stop"]),
      cut: ["Deep learning", "length", { prompt_tokens: 25, completion_tokens: 2, total_tokens: 27 }],
      promptTokens: [25, 25],
    };
    const { vectors, ...rest } = (await askPython("text")) as { vectors: number[][][] };
    expect(rest).toEqual({
      models: OFFERED,
      chats: Array(4).fill(chat),
      completion: "Deep learning is",
      pieces: ["Deep", " learning", " is"],
      logprobs: [1, 1],
      parsed: "Madrid",
      failures: [
        ["NotFoundError", "model_not_found", "model"],
        ["BadRequestError", "invalid_argument", "top_p"],
        ["AuthenticationError", "invalid_api_key", null],
      ],
    });
    const [fromBase64, fromFloats] = vectors;
    expect(fromBase64).toEqual(fromFloats);
    expect(fromFloats![0]).not.toEqual(fromFloats![1]);
  });

  test("Python's client reads tool calls, and sends its own message object back", async () => {
    await writeScript(root, { text: '<tool_call>{"name": "weather", "arguments": {"city": "東京"}}</tool_call>' });
    expect(await askPython("tools")).toEqual(Array(3).fill(["tool_calls", "weather", { city: "東京" }]));
  });

  test("Node's client streams from each dialect, and leaving stops the engine", async () => {
    const openai = new OpenAI({ baseURL, apiKey: "secret", maxRetries: 0 });
    await writeScript(root, { text: "聪明 😀 Madrid." });
    for (const model of OFFERED)
      expect(await openai.chat.completions.stream({ model, messages }).finalContent()).toBe("聪明 😀 Madrid.");

    const journal = await writeScript(root, { text: SENTENCE, endless: true });
    for await (const _ of await openai.chat.completions.create({ model: "vllm", messages, stream: true })) break;
    const read = async () => (await journal()).find(({ event }) => event === "ended");
    expect((await vi.waitUntil(read, { timeout: 60_000 })).tokens).toBeLessThan(4096);
  });
});

test.each(OFFERED)("xinfer perf counts the tokens that %s generates on Triton", async (model) => {
  await writeScript(root, { text: SENTENCE, endless: true });
  const flags = ["--max-tokens=8", "--request-count=3", "--warmup-ms=0", "--json", "--quiet"];
  // The other engines count for themselves.
  const tokenizer = model === "llm_api" ? ["--tokenizer", root] : [];
  const command = [fromRoot("packages/cli/bin/xinfer.js"), "perf", model, "-u", triton.httpAddress];
  const report: unknown = JSON.parse(await run(process.execPath, [...command, ...tokenizer, ...flags]));
  const tokens = { outputPerRequest: 8, firstTokenMs: expect.anything(), betweenTokensMs: expect.anything() };
  expect(report).toMatchObject({ levels: [{ succeeded: 3, failed: 0, tokens }] });
});
