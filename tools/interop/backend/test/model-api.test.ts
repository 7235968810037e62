import { cp } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { double, tensor } from "@x/protocol";
import { describe, expect, test } from "vitest";
import { stageRepository } from "../../../conformance/repository.js";
import { addend, collect, EVENTUALLY, expectFailure, Journal, only } from "../../../conformance/test/helpers.js";
import { fromRoot } from "../../../paths.js";
import { doing, expectLog, integers, report, useTriton } from "./support.js";

const IMPLICIT = `
  max_batch_size: 2
  input { name: "INPUT" data_type: TYPE_INT32 dims: 1 }
  output { name: "OUTPUT" data_type: TYPE_INT32 dims: 1 }
  sequence_batching {
    max_sequence_idle_microseconds: 60000000
    state {
      input_name: "LAST" output_name: "NEXT" data_type: TYPE_INT32 dims: 1
      initial_state { name: "zero" data_type: TYPE_INT32 dims: 1 zero_data: true }
    }
  }`;
const EMIT = `
  input [{ name: "COUNT" data_type: TYPE_INT32 dims: 1 }, { name: "SIZE" data_type: TYPE_INT32 dims: 1 }]
  output { name: "OUT" data_type: TYPE_INT32 dims: -1 }`;
const ECHO = `
  input { name: "INPUT0" data_type: TYPE_FP32 dims: -1 }
  output { name: "OUTPUT0" data_type: TYPE_FP32 dims: -1 }
  model_warmup { name: "zeros" batch_size: 1 inputs { key: "INPUT0" value { data_type: TYPE_FP32 dims: 4 zero_data: true } } }`;

const at = useTriton(async (repository) => {
  await stageRepository(repository.path, "python", ["simple", "repeat", "sleep"]);
  await stageRepository(repository.path, "node", ["accumulate"]);
  for (const name of ["caller", "joined", "listed", "overlap", "ticker", "countdown"]) await repository.add(name);
  await repository.add("streaming_caller", "caller.ts", "model_transaction_policy { decoupled: true }");
  await repository.add("other_caller", "caller.ts");
  await repository.add("observe", "observe.ts", "instance_group { count: 2 kind: KIND_CPU }");
  await repository.add("implicit", "implicit.ts", IMPLICIT);
  await repository.add("emit", "tools/bench/models/emit/1/model.ts", EMIT);
  await repository.add("echo", "tools/bench/models/identity/1/model.ts", ECHO);
});

const rowsOf = (...values: number[]) => ({ X: tensor(Int32Array.from(values), { shape: [values.length, 1] }) });
const ask = <T>(action: string, model = "caller") => report<T>(at.grpc, model, action);
const metrics = async () => (await fetch(at.triton.metricsUrl, { headers: { connection: "close" } })).text();

describe("a model", () => {
  test("completes its config from its declarations, and is warned of what Triton drops", async () => {
    expect(await at.grpc.getModelConfig("joined")).toMatchObject({
      maxBatchSize: 8,
      input: [{ name: "X", dataType: "TYPE_INT32", dims: [1] }],
      dynamicBatching: { maxQueueDelayMicroseconds: 60_000_000 },
      instanceGroup: [{ count: 1 }],
    });
    await expectLog(at.triton, /^W.* joined:1\] .*instance_group/m);
  });

  test.each(["grpc", "http"] as const)("gets and gives parameters of every type over %s", async (transport) => {
    const parameters = { text: "é 😀", least: -(2n ** 63n), yes: true, no: false, real: double(0.25) };
    const response = await at[transport].infer("observe", doing("parameters"), { parameters });
    expect(response.parameters).toEqual({ ...parameters, real: 0.25 });
  });

  test("cannot give a parameter that Triton would cut short", () =>
    expectFailure(at.grpc.infer("observe", doing("nul")), "INVALID_ARGUMENT", /parameter 'text'.*NUL/));

  test("sees an optional input only when it is sent", async () => {
    const { outputs } = await at.grpc.infer("observe", { ...doing(""), EXTRA: integers(1) });
    expect(JSON.parse(outputs["REPORT"]!.strings()[0]!).inputs).toEqual(["DO", "EXTRA"]);
    expect(await ask("", "observe")).toMatchObject({ inputs: ["DO"] });
  });

  test("has a process for each instance", async () => {
    const seen = new Map<string, number>();
    const sample = async () => {
      const calls = Array.from({ length: 8 }, () => ask<{ instanceName: string; process: number }>("", "observe"));
      for (const { instanceName, process } of await Promise.all(calls)) seen.set(instanceName, process);
      return new Set(seen.values()).size;
    };
    await expect.poll(sample, EVENTUALLY).toBe(2);
    expect([...seen.keys()].sort()).toEqual(["observe_0_0", "observe_0_1"]);
  });

  test("imports its own dependencies, native ones included", async () => {
    const code = `
      import { createRequire } from "node:module";
      import { answer } from "local-dependency";
      const addon = createRequire(import.meta.url)("native-dependency");
      export default {
        outputs: { Y: { datatype: "INT32", dims: [1] } },
        execute: () => ({ Y: addon.dieWithParent() ? answer : 0 }),
      };`;
    await at.repository.write("dependent", {
      "config.pbtxt": 'backend: "node"',
      "1/model.ts": code,
      "1/node_modules/local-dependency/index.js": "exports.answer = 42;",
    });
    const addon = fromRoot(`packages/shm/prebuilds/linux-${process.arch}/xinfer-shm.node`);
    await cp(addon, join(at.repository.path, "dependent/1/node_modules/native-dependency/index.node"));
    await at.grpc.loadModel("dependent");
    expect(only(await at.grpc.infer("dependent", {}))).toBe(42);
  });
});

