import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { serve } from "@x/stub";
import { afterAll, beforeAll, expect, test } from "vitest";
import { pythonEnvironment } from "../python/environment.js";
import { run } from "../run.js";
import { runPerfAnalyzer } from "./peers/perf-analyzer.js";

const XINFER = fileURLToPath(new URL("../../packages/cli/bin/xinfer.js", import.meta.url));
const echo = (datatype, dims, more = {}) => ({
  maxBatchSize: 4,
  inputs: { X: { datatype, dims } },
  outputs: { Y: { datatype, dims } },
  execute: ({ inputs }) => ({ Y: inputs.X }),
  ...more,
});
const server = await serve({
  record: true,
  models: {
    grid: echo("INT32", [2, 2]),
    free: echo("FP32", [-1]),
    texts: echo("BYTES", [2]),
    stateful: echo("INT32", [1], { config: { sequenceBatching: {} } }),
  },
});
const root = mkdtempSync(join(tmpdir(), "xinfer-input-data-"));
beforeAll(() => pythonEnvironment("triton"));
afterAll(async () => {
  await server.close();
  rmSync(root, { recursive: true });
});

function save(name, content) {
  const path = join(root, name);
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, typeof content === "string" || ArrayBuffer.isView(content) ? content : JSON.stringify(content));
  return path;
}
const file = (name, content) => ["--input-data", save(name, content)];
const folder = (name, content) => ["--input-data", dirname(save(`${name}/X`, content))];
const grids = (name, ...firsts) => firsts.map((first) => ({ [name]: [first, 2, 3, 4] }));
const steps = (...values) => values.map((value) => ({ X: [value] }));
const base64 = (array) => Buffer.from(array.buffer).toString("base64");

const TOOLS = {
  theirs: (flags) => runPerfAnalyzer([...flags, "--sync", "-p", "100"]),
  ours: (flags) => run(process.execPath, [XINFER, "perf", ...flags, "--warmup-ms", "0"]),
};

/** The different requests that a tool sends, or for a stateful model its different sequences. */
async function received(tool, model, flags) {
  server.requests.length = 0;
  await TOOLS[tool](["-m", model, "-u", server.httpAddress, "--request-count", "120", ...flags]);
  const groups = new Map();
  for (const [index, { sequence, inputs }] of server.requests.entries()) {
    const key = sequence?.id ?? index;
    groups.set(key, [...(groups.get(key) ?? []), [inputs.X.shape, inputs.X.toArray(), sequence?.start, sequence?.end]]);
  }
  // The last sequence may be cut short.
  return [...new Set([...groups.values()].slice(0, -1).map((group) => JSON.stringify(group)))].sort();
}

test.each([
  [
    "two files in batches of two",
    "grid",
    3,
    () => [...file("a", { data: grids("X", 1, 5) }), ...file("b", { data: grids("X", 9) }), "-b", "2"],
  ],
  ["outputs to check", "grid", 2, () => file("c", { data: grids("X", 1, 5), validation_data: grids("Y", 1, 5) })],
  ["a shape in a flag", "free", 1, () => [...file("d", { data: [{ X: [1.5, 2.5] }] }), "--shape", "X:2"]],
  [
    "a shape for each step",
    "free",
    2,
    () =>
      file("d", {
        data: [
          { X: { content: [0.5, 1.5], shape: [2] } },
          { X: { content: { b64: base64(Float32Array.of(7)) }, shape: [1] } },
        ],
      }),
  ],
  [
    "texts, plain and in base64",
    "texts",
    2,
    () => file("e", { data: [{ X: ["é", ""] }, { X: { b64: "AQAAAGEC\nAAAAYmM=" } }] }),
  ],
  ["a folder of raw numbers", "grid", 1, () => [...folder("f", Int32Array.of(1, -2, 3, 4)), "-b", "3"]],
  ["a folder of texts", "texts", 1, () => folder("g", "one line\nanother\n")],
  ["one text for all elements", "texts", 1, () => ["--string-data", "a b", "-b", "2"]],
  ["a list for each sequence", "stateful", 2, () => file("h", { data: [steps(1, 2, 3), steps(7, 8)] })],
  ["one flat list as a sequence", "stateful", 1, () => file("i", { data: steps(1, 2, 3) })],
])("perf and perf_analyzer send the same requests for %s", async (_, model, count, flags) => {
  const theirs = await received("theirs", model, flags());
  expect(theirs).toHaveLength(count);
  expect(await received("ours", model, flags())).toEqual(theirs);
});

test("both fail when an output differs from validation_data", async () => {
  const flags = file("wrong", { data: grids("X", 1), validation_data: grids("Y", 0) });
  await expect(received("theirs", "grid", flags)).rejects.toThrow(/Output doesn't match/);
  await expect(received("ours", "grid", flags)).rejects.toThrow(/element 0 is 1, not 0/);
});
