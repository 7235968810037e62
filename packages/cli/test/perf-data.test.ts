import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { serve } from "@x/stub";
import { afterAll, beforeEach, expect, it } from "vitest";
import { writeTree } from "../../stub/test/server/support.js";
import { identity, stdoutOf, xinfer } from "./support.js";

const numbers = identity("INT32", [1], 4);
const ensembleOf = (...names: string[]) => {
  const link = (index: number) => (index === 0 ? "X" : index === names.length ? "Y" : `link${index}`);
  const step = names.map((modelName, index) => ({
    modelName,
    inputMap: { X: link(index) },
    outputMap: { Y: link(index + 1) },
  }));
  return { ...numbers, execute: undefined, config: { ensembleScheduling: { step } } };
};
const server = await serve({
  record: true,
  models: {
    numbers,
    texts: identity("BYTES", [-1], 4),
    stateful: { ...numbers, config: { sequenceBatching: {} } },
    "<slow>": { ...numbers, execute: ({ inputs }) => sleep(10, { Y: inputs.X }), config: { dynamicBatching: {} } },
    inner: ensembleOf("<slow>"),
    pipeline: ensembleOf("numbers", "inner"),
    session: ensembleOf("stateful"),
  },
});
afterAll(() => server.close());
beforeEach(() => void (server.requests.length = 0));

const perf = (model: string, count: number, ...flags: string[]) => [
  "perf",
  model,
  "-u",
  server.httpAddress,
  "--request-count",
  String(count),
  "--warmup-ms",
  "0",
  ...flags,
];
const steps = (name: string, ...values: number[]) => values.map((value) => ({ [name]: [value] }));
const data = (content: object) => ["--input-data", JSON.stringify(content)];
const received = () => server.requests.map(({ inputs }) => (inputs["X"]!.toArray() as unknown[]).flat());
function sequences(model: string) {
  const byId = new Map();
  for (const { sequence, inputs } of server.requests.filter((request) => request.model === model)) {
    const step = `${sequence!.start ? "<" : ""}${Number(inputs["X"]!.data[0])}${sequence!.end ? ">" : ""}`;
    byId.set(sequence!.id, (byId.get(sequence!.id) ?? "") + step);
  }
  return [...byId.values()];
}

it("fills batches with the steps of every file in turn, and checks each row's answer", async () => {
  const first = data({ data: steps("X", 1, 2), validation_data: steps("Y", 1, 2) });
  const second = JSON.stringify({ data: [{ X: [3], model: "numbers" }], validation_data: steps("Y", 3) });
  await stdoutOf(perf("numbers", 4, "-b", "2", ...first, "--data", second));
  expect(received()).toEqual([
    [1, 2],
    [3, 1],
    [2, 3],
    [1, 2],
  ]);
});

it("fails a request whose output differs from validation_data, in perf and in infer", async () => {
  const wrong = data({ data: steps("X", 1, 2), validation_data: steps("Y", 1, 5) });
  const message = "output 'Y' differs from its validation_data: element 0 is 2, not 5";
  expect(await xinfer(perf("numbers", 4, ...wrong))).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(`2 requests failed.*${message}`),
  });
  expect(await xinfer(["infer", "numbers", "-u", server.httpAddress, ...wrong])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(message),
  });
});

it("plays each list as one sequence, also through an ensemble and in infer", async () => {
  const lists = data({ data: [steps("X", 1, 2, 3), steps("X", 7)] });
  await stdoutOf(perf("session", 8, ...lists));
  expect(sequences("session")).toEqual(["<123>", "<7>", "<123>", "<7>"]);
  server.requests.length = 0;
  await stdoutOf(perf("stateful", 5, "--sequence-length", "5", ...lists));
  await stdoutOf(["infer", "stateful", "-u", server.httpAddress, ...lists]);
  expect(sequences("stateful")).toEqual(["<12312>", "<123>", "<7>"]);
});

it("reads BYTES from base64 with lengths, from a folder and from --string-data", async () => {
  const b64 = "AQAAAGEC\r\nAAAAYmM=";
  await stdoutOf(perf("texts", 1, "--shape", "X:9", ...data({ data: [{ X: { b64, shape: [2] } }] })));
  await stdoutOf(perf("texts", 1, "--input-data", writeTree({ X: "a\r\nbc\r\n", Y: "a\nbc", ".DS_Store": "" })));
  await stdoutOf(perf("texts", 1, "--shape", "X:2", "--string-data", "é"));
  expect(received()).toEqual([
    ["a", "bc"],
    ["a", "bc"],
    ["é", "é"],
  ]);
});

it("counts requests with count_windows, and reports the percentile that was asked for", async () => {
  const mode = ["--measurement-mode", "count_windows", "--measurement-request-count", "7", "--percentile", "75"];
  const cwd = writeTree({});
  const text = await stdoutOf(
    ["perf", "numbers", "-u", server.httpAddress, "--warmup", "0", ...mode, "--json", "a.json"],
    { cwd },
  );
  const [{ succeeded, percentileMs, latencyMs }] = JSON.parse(readFileSync(join(cwd, "a.json"), "utf8")).levels;
  expect(text).toMatch(/ p99 +p75 /);
  expect([succeeded, latencyMs.p50 <= percentileMs && percentileMs <= latencyMs.p90]).toEqual([7, true]);
});

it("shows the queue and the batches of each model in an ensemble", async () => {
  const cwd = writeTree({});
  const text = await stdoutOf(perf("pipeline", 48, "-c", "12", "--json", "a.json", "--html", "a.html"), { cwd });
  const split = JSON.parse(readFileSync(join(cwd, "a.json"), "utf8")).levels[0].server;
  const [quick, slow] = split.steps;
  expect([quick.model, quick.batchSize, slow.model]).toEqual(["numbers", 1, "<slow>"]);
  expect(slow.batchSize).toBeGreaterThan(1);
  expect(slow.queueMs).toBeGreaterThan(0);
  expect(split.queueMs).toBeCloseTo(quick.queueMs + slow.queueMs);
  expect(text).toMatch(/^Concurrency +Step +Queue +Compute +Batch\n12 +numbers .*\n12 +<slow> /m);
  const page = readFileSync(join(cwd, "a.html"), "utf8");
  expect(page).toMatch(/<rect class="series1 queue".*slow.*: queue/);
  expect(page).not.toContain("<slow>");
});
