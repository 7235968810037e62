import { copyFile, mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { HttpClient } from "@x/http";
import { type InferenceError, type ModelConfigInit, tensor } from "@x/protocol";
import { mapValues } from "@x/protocol/internal";
import { createModelConfig, formatModelConfig } from "@x/protocol/config";
import { defineModel, serve } from "@x/stub";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { fromRoot } from "../paths.js";
import { startTriton } from "./peers/triton.js";

// Separate HTTP calls have no order of their own, so they are sent this far apart.
const GAP_MS = 100;

const controlInput = (["START", "END", "READY"] as const).map((name) => ({
  name,
  control: [{ kind: `CONTROL_SEQUENCE_${name}` as const, int32FalseTrue: [0, 1] }],
}));
const SCHEDULERS = {
  preferred: { maxBatchSize: 8, dynamicBatching: { preferredBatchSize: [4], maxQueueDelayMicroseconds: 1e6 } },
  priorities: {
    maxBatchSize: 1,
    dynamicBatching: {
      priorityLevels: 3,
      defaultPriorityLevel: 2,
      defaultQueuePolicy: { allowTimeoutOverride: true },
      priorityQueuePolicy: { 3: { maxQueueSize: 1 } },
    },
  },
  direct: { maxBatchSize: 3, sequenceBatching: { controlInput, maxSequenceIdleMicroseconds: 1.5e6 } },
  oldest: {
    maxBatchSize: 2,
    sequenceBatching: {
      controlInput,
      maxSequenceIdleMicroseconds: 60e6,
      oldest: { maxCandidateSequences: 2, preferredBatchSize: [2], maxQueueDelayMicroseconds: 1e6 },
    },
  },
} satisfies Record<string, ModelConfigInit>;
const CONFIGS = mapValues<ModelConfigInit, ModelConfigInit>(SCHEDULERS, (scheduler) => ({
  input: [{ name: "X", dataType: "TYPE_INT32", dims: [-1] }],
  output: [{ name: "REPORT", dataType: "TYPE_STRING", dims: [1] }],
  ...scheduler,
}));

interface Report {
  readonly turn: number;
  readonly batch: Record<string, number[]>[];
}

interface Running {
  readonly httpAddress: string;
  close(): Promise<unknown>;
}

async function triton(): Promise<Running> {
  const repository = await mkdtemp(join(tmpdir(), "xinfer-scheduling-"));
  for (const [name, config] of Object.entries(CONFIGS)) {
    await mkdir(join(repository, name, "1"), { recursive: true });
    await copyFile(fromRoot("tools/interop/python/batch_report_model.py"), join(repository, name, "1/model.py"));
    const text = formatModelConfig(createModelConfig({ ...config, backend: "python" }));
    await writeFile(join(repository, name, "config.pbtxt"), text);
  }
  const peer = await startTriton({ repository });
  return {
    httpAddress: peer.httpAddress,
    close: () => peer.close().finally(() => rm(repository, { recursive: true })),
  };
}

function xinfer(): Promise<Running> {
  const models = mapValues(CONFIGS, (config) => {
    let turn = 0;
    return defineModel({
      config,
      async executeBatch(requests) {
        const batch = requests.map(({ inputs }) => mapValues(inputs, (one) => [...(one!.data as Int32Array)]));
        const report = JSON.stringify({ turn: ++turn, batch });
        await sleep(Math.max(...requests.map(({ parameters }) => Number(parameters["sleep_ms"] ?? 0))));
        return requests.map(({ batchSize }) => ({ REPORT: Array<string>(batchSize).fill(report) }));
      },
    });
  });
  return serve({ models });
}

describe.each([triton, xinfer].map((start) => [start.name, start] as const))("the schedulers of %s", (_, start) => {
  let server: Running;
  let client: HttpClient;

  beforeAll(async () => {
    server = await start();
    client = new HttpClient(server.httpAddress);
  });
  afterAll(async () => {
    await client.close();
    await server.close();
  });

  type Call = readonly [rows: number[][], options?: Parameters<HttpClient["infer"]>[2]];

  /** Sends calls in order without waiting for their answers. Gives each one's report, or its error's message. */
  async function send(model: keyof typeof SCHEDULERS, ...calls: Call[]): Promise<(Report | string)[]> {
    const results: Promise<Report | string>[] = [];
    for (const [rows, options] of calls) {
      results.push(
        client.infer(model, { X: tensor(rows, { datatype: "INT32" }) }, options).then(
          ({ outputs }) => JSON.parse(outputs["REPORT"]!.strings()[0]!) as Report,
          (error: InferenceError) => error.message,
        ),
      );
      await sleep(GAP_MS);
    }
    return Promise.all(results);
  }

  /** One input's values in each batch, in the order in which the batches ran. */
  function batches(results: readonly (Report | string)[], input = "X"): number[][] {
    const reports = results.filter((result) => typeof result !== "string").sort((a, b) => a.turn - b.turn);
    const byTurn = new Map(reports.map(({ turn, batch }) => [turn, batch.flatMap((inputs) => inputs[input]!)]));
    return [...byTurn.values()];
  }

  const at = (id: number, flags = "") => ({
    sequence: { id, start: flags.includes("start"), end: flags.includes("end") },
  });

  test("a preferred size goes at once, and the rest after the delay", async () => {
    const results = await send("preferred", [[[1], [2]]], [[[3], [4]]], [[[5]]], [[[6]]]);
    expect(batches(results)).toEqual([
      [1, 2, 3, 4],
      [5, 6],
    ]);
  });

  test("a request that would pass the preferred size closes the batch", async () => {
    expect(batches(await send("preferred", [[[1], [2], [3]]], [[[4], [5], [6]]]))).toEqual([
      [1, 2, 3],
      [4, 5, 6],
    ]);
  });

  test("another shape closes the batch, and is not skipped over", async () => {
    expect(batches(await send("preferred", [[[1]]], [[[2, 2]]], [[[3]]]))).toEqual([[1], [2, 2], [3]]);
  });

  test("priorities, a level's size limit, and a request's timeout without a default", async () => {
    const results = await send(
      "priorities",
      [[[1]], { parameters: { sleep_ms: 1500 } }],
      [[[2]], { priority: 1 }],
      [[[3]], { priority: 3 }],
      [[[4]], { priority: 3 }],
      [[[5]], { priority: 9, queueTimeoutMs: 10 }],
      [[[6]], { priority: 1 }],
    );
    expect(batches(results).flat()).toEqual([1, 2, 6, 5, 3]);
    expect(results[3]).toMatch(/^UNAVAILABLE: .*Exceeds maximum queue size/);
  });

  test("direct keeps a sequence in its row, and reuses the lowest slot", async () => {
    const results = await send(
      "direct",
      [[[1]], at(1, "start")],
      [[[2]], at(2, "start")],
      [[[3]], at(1, "end")],
      [[[4]], at(3, "start end")],
      [[[5]], at(2, "end")],
    );
    expect(batches(results, "READY")).toEqual([[1], [0, 1], [1], [1], [0, 1]]);
    expect(batches(results, "START")).toEqual([[1], [0, 1], [0], [1], [0, 0]]);
    expect(batches(results, "END")).toEqual([[0], [0, 0], [1], [1], [0, 1]]);
  });

  test("a second START restarts a sequence, and END and the idle limit end it", async () => {
    const ended = await send(
      "direct",
      [[[1]], at(4, "start")],
      [[[2]], at(4, "start end")],
      [[[3]], at(4)],
      [[[4]], at(5, "start")],
    );
    await sleep(2500);
    const [expired] = await send("direct", [[[5]], at(5)]);
    expect(batches(ended, "START")).toEqual([[1], [1], [1]]);
    for (const error of [ended[2], expired]) expect(error).toMatch(/^INVALID_ARGUMENT: .*must specify the START flag/);
  });

  test("oldest batches one step of each candidate, and the backlog waits", async () => {
    const results = await send(
      "oldest",
      [[[1]], at(1, "start")],
      [[[2]], at(1, "end")],
      [[[3]], at(2, "start")],
      [[[4]], at(3, "start end")],
      [[[5]], at(2, "end")],
    );
    expect(batches(results)).toEqual([[1, 3], [2, 5], [4]]);
  });

  test("a timeout in the backlog fails its sequence", async () => {
    // Triton notices the timeout only when it next looks for idle sequences, so the slots stay taken for that long.
    const keepAlive = Array.from({ length: 24 }, (_, index): Call => [[[0]], at(11 + (index % 3))]);
    const results = await send(
      "direct",
      ...[11, 12, 13].map((id): Call => [[[0]], at(id, "start")]),
      [[[1]], { ...at(14, "start"), queueTimeoutMs: 10 }],
      ...keepAlive,
      ...[11, 12, 13].map((id): Call => [[[0]], at(id, "end")]),
    );
    expect(results.filter((result) => typeof result === "string")).toEqual([
      expect.stringMatching(/^UNAVAILABLE: .*timeout of the corresponding sequence has been expired/),
    ]);
  });
});
