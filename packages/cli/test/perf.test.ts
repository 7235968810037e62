import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { defineModel, serve } from "@x/stub";
import { afterAll, beforeEach, expect, it, vi } from "vitest";
import { startScript } from "../../shm/test/support/processes.js";
import { useStandInDriver } from "../../shm/test/support/stand-in.js";
import { accumulate, inputs, outputs, start, writeTree } from "../../stub/test/server/support.js";
import { LevelRecorder } from "../src/perf/recorder.js";
import { formatCsv } from "../src/perf/report/csv.js";
import { formatHtml } from "../src/perf/report/html.js";
import { showProgress } from "../src/perf/report/progress.js";
import { formatText } from "../src/perf/report/text.js";
import type { PerfReport } from "../src/perf/results.js";
import { AWKWARD, expectRefusal, identity, launch, stdoutOf, words, xinfer } from "./support.js";

const slow = defineModel({ inputs, outputs, execute: () => sleep(21, { Y: [1] }) });
const models = { floats: identity("FP32", [-1], 4), texts: identity("BYTES", [1]), slow, words, accumulate };
const server = await serve({ models, record: true, allowClientShm: true });
afterAll(() => server.close());
beforeEach(() => {
  server.requests.length = 0;
  server.faults.clear();
});
const newMachine = useStandInDriver();

const http = ["perf", "-u", server.httpAddress];
const grpc = ["perf", "-u", `grpc://${server.grpcAddress}`];
const exactly = (count: number) => ["--request-count", String(count), "--warmup-ms", "0"];
const report = async (args: string[]) => JSON.parse(await stdoutOf([...args, "--json"])) as PerfReport;

