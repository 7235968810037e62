import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { double, InferenceError, tensor } from "@x/protocol";
import { Mapping } from "@x/shm/mapping";
import { expect, test } from "vitest";
import { ChannelEnd } from "../../../../packages/runtime/src/channel/endpoint.js";
import type { ChannelMessage } from "../../../../packages/runtime/src/channel/messages.js";
import { TensorPool } from "../../../../packages/runtime/src/channel/tensor-pool.js";
import { scratchFolder } from "../../../conformance/test/helpers.js";
import { fromRoot } from "../../../paths.js";
import { run } from "../../../run.js";
import { buildNative, SANITIZE } from "../native-builds.js";

const RUNS = Number(process.env["FUZZ_RUNS"] ?? 200_000);
const SEED = process.env["FUZZ_SEED"] ?? "1";

const error = new InferenceError("ABORTED", "é");
const parameters = { a: "text", b: -1, c: 2n ** 63n, d: true, e: double(1) };
const small = { A: tensor(["one", "", "three"]), B: tensor(new BigInt64Array(4), { shape: [2, 2] }) };
const others = { EMPTY: tensor(new Uint8Array(0), { shape: [3, 0] }), POOLED: tensor(new Float32Array(10_000)) };
const origin = { id: 1, parent: 2, deadlineMs: 3, extras: "" };
const target = { model: "m", version: "1", parameters };
const sequence = { id: "s", start: true, end: false };
const family = { kind: "histogram", name: "h", help: "h", buckets: [1, 2] } as const;

/** One of everything that a model process sends. */
const messages: ChannelMessage[] = [
  { type: "hello", id: 0, version: 1, nodeVersion: "20.19.0" },
  { type: "sources", id: 0, files: [] },
  { type: "loaded", id: 1, takes: "list", hasIsReady: true, config: "{}" },
  { type: "initialized", id: 1, concurrency: 2, decoupled: true },
  { type: "answer", id: 1, json: "true" },
  { type: "response", id: 1, error: undefined, ...target, outputs: small, states: {} },
  { type: "response", id: 1, error: undefined, ...target, parameters: {}, outputs: others, states: small },
  { type: "response", id: 1, error, ...target, outputs: {}, states: {} },
  { type: "end", id: 1, error, rescheduled: false, startMs: 1, endMs: 2 },
  { type: "executed", id: 1, batchSize: 2 },
  { type: "cancel", id: 1, error },
  { type: "credit", id: 1, weight: 2 },
  { type: "free", id: 1 },
  { type: "infer", ...origin, stream: true, request: { ...target, id: "r", inputs: small, sequence, priority: 1 } },
  { type: "infer", ...origin, stream: false, request: { ...target, id: "", inputs: others, outputs: { Y: {} } } },
  { type: "operation", ...origin, ...target, operation: "loadModel", flag: true, parameters: { f: Uint8Array.of(1) } },
  { type: "log", id: 0, level: "warn", text: "line" },
  { type: "metric", id: 0, action: "observe", family, labels: { a: "b" }, value: 1 },
  { type: "crash", id: 0, cause: "threw" },
];

test("the backend reads every frame that the runtime writes, and no mutation of one makes it read astray", async () => {
  const chunks: Buffer[] = [];
  const outlet = { write: (bytes: Uint8Array) => chunks.push(Buffer.from(bytes)), writableLength: 0 };
  const endpoint = new ChannelEnd(outlet, new TensorPool(Mapping.sealed(1 << 20), "host"), () => {});
  for (const message of messages) endpoint.send(message);
  endpoint.flush();
  endpoint.close();
  const seeds = join(scratchFolder(), "frames");
  await writeFile(seeds, chunks);

  const sources = ["channel/frame_reader.cc", fromRoot("tools/interop/backend/native/fuzz_frames.cc")];
  const counts = JSON.parse(await run(await buildNative("fuzz-frames", sources, SANITIZE), [seeds, `${RUNS}`, SEED]));
  expect(counts.seeds).toBe(messages.length);
  expect(counts.accepted + counts.refused).toBe(RUNS);
  expect(Math.min(counts.accepted, counts.refused)).toBeGreaterThan(RUNS / 50);
});
