import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { DIALECT_NAMES } from "@x/llm";
import { serve } from "@x/stub";
import { expect, test } from "vitest";
import { TokenRecorder } from "../src/perf/llm/tokens.js";
import type { PerfReport } from "../src/perf/results.js";
import { endless, serveLlm } from "./llm-support.js";
import { expectRefusal, stdoutOf, words, xinfer } from "./support.js";

const QUICK = ["--request-count", "4", "--warmup-ms", "0", "--quiet"];
const measure = async (...args: string[]) =>
  JSON.parse(await stdoutOf(["perf", "llm", ...QUICK, ...args, "--json"])) as PerfReport;

test("times the first token from the start, and shares a response's wait among its tokens", () => {
  const recorder = new TokenRecorder();
  recorder.add({ input: 10, output: 4, arrivals: [150, 160, 170, 470] }, 100);
  recorder.add({ input: 20, output: 5, arrivals: [1070, 1090, 1110] }, 1000);
  expect(recorder.summary(2)).toMatchObject({
    inputPerRequest: 15,
    outputPerRequest: 4.5,
    outputPerSecond: 9,
    firstTokenMs: { min: 50, max: 70 },
    betweenTokensMs: { min: 10, max: 300, mean: 68 },
  });
  recorder.add({ input: undefined, output: undefined, arrivals: [1] }, 0);
  expect(recorder.summary(2)).toMatchObject({ inputPerRequest: undefined, outputPerSecond: undefined });
});

test.each(DIALECT_NAMES)("streams a new prompt with each request to %s", async (dialect) => {
  const { server, requests } = await serveLlm({ replies: endless, tokenDelayMs: 2 }, dialect);
  const report = await measure("--grpc", "-u", server.grpcAddress, "--max-tokens", "6", "--prompt-words", "20");
  expect(requests).toMatchObject(Array(4).fill({ stream: true, maxTokens: 6, outputTokens: 6 }));
  expect(new Set(requests.map(({ prompt }) => prompt)).size).toBe(4);
  const { tokens, latencyMs, requestsPerSecond, warnings } = report.levels[0]!;
  expect(report.dialect).toBe(dialect);
  expect(tokens!.firstTokenMs!.mean + 5 * tokens!.betweenTokensMs!.mean).toBeLessThanOrEqual(latencyMs!.mean);
  const counted = { inputPerRequest: 20, outputPerRequest: 6, outputPerSecond: 6 * requestsPerSecond };
  const { firstTokenMs: _, betweenTokensMs: __, ...counts } = tokens!;
  expect(counts).toEqual(dialect === "trtllm-llmapi" ? {} : counted);
  expect(warnings.join().includes("give --tokenizer")).toBe(dialect === "trtllm-llmapi");
});

test("puts the token figures in the table, the CSV and the charts", async () => {
  const { url, folder, requests } = await serveLlm({ replies: endless });
  const [csv, html] = [join(folder, "a.csv"), join(folder, "a.html")];
  const table = await stdoutOf([
    "perf",
    "llm",
    ...url,
    ...QUICK,
    "-c",
    "1,2",
    "--ignore-eos",
    "--csv",
    csv,
    "--html",
    html,
  ]);
  expect(requests[0]!.inputs).toMatchObject({ max_tokens: 128, ignore_eos: true });
  expect(table).toMatch(
    /vllm dialect\n\nConcurrency +Requests\/s +Tokens\/s +In +Out +TTFT p50 +TTFT p99 +TBT p50 +TBT p99/,
  );
  expect(table).toMatch(/^2 +[\d.]+ +[\d.]+ +100 +128 /m);
  expect(readFileSync(csv, "utf8")).toMatch(/output_tokens_per_second.*first_token_p50_ms.*between_tokens_p99_ms/);
  const page = readFileSync(html, "utf8");
  expect(page).toMatch(
    /Time to first token against throughput.*Throughput \(tokens\/s\).*Time between tokens against/s,
  );
  expect(page).not.toContain("NaN");
});

test("sends the given prompts in turn, through the template if asked", async () => {
  const { url, folder, template, requests } = await serveLlm({ replies: endless }, "trtllm-ensemble");
  writeFileSync(join(folder, "prompts.txt"), "\uFEFFone\r\n\r\ntwo\r\n");
  await measure(...url, "--prompts", join(folder, "prompts.txt"), "--max-tokens", "3", "--ignore-eos");
  expect(requests.map(({ prompt }) => prompt)).toEqual(["one", "two", "one", "two"]);
  expect(requests[0]!.inputs).toMatchObject({ min_tokens: 3 });
  await measure(...url, "--input", "text_input=Tell me", "--chat", "--chat-template", template, "--max-tokens", "3");
  expect(requests[4]!.prompt).toBe("<|im_start|>user\nTell me<|im_end|>\n<|im_start|>assistant\n");
});

test("sends spelled-out inputs as they are, with a useful max_tokens, and says so", async () => {
  const { url, requests } = await serveLlm({ replies: endless }, "trtllm-ensemble");
  const { stdout, stderr } = await xinfer(["perf", "llm", ...url, ...QUICK, "--input", "top_k=3"]);
  expect(requests[0]!.inputs).toMatchObject({ top_k: 3, max_tokens: 128 });
  expect(stderr).toContain("with the input 'top_k', requests are sent as they are given");
  expect(stdout).not.toContain("TTFT");
});

test("says when a model cannot stream, writes nothing, or never responds", async () => {
  const whole = await serveLlm({ replies: ["One two"], decoupled: false }, "trtllm-ensemble");
  expect((await measure(...whole.url)).levels[0]!.warnings.join()).toContain("each answer came in one response");
  const silent = await serveLlm({ replies: [""] });
  expect((await measure(...silent.url)).levels[0]!.warnings.join()).toContain("the model wrote nothing");
  await using server = await serve({ models: { llm: { ...words, execute: () => undefined } } });
  expect((await measure("-u", server.httpAddress)).levels[0]!.warnings.join()).toContain("ended without a response");
});

test("refuses flags that it cannot honour before it sends anything", async () => {
  const { url, requests } = await serveLlm({ replies: endless }, "trtllm-llmapi");
  await expectRefusal(["perf", "llm", ...url, "--chat"], "Give --tokenizer");
  await expectRefusal(["perf", "llm", ...url, "--ignore-eos"], "no input that --ignore-eos could set");
  await expectRefusal(["perf", "llm", ...url, "--prompt", "a", "--tensors"], "--prompt cannot go with --tensors");
  await expectRefusal(["perf", "echo", ...url, "--prompt", "a"], "is not a language model");
  expect(requests).toEqual([]);
});
