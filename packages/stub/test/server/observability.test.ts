import { readFileSync } from "node:fs";
import type { Span } from "@x/protocol";
import { defineModel, tensor } from "@x/stub";
import { describe, expect, it } from "vitest";
import {
  collect,
  connect,
  echo,
  failure,
  gated,
  inputs,
  memoryLog,
  outputs,
  scrape,
  start,
  through,
  transports,
  valueOf,
  writeTree,
  x,
} from "./support.js";

const twice = defineModel({
  inputs,
  outputs,
  decoupled: true,
  *execute() {
    yield* [{ Y: [1] }, { Y: [2] }];
  },
});

describe("statistics and metrics", () => {
  it("count requests, rows and executions apart", async () => {
    const batched = {
      ...echo,
      maxBatchSize: 4,
      config: { dynamicBatching: { maxQueueDelayMicroseconds: 60_000_000 }, metricTags: { "a-b": 'x"\ny' } },
    };
    const server = await start({ models: { batched, echo } });
    const rows = (count: number) =>
      server.client.infer("batched", { X: tensor(new Int32Array(count), { shape: [count, 1] }) });
    await Promise.all([rows(1), rows(3)]);
    await failure(rows(5));
    const { modelStats } = await server.client.getInferenceStatistics();
    expect(modelStats.map(({ name }) => name)).toEqual(["batched", "echo"]);
    expect(modelStats[0]).toMatchObject({
      inferenceCount: 4n,
      executionCount: 1n,
      inferenceStats: {
        success: { count: 2n },
        fail: { count: 0n },
        queue: { count: 2n },
        computeInfer: { count: 2n },
      },
      batchStats: [{ batchSize: 4, computeInfer: { count: 1n } }],
    });
    const { success, queue, computeInfer } = modelStats[0]!.inferenceStats;
    expect(computeInfer.ns).toBeGreaterThan(0n);
    expect(success.ns).toBeGreaterThan(queue.ns + computeInfer.ns);
    expect(Math.abs(Number(modelStats[0]!.lastInference) - Date.now())).toBeLessThan(60_000);
    const tag = '_a_b="x\\"\\ny",model="batched"';
    expect(await scrape(server)).toEqual(
      expect.arrayContaining([
        `nv_inference_request_success{${tag},version="1"} 2`,
        `nv_inference_count{${tag},version="1"} 4`,
        `nv_inference_exec_count{${tag},version="1"} 1`,
        `nv_inference_request_failure{${tag},reason="OTHER",version="1"} 1`,
        'nv_inference_request_success{model="echo",version="1"} 0',
        expect.stringMatching(/^nv_cpu_memory_total_bytes \d+$/),
      ]),
    );
    await expect(server.client.getInferenceStatistics("none")).rejects.toThrow(
      "requested model 'none' is not available",
    );
    expect((await fetch(`http://${server.metricsAddress}/other`)).status).toBe(404);
  });

  it("tell waiting, rejected, cancelled and failed requests apart", async () => {
    const slow = gated();
    const broken = { ...echo, execute: () => Promise.reject(new Error("no")) };
    const server = await start({ models: { slow: slow.model, broken }, limits: { maxQueuedRequests: 1 } });
    const running = valueOf(server, "slow");
    await slow.started;
    const controller = new AbortController();
    const queued = failure(valueOf(server, "slow", { signal: controller.signal }));
    await failure(valueOf(server, "slow", { retry: false }));
    await failure(valueOf(server, "broken"));
    expect(await scrape(server)).toContain('nv_inference_pending_request_count{model="slow",version="1"} 1');
    controller.abort();
    await queued;
    slow.release();
    await running;
    expect(
      (await scrape(server)).filter((line) => /^nv_inference_(request_failure|pending).* [^0]/.test(line)),
    ).toEqual([
      'nv_inference_request_failure{model="broken",reason="BACKEND",version="1"} 1',
      'nv_inference_request_failure{model="slow",reason="REJECTED",version="1"} 1',
      'nv_inference_request_failure{model="slow",reason="CANCELED",version="1"} 1',
    ]);
  });

  it("have each response of a stream, and latency distributions on request", async () => {
    const server = await start({
      models: { twice },
      metrics: { histogramLatencies: true, summaryLatencies: true, counterLatencies: false, cpu: false },
    });
    await collect(server.client.inferStream("twice", x(1)));
    const once = { success: { count: 1n } };
    expect((await server.client.getInferenceStatistics("twice")).modelStats[0]!.responseStats).toMatchObject({
      0: once,
      1: once,
    });
    const lines = await scrape(server);
    expect(lines).toContain('nv_inference_first_response_histogram_ms_count{model="twice",version="1"} 1');
    expect(lines).toContain('nv_inference_request_summary_us_count{model="twice",version="1"} 1');
    expect(lines.filter((line) => /^nv_cpu|_duration_us/.test(line))).toEqual([]);
  });

  it("include models' own, and refuse one that clashes", async () => {
    // No count, duration or size of the server's own can have this value.
    const refused = 987_654_321.5;
    const model = defineModel({
      inputs,
      outputs,
      execute(_, { metrics }) {
        metrics.counter("seen").increment(2);
        metrics.counter("seen").increment(3, { kind: "a" });
        metrics.histogram("size", { buckets: [10] }).observe(4);
        metrics.gauge("seen").set(refused);
        metrics.counter("nv_inference_count").increment(refused);
        return { Y: [1] };
      },
    });
    const logger = memoryLog();
    const server = await start({ models: { model }, logger });
    await valueOf(server, "model");
    const lines = await scrape(server);
    expect(lines).toEqual(expect.arrayContaining(["seen 2", 'seen{kind="a"} 3', 'size_bucket{le="10"} 1']));
    expect(lines.filter((line) => line.endsWith(` ${refused}`) || line.startsWith("# TYPE seen"))).toEqual([
      "# TYPE seen counter",
    ]);
    expect(logger.lines.filter((line) => line.startsWith("error"))).toHaveLength(2);
  });

  it("keep any name and label as text, and give Prometheus no series twice", async () => {
    const model = defineModel({
      inputs,
      outputs,
      execute(_, { metrics }) {
        for (const name of ["__proto__", "constructor"]) metrics.counter(name).increment();
        const pairs = [{ a: "1,b:2", b: "3" }, { a: "1", b: "2,b:3" }, { a: "" }, {}, { constructor: 'x\n"' }];
        for (const labels of pairs) metrics.counter("c").increment(1, labels as Record<string, string>);
        metrics.histogram("h", { buckets: [1] }).observe(1, { z: "z" });
        metrics.counter("h_count").increment(9, { z: "z" });
        return { Y: [1] };
      },
    });
    const server = await start({ models: { model } });
    await valueOf(server, "model");
    expect((await scrape(server)).filter((line) => /^(?!#|nv_|xinfer_|$)/.test(line))).toEqual([
      "__proto__ 1",
      "constructor 1",
      'c{a="1,b:2",b="3"} 1',
      'c{a="1",b="2,b:3"} 1',
      "c 2",
      'c{constructor="x\\n\\""} 1',
      'h_bucket{z="z",le="1"} 1',
      'h_bucket{z="z",le="+Inf"} 1',
      'h_sum{z="z"} 1',
      'h_count{z="z"} 1',
    ]);
  });

  it("bound the label sets of a model's metric", async () => {
    const model = defineModel({
      inputs,
      outputs,
      execute(_, { metrics }) {
        const counter = metrics.counter("c");
        for (let id = 0; id <= 10_000; id++) counter.increment(1, { id });
        return { Y: [1] };
      },
    });
    const errors: string[] = [];
    await valueOf(await start({ models: { model }, logger: { error: (line) => void errors.push(line) } }), "model");
    expect(errors).toEqual([expect.stringContaining("it has 10000 sets of labels already")]);
  });

  it("have the response cache's totals", async () => {
    const cached = { ...echo, config: { responseCache: { enable: true } } };
    const server = await start({ models: { cached }, cacheBytes: 712 });
    for (const value of [1, 1, 2, 3]) await server.client.infer("cached", x(value));
    expect((await scrape(server)).filter((line) => /^nv_cache_\w+ /.test(line))).toEqual([
      "nv_cache_util 1",
      "nv_cache_num_entries 2",
      "nv_cache_num_lookups 4",
      "nv_cache_num_hits 1",
      "nv_cache_num_misses 3",
      "nv_cache_num_evictions 1",
    ]);
  });
});

describe("traces", () => {
  type TraceRecord = {
    id: number;
    model_name?: string;
    timestamps?: { name: string; ns: number }[];
    activity?: string;
  };
  const read = (path: string) => JSON.parse(readFileSync(path, "utf8")) as TraceRecord[];

  it("are written in Triton's format, with steps as children", async () => {
    const file = `${writeTree({})}/trace.json`;
    const server = await start({ models: { echo, outer: through("echo") }, trace: { file } });
    await valueOf(server, "outer");
    await server.client.updateTraceSettings({ traceLevel: ["TIMESTAMPS", "TENSORS"], traceRate: 1 });
    await server.client.infer("outer", x(4, 5), { id: "r" });
    await server.close();
    const records = read(file);
    expect(records.filter((record) => record.model_name)).toEqual([
      { id: 1, model_name: "outer", model_version: 1, request_id: "r" },
      { id: 2, model_name: "echo", model_version: 1, request_id: "r", parent_id: 1 },
    ]);
    const stamps = records.flatMap((record) => (record.id === 2 ? (record.timestamps ?? []) : []));
    expect(stamps.map(({ name }) => name).join()).toBe(
      "REQUEST_START,QUEUE_START,COMPUTE_START,COMPUTE_INPUT_END,COMPUTE_OUTPUT_START,COMPUTE_END,REQUEST_END",
    );
    expect(stamps.toSorted((a, b) => a.ns - b.ns)).toEqual(stamps);
    expect(records).toContainEqual({
      id: 2,
      activity: "TENSOR_BACKEND_OUTPUT",
      tensor: { name: "Y", data: "4,5", shape: "2", dtype: "INT32" },
    });
  });

  it.each([
    ["http", "HTTP_RECV", "HTTP_SEND"],
    ["grpc", "GRPC_WAITREAD", "GRPC_SEND"],
  ] as const)("have the timestamps of the %s front end, for one response or many", async (transport, receive, send) => {
    const file = `${writeTree({})}/trace.json`;
    const server = await start({ models: { echo, twice }, trace: { file, level: "TIMESTAMPS", rate: 1 } });
    const client = connect(server, transport);
    await client.infer("echo", x(1));
    await collect(client.generateStream("twice", { X: 1 }));
    await server.close();
    for (const id of [1, 2]) {
      const names = read(file).flatMap((record) => (record.id === id && record.timestamps?.[0]?.name) || []);
      expect(names.slice(0, 3)).toEqual([`${receive}_START`, `${receive}_END`, "REQUEST_START"]);
      expect(names.slice(-4)).toEqual(["REQUEST_END", "INFER_RESPONSE_COMPLETE", `${send}_START`, `${send}_END`]);
    }
  });

  it("follow a model's own rate, count and file frequency", async () => {
    const file = `${writeTree({})}/trace.json`;
    const server = await start({ models: { echo, other: echo }, trace: { file, rate: 1 } });
    const { client } = server;
    await client.updateTraceSettings("echo", {
      traceLevel: "TIMESTAMPS",
      traceRate: 2,
      traceCount: 3,
      logFrequency: 2,
    });
    for (let call = 1; call <= 9; call++)
      await Promise.all(["echo", "other"].map((model) => valueOf(server, model, { id: `${model}${call}` })));
    expect(await client.getTraceSettings("echo")).toMatchObject({
      traceCount: 0,
      traceRate: 2,
      traceFile: file,
      traceMode: "triton",
    });
    expect(await client.updateTraceSettings("echo", { traceRate: null })).toMatchObject({ traceRate: 1 });
    expect(await client.getTraceSettings()).toMatchObject({ traceLevel: ["OFF"], traceCount: -1 });
    await expect(client.updateTraceSettings({ traceFile: "elsewhere" })).rejects.toMatchObject({
      code: "UNIMPLEMENTED",
    });
    await expect(client.getTraceSettings("none")).rejects.toThrow("Request for unknown model");
    await server.close();
    const traced = (index: number) => read(`${file}.${index}`).filter((record) => record.model_name);
    expect([traced(0), traced(1)]).toMatchObject([
      [{ request_id: "echo2" }, { request_id: "echo4" }],
      [{ request_id: "echo6" }],
    ]);
  });

  it.each(transports)("give a tracer the queue and compute spans of a call over %s", async (transport) => {
    const recorded: string[] = [];
    const span = (path: string): Span => ({
      traceparent: `00-${"1".repeat(32)}-${"1".repeat(16)}-01`,
      child: (name) => span(`${path}/${name}`),
      record: (name, startMs, endMs) => void recorded.push(endMs >= startMs ? `${path}/${name}` : "backwards"),
      end: () => undefined,
    });
    const server = await start({ models: { echo, outer: through("echo") }, tracer: { startSpan: () => span("") } });
    await connect(server, transport).infer("outer", x(1));
    expect(recorded).toEqual(
      expect.arrayContaining([
        "/queue",
        "/compute",
        expect.stringMatching(/echo\/queue$/),
        expect.stringMatching(/echo\/compute$/),
      ]),
    );
  });
});

describe("log settings", () => {
  it("take effect, all together or not at all", async () => {
    const logger = memoryLog();
    const model = defineModel({ inputs, outputs, execute: (_, { log }) => (log.info("hello"), { Y: [1] }) });
    const server = await start({ models: { model }, logger });
    logger.lines.length = 0;
    await valueOf(server, "model");
    await expect(server.client.updateLogSettings({ logInfo: false, logFile: "x" })).rejects.toMatchObject({
      code: "UNIMPLEMENTED",
    });
    expect(await server.client.getLogSettings()).toMatchObject({ logInfo: true });
    expect(await server.client.updateLogSettings({ logInfo: false, logVerboseLevel: 1 })).toMatchObject({
      logInfo: false,
      logVerboseLevel: 1,
    });
    await valueOf(server, "model");
    expect(logger.lines).toEqual([
      expect.stringMatching(/^info: .*hello/),
      expect.stringMatching(/^debug: .*request for 'model'/),
    ]);
  });

  it("write one JSON object a line on request", async () => {
    const logFile = `${writeTree({})}/server.log`;
    const model = defineModel({ inputs, outputs, execute: (_, { log }) => (log.warn('say "hi"'), { Y: [1] }) });
    const server = await start({ models: { model }, logFile, logFormat: "json" });
    await valueOf(server, "model");
    await server.close();
    const entries = readFileSync(logFile, "utf8")
      .trimEnd()
      .split("\n")
      .map((line): unknown => JSON.parse(line));
    expect(entries).toContainEqual({
      time: expect.stringMatching(/^\d{4}-\d\d-\d\dT[\d:.]{12}Z$/),
      level: "warn",
      pid: process.pid,
      message: expect.stringContaining('say "hi"'),
    });
  });

  it("format a file's lines, and let no name start a line of its own", async () => {
    const logFile = `${writeTree({})}/server.log`;
    const server = await start({ models: { "a\nE0101 forged": echo }, logFile });
    await server.client.updateLogSettings({ logFormat: "ISO8601" });
    await server.close();
    const lines = readFileSync(logFile, "utf8").trimEnd().split("\n");
    expect(lines[0]).toMatch(/^I\d{4} [\d:.]{15} \d+ xinfer\] successfully loaded 'a\\nE0101 forged'/);
    expect(lines.at(-1)).toMatch(/^\d{4}-\d\d-\d\dT[\d:]{8}Z I \d+ xinfer\] Server is stopping/);
  });
});