describe("Triton's schedulers", () => {
  test("join a batch for execute, split its outputs, and count its rows", async () => {
    const batch = [rowsOf(1), rowsOf(2, 3, 4), rowsOf(5, 6, 7, 8)];
    const outputs = (await Promise.all(batch.map((inputs) => at.grpc.infer("joined", inputs)))).map((r) => r.outputs);
    expect(outputs.map(({ Y }) => Y)).toEqual([rowsOf(2).X, rowsOf(4, 6, 8).X, rowsOf(10, 12, 14, 16).X]);
    expect(outputs.map(({ ROWS }) => ROWS!.data[0])).toEqual([8, 8, 8]);
    const statistics = async () => (await at.grpc.getInferenceStatistics("joined")).modelStats[0];
    const counted = { inferenceCount: 8n, executionCount: 1n, batchStats: [{ batchSize: 8 }] };
    await expect.poll(statistics, EVENTUALLY).toMatchObject(counted);
    expect((await statistics())!.inferenceStats!.computeInfer!.ns).toBeGreaterThan(0);
  });

  test("give executeBatch separate requests, of which one may fail alone", async () => {
    const calls = [1, -1, 2].map((x) => at.http.infer("listed", rowsOf(x)).then(only, (error) => error.code));
    expect(await Promise.all(calls)).toEqual([3, "INVALID_ARGUMENT", 3]);
    const [{ inferenceStats } = {}] = (await at.grpc.getInferenceStatistics("listed")).modelStats;
    expect(inferenceStats).toMatchObject({ success: { count: 2n }, fail: { count: 1n } });
  });

  test("overlap as many executions as concurrency allows, and no more", async () => {
    const calls = Array.from({ length: 16 }, () => at.grpc.infer("overlap", { X: integers(0) }));
    expect((await Promise.all(calls)).map(only)).toEqual(new Array(16).fill(4));
  });

  test("take a rescheduled request back, with its state", async () => {
    const count = async (from: number) =>
      (await collect(at.grpc.inferStream("countdown", { IN: integers(from) }))).map(only);
    expect(await Promise.all([count(4), count(2)])).toEqual([
      [4, 3, 2, 1],
      [2, 1],
    ]);
  });

  test("keep a sequence's state tensor between steps that are queued together", async () => {
    const run = async (scale: number) => {
      await using sequence = at.grpc.sequence("implicit");
      return (await Promise.all([1, 2, 3, 4].map((x) => sequence.infer(addend(scale * x))))).map(only);
    };
    expect(await Promise.all([run(1), run(10)])).toEqual([
      [1, 3, 6, 10],
      [10, 30, 60, 100],
    ]);
  });

  test("expire a sequence, whose id then starts from an empty state", async () => {
    const config = await at.grpc.getModelConfig("accumulate");
    const sequenceBatching = { maxSequenceIdleMicroseconds: 50_000 };
    await at.grpc.loadModel("accumulate", { config: { ...config, sequenceBatching } });
    const step = (start: boolean) => at.grpc.infer("accumulate", addend(5), { sequence: { id: 9, start } });
    await step(true);
    const lateStep = () => delay(200).then(() => step(false).then(() => "accepted", String));
    await expect.poll(lateStep, EVENTUALLY).toMatch(/START flag/);
    expect(only(await step(true))).toBe(5);
  });
});