it("sweeps concurrency, and writes a table, CSV, JSON and a page", async () => {
  const cwd = writeTree({});
  const files = ["-f", "a.csv", "--html", "out/a.html", "--json", "a.json"];
  const pace = ["--concurrency-range", "1:3:2", "--duration", "150ms", "--warmup", "0"];
  const { code, stdout, stderr } = await xinfer([...http, "-m", "slow", "--shape", "X:2", ...pace, ...files], { cwd });
  const read = (name: string): string => readFileSync(join(cwd, name), "utf8");
  expect(code).toBe(0);
  expect(stderr).toMatch(/\[2\/2\] concurrency 3: [\d.]+ inferences\/s/);
  expect(stdout).toMatch(
    /^Concurrency +Requests\/s +Mean +p50 +p90 +p99 +Queue +Compute +Batch +OK +Failed\n1 .*\n3 /m,
  );
  const [one, three] = (JSON.parse(read("a.json")) as PerfReport).levels;
  expect(one!.latencyMs!.min).toBeGreaterThan(20);
  expect(one!.server!.computeInferMs).toBeGreaterThan(20);
  expect(one!.requestsPerSecond).toBeLessThan(50);
  const [headings = [], , row = []] = read("a.csv")
    .split("\n")
    .map((line) => line.split(","));
  expect(Number(row[headings.indexOf("latency_p99_ms")])).toBeCloseTo(three!.latencyMs!.p99, 3);
  expect(Number(row[headings.indexOf("server_queue_ms")])).toBeCloseTo(three!.server!.queueMs, 3);
  expect(read("out/a.html").match(/<circle/g)).toHaveLength(6);
  expect(read("out/a.html")).not.toMatch(/<script|<link|href=|src=|url\(/);
});

it("sweeps request rates, with a batch of the given shape", async () => {
  const { levels } = await report([
    ...grpc,
    "floats",
    "--shape",
    "X:3",
    "-b",
    "4",
    "--request-rate-range",
    "50,100",
    ...exactly(5),
  ]);
  expect(levels).toMatchObject([
    { requestRate: 50, succeeded: 5 },
    { requestRate: 100, succeeded: 5 },
  ]);
  expect(levels[0]!.inferencesPerSecond).toBeCloseTo(4 * levels[0]!.requestsPerSecond);
  expect(server.requests.map((request) => request.inputs["X"]!.shape)).toEqual(Array(10).fill([4, 3]));
});

it.each([
  ["HTTP", http],
  ["gRPC", grpc],
])("times a stream's first response over %s", async (_, perf) => {
  const [level] = (await report([...perf, "words", "--input", "a b c", "-c", "2", ...exactly(4)])).levels;
  expect(level!.responsesPerSecond).toBeCloseTo(3 * level!.requestsPerSecond);
  expect(level!.firstResponseMs!.mean).toBeLessThan(level!.latencyMs!.mean);
});

it("goes round the given requests through shared memory, and leaves no region", async () => {
  const data = '{"data":[{"X":["a"]},{"X":["b"]}]}';
  await report([...grpc, "texts", "--streaming", "--shared-memory", "system", "--input-data", data, ...exactly(3)]);
  expect(server.requests.map((request) => request.inputs["X"]!.strings()[0])).toEqual(["a", "b", "a"]);
  expect(server.requests[0]!.outputs!["Y"]!.sharedMemory).toMatchObject({ byteSize: 102_400 });
  expect(await server.client.getSystemSharedMemoryStatus()).toEqual([]);
});

it("uses CUDA shared memory, on the stand-in driver", async () => {
  const machine = newMachine();
  const script = `import { serve } from "@x/stub";
    const m = { ...${JSON.stringify({ inputs, outputs })}, execute: () => ({ Y: [1] }) };
    const server = await serve({ models: { m }, allowClientShm: true });
    say(server.httpAddress);
    await told();
    await server.close();`;
  const address = await startScript(script, machine).next<string>();
  const stdout = await stdoutOf(
    ["perf", "m", "-u", address, "--shape", "X:2", "--shared-memory", "cuda", ...exactly(3)],
    machine,
  );
  expect(stdout).toContain("CUDA shared memory");
  expect(machine.outstanding().allocations).toBe(0);
});

it("runs a stateful model in whole sequences, with more of them than it has slots", async () => {
  const { levels } = await report([
    ...http,
    "accumulate",
    "--shape",
    "X:1",
    "--sequence-length",
    "3",
    "-c",
    "2",
    ...exactly(8),
  ]);
  expect(levels).toMatchObject([{ succeeded: 8, failed: 0 }]);
  const ids = (flag: "start" | "end") =>
    new Set(server.requests.filter(({ sequence }) => sequence![flag]).map(({ sequence }) => sequence!.id));
  expect(ids("start").size).toBeGreaterThanOrEqual(3);
  expect(ids("end")).toEqual(ids("start"));
});

it("spreads streams over replicas, and adds up their statistics", async () => {
  const other = await start({ models, record: true });
  const { levels } = await report([
    ...grpc,
    "-u",
    `grpc://${other.grpcAddress}`,
    "texts",
    "--streaming",
    ...exactly(6),
  ]);
  expect([server.requests.length, other.requests.length, levels[0]!.server!.batchSize]).toEqual([3, 3, 1]);
});

it("counts and shows failures, retries none, and exits 1", async () => {
  server.faults.fail("texts", { code: "UNAVAILABLE", message: "too busy", times: 2 });
  const { code, stdout } = await xinfer([...http, "texts", ...exactly(5)]);
  expect([code, server.requests.length]).toEqual([1, 5]);
  expect(stdout).toMatch(/ 3 +2\n[^]*error: 2 requests failed at concurrency 1 with UNAVAILABLE: too busy\n/);
});

it("stops a sweep in which nothing succeeds, or latency passes the threshold", async () => {
  server.faults.fail("texts");
  const { code, stdout } = await xinfer([...http, "--json", "texts", "-c", "1:9", "--duration", "60m"]);
  expect([code, JSON.parse(stdout)]).toMatchObject([1, { levels: [{ failed: 100 }], stopped: "no request succeeded" }]);
  const limited = await report([...http, "slow", "--shape", "X:1", "-c", "1:9", "-l", "5", ...exactly(1)]);
  expect(limited).toMatchObject({ levels: [{ concurrency: 1 }], stopped: "p99 latency passed 5 ms" });
});

it("keeps the finished steps and frees its region when interrupted", async () => {
  const args = [...http, "texts", "--shared-memory", "system", "--rate", "1000,0.001", ...exactly(2), "--json"];
  const { child, output, done } = launch(args);
  await vi.waitFor(() => expect(output.stderr).toContain("inferences/s"), { timeout: 50_000 });
  child.kill("SIGINT");
  const { code, stdout } = await done;
  expect([code, JSON.parse(stdout)]).toMatchObject([
    130,
    { levels: [{ requestRate: 1000 }], stopped: "it was interrupted" },
  ]);
  expect(await server.client.getSystemSharedMemoryStatus()).toEqual([]);
});

it.each([
  ["--shape 'X:16'", ["floats"]],
  ["takes up to 4 rows", ["floats", "-b", "5"]],
  ["either --concurrency-range or --request-rate-range", ["texts", "-c", "1", "--rate", "1"]],
  ["it is a folder", ["texts", "--html", "."]],
])("refuses before it sends anything: %s", async (message, args) => {
  await expectRefusal([...http, ...args], message);
  expect(server.requests).toEqual([]);
});

it("keeps names and messages as text in the table, the CSV and the page", async () => {
  const measured = await report([...http, "texts", ...exactly(1)]);
  const errors = [{ code: "INTERNAL", message: AWKWARD, count: 1 }] as const;
  const odd = { ...measured, model: AWKWARD, version: "-1+1", levels: [{ ...measured.levels[0]!, errors }] };
  expect(formatText(odd)).toMatch(/^[ -~\n]+$/);
  expect(formatText(odd)).not.toContain("\n<img");
  expect(formatCsv(odd).split("\n")[1]).toContain(
    String.raw`"'=../*/ ""a"",'b'\n<img src=x>\u001b[31m\u2028","'-1+1",http,`,
  );
  expect(formatHtml(odd)).not.toContain("<img");
  expect(formatHtml(odd).match(/&#60;img src=x&#62;/g)).toHaveLength(3);
});

it("redraws one line of progress on a terminal", () => {
  vi.useFakeTimers();
  const write = vi.fn();
  const recorder = new LevelRecorder();
  const end = showProgress({ write, isTTY: true, columns: 80 }, "concurrency", [1, 4])(1, recorder);
  recorder.failure(new Error("no"));
  vi.advanceTimersByTime(200);
  end(undefined);
  vi.advanceTimersByTime(1000);
  vi.useRealTimers();
  expect(write.mock.calls).toEqual([["\r\x1b[K[2/2] concurrency 4: 0.2 s, warming up, 1 failed"], ["\r\x1b[K"]]);
});