test("a decoupled model sends an error and goes on", async () => {
  const body = JSON.stringify({ IN: [1, -1, 2] });
  const url = `http://${at.triton.httpAddress}/v2/models/ticker/generate_stream`;
  const events = await (await fetch(url, { method: "POST", body, headers: { connection: "close" } })).text();
  expect(events).toMatch(/"OUT":1.*"error":"one value is missing".*"OUT":2/s);
});

describe("context.client", () => {
  test("calls a Python model, from a plain model and from a decoupled one", async () => {
    const expected = [["OUTPUT1"], 3, "inner", "1"];
    expect(await ask("add simple")).toEqual(expected);
    const responses = await collect(at.grpc.inferStream("streaming_caller", doing("add simple")));
    expect(responses.map(({ outputs }) => JSON.parse(outputs["REPORT"]!.strings()[0]!))).toEqual([expected]);
  });

  test("passes large tensors, many calls at once", async () => expect(await ask("large echo")).toBe(true));

  test("reads a Python model's stream, up to its error", async () => {
    expect(await ask("stream repeat 1 2 3")).toEqual([1, 2, 3]);
    expect(await ask("stream repeat 1 -1 3")).toEqual([1, "INTERNAL"]);
    expect(await ask("stream repeat")).toEqual([]);
  });

  test("reads a stream that is longer than the credit window", async () =>
    expect(await ask("longStream emit")).toBe(700));

  test("runs a sequence", async () => expect(await ask("steps implicit")).toEqual([4, 8]));

  test("passes parameters both ways", async () =>
    expect(await ask("parameters observe")).toEqual({ a: "é", b: -3, c: true }));

  test("asks about the server and its models", async () => {
    expect(await ask("describe simple")).toEqual({
      live: true,
      ready: [true, false],
      server: "triton",
      platform: "python",
      maxBatchSize: 8,
      listed: true,
      statistics: "simple",
    });
  });

  test("loads a model from files, calls it and unloads it", async () =>
    expect(await ask("load made_up")).toEqual([42, false]));

  test("passes a cancellation on to the model that it called", async () => {
    const [journal, controller] = [new Journal(), new AbortController()];
    const call = at.grpc.infer("caller", doing(`sleep sleep ${journal.parameters.journal}`), {
      signal: controller.signal,
    });
    await journal.expectEvent("started");
    controller.abort();
    await expectFailure(call, "CANCELLED");
    await journal.expectEvent("cancelled");
  });

  test.each([
    ["an unknown model", "add absent", "NOT_FOUND", /unknown model/],
    ["the wrong inputs", "add echo", "INVALID_ARGUMENT", /in model 'caller'.*'echo'/],
    ["a decoupled model, with infer", "unary repeat", "UNIMPLEMENTED", /inferStream/],
    ["for a classification", "classify simple", "UNIMPLEMENTED", /as classes/],
    ["what Triton does not offer to a backend", "logSettings", "UNIMPLEMENTED", /HTTP or gRPC/],
    ["itself", "pass caller add simple", "INVALID_ARGUMENT", /deadlock.*'caller' -> 'caller'/],
    ["in a cycle", "pass other_caller pass caller add simple", "INVALID_ARGUMENT", /'other_caller' -> 'caller' ->/],
  ])("fails when it calls %s", async (_, action, code, message) => {
    await expectFailure(ask(action), code, message);
    expect(await ask("pass other_caller stream repeat 7")).toEqual([7]);
  });
});

describe("Triton's own log and metrics", () => {
  test("show a model's lines at their level, under its name", async () => {
    await ask("log", "observe");
    await expectLog(at.triton, /^E.* observe:1\] .*a line at error, 100%s/m);
    expect(at.triton.output()).toMatch(/^I.*a line at info.*\nW.*a line at warn/m);
    expect(at.triton.output()).not.toMatch(/a line at debug/);
  });

  test("show a model's metrics, which it can read and remove, and which outlast a reload", async () => {
    await ask("count", "observe");
    await at.grpc.loadModel("observe", { config: { backend: "node" } });
    expect(await ask("count", "observe")).toMatchObject({ visits: 4 });
    const page = await metrics();
    expect(page).toContain(
      '# HELP visits_total Visits so far\n# TYPE visits_total counter\nvisits_total{kind="test"} 4\n',
    );
    expect(page).toContain("\nlevel -1.5\n");
    expect(page).toContain('sizes_bucket{le="1"} 0\nsizes_bucket{le="10"} 2\n');
    expect(page).toMatch(/^nv_inference_request_success\{model="observe",version="1"\} [1-9]/m);
    await expectLog(at.triton, /cannot use metric 'nv_inference_count': Triton's own/);
    expect(await ask("remove", "observe")).toMatchObject({ visits: 0 });
    expect(await metrics()).not.toContain("visits_total{");
  });
});
