import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { GrpcClient } from "@x/grpc";
import { defineModel, serve } from "@x/stub";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import {
  accumulate,
  collect,
  connect,
  constant,
  echo,
  failure,
  gated,
  inputs,
  memoryLog,
  outputs,
  start,
  transports,
  valueOf,
  writeTree,
  x,
} from "./support.js";

describe("starting", () => {
  it("needs no models, and calls itself triton", async () => {
    const { client } = await start({});
    expect([await client.isServerLive(), await client.isServerReady(), await client.isModelReady("none")]).toEqual([
      true,
      true,
      false,
    ]);
    expect(await client.getServerMetadata()).toMatchObject({
      name: "triton",
      extensions: expect.arrayContaining(["statistics"]),
    });
    expect(await failure(client.loadModel("m"))).toMatchObject({
      code: "UNAVAILABLE",
      details: expect.stringContaining("explicit"),
    });
    await expect(client.registerSystemSharedMemory("r", "/k", 8)).rejects.toThrow("Client shared memory is disabled");
  });

  it.each([
    [{ repositry: "models" }, "did you mean repository?"],
    [{ banana: 1 }, "serve() has no option 'banana'; it takes repository, models"],
    [{ port: 8000 }, "did you mean httpPort or grpcPort?"],
    [{ trace: { levl: "TENSORS" } }, "trace has no option 'levl'; did you mean level?"],
    [{ trace: { mode: "otel" } }, 'trace.mode must be one of "triton", "opentelemetry"'],
    [{ trace: { file: "no/such/folder/trace.json" } }, "cannot write the trace file"],
    [{ metrics: { summaryQuantiles: [50] } }, "metrics.summaryQuantiles must be a list of numbers from 0 to 1"],
    [{ grpc: { keepAliveTimeMs: "1" } }, "grpc.keepAliveTimeMs must be a whole number"],
    [{ tls: { cert: "cert.pem", key: "key.pem" } }, "tls.cert must be the contents of a PEM file"],
    [{ tls: { cert: "-----BEGIN" } }, "tls.key must be the contents of a PEM file"],
    [{ tls: { requestCert: true } }, "tls has no option 'requestCert'"],
    [{ repository: "s3://bucket/models" }, "must be the path of a local folder"],
    [{ models: new Map() }, "models must be an object of models by name, but got a Map"],
    [{ models: { m: { inputs, outputs, execute() {}, max_batch_size: 4 } } }, "did you mean maxBatchSize?"],
    [{ models: { m: { inputs, outputs, execute() {}, dynamicBatching: {} } } }, "did you mean config.dynamicBatching?"],
    [{ httpPort: "8000" }, "httpPort must be a whole number from 0 to 65535"],
    [{ httpAddress: "localhost:8000" }, "without a port"],
    [{ httpPort: 18_000, grpcPort: 18_000 }, "HTTP and gRPC cannot both listen on port 18000"],
    [{ loadModels: ["a"] }, "only when the model control mode is explicit"],
    [{ modelControlMode: "explicit", loadModels: ["*", "a"] }, "must be the ONLY startup model"],
    [{ modelControlMode: "explicit", loadModels: ["a"] }, "failed to load 'a'"],
    [{ repository: "no/such/folder" }, "there is no such folder"],
    [{ httpHeaderForwardPattern: "(" }, "header forward pattern is wrong"],
    [{ models: { m: { inputs, outputs } } }, "failed to load 'm': the model has no execute function"],
    [{ models: { m: { execute() {} } } }, "has no inputs or outputs"],
  ])("refuses %j", async (options, phrase) => {
    expect((await failure(serve(options as object))).details).toContain(phrase);
  });

  it.each(["http", "grpc", "metrics"])("says which port is in use for %s, and unloads again", async (kind) => {
    const taken = createServer().listen(0, "127.0.0.1");
    await once(taken, "listening");
    onTestFinished(() => void taken.close());
    const { port } = taken.address() as AddressInfo;
    let isFinalized = false;
    const error = await failure(
      serve({ models: { m: { ...echo, finalize: () => (isFinalized = true) } }, [`${kind}Port`]: port }),
    );
    expect(error.details).toMatch(new RegExp(`port ${port} .*already in use.*--${kind}-port`));
    expect(isFinalized).toBe(true);
  });

  it("serves the others with exitOnError off, and is ready only if readiness is not strict", async () => {
    let attempts = 0;
    const broken = { ...echo, initialize: () => Promise.reject(new Error(`attempt ${++attempts}`)) };
    const server = await start({ models: { echo, broken }, exitOnError: false, modelLoadRetryCount: 2 });
    expect(await valueOf(server, "echo")).toBe(1);
    expect(server.listModels()[0]).toMatchObject({
      name: "broken",
      state: "UNAVAILABLE",
      reason: expect.stringContaining("attempt 3"),
    });
    await expect(valueOf(server, "broken")).rejects.toThrow(/has no available versions .*attempt 3/);
    expect(await server.client.isServerReady()).toBe(false);
    const lenient = await start({ models: { broken }, exitOnError: false, strictReadiness: false });
    expect(await lenient.client.isServerReady()).toBe(true);
  });

  it("follows a model's own readiness, and warms it up first", async () => {
    let runs = 0;
    let isReady = false;
    const modelWarmup = [
      { name: "w", batchSize: 1, count: 2, inputs: { X: { dataType: "TYPE_INT32", dims: [1], zeroData: true } } },
    ];
    const model = { ...echo, config: { modelWarmup }, isReady: () => isReady, execute: () => ({ Y: [++runs] }) };
    const server = await start({ models: { model } });
    const readiness = () => Promise.all([server.client.isModelReady("model"), server.client.isServerReady()]);
    expect(await readiness()).toEqual([false, false]);
    isReady = true;
    expect(await readiness()).toEqual([true, true]);
    expect(await valueOf(server, "model")).toBe(3);
  });
});

describe.each(transports)("closing, over %s", (transport) => {
  it("is not ready at once, and lets a call in flight finish", async () => {
    const events: string[] = [];
    const slow = gated({ finalize: () => events.push("finalized") });
    const server = await start({ models: { slow: slow.model, echo }, exitTimeoutMs: 50_000 });
    const client = connect(server, transport);
    const call = client.infer("slow", x(5));
    await slow.started;
    const closing = server.shutdown();
    expect([await client.isServerReady(), await client.isModelReady("echo")]).toEqual([false, false]);
    expect(await failure(client.infer("echo", x(1), { retry: false }))).toMatchObject({
      code: "UNAVAILABLE",
      details: expect.stringContaining("Server is stopping"),
    });
    events.push("released");
    slow.release();
    expect((await call).outputs).toEqual({ Y: x(5).X });
    expect(await closing).toBe(true);
    expect(events).toEqual(["released", "finalized"]);
    await Promise.all([server.close(), server.close()]);
    await expect(client.infer("echo", x(1), { retry: false })).rejects.toThrow(/closed|UNAVAILABLE/);
  });

  it("cancels what outlasts the timeout", async () => {
    const slow = gated();
    const server = await start({ models: { slow: slow.model }, exitTimeoutMs: 20 });
    const call = failure(connect(server, transport).infer("slow", x(5)));
    await slow.started;
    void slow.aborted.then(() => slow.release());
    expect(await server.shutdown()).toBe(false);
    expect(await call).toMatchObject({ code: "UNAVAILABLE", details: expect.stringContaining("Exit timeout expired") });
  });
});

describe("closing", () => {
  it("lets a request in flight call other models", async () => {
    const slow = gated();
    const caller = defineModel({
      inputs,
      outputs,
      async execute(_, { client }) {
        await client.infer("slow", x(1));
        return (await client.infer("echo", x(9))).outputs;
      },
    });
    const server = await start({ models: { slow: slow.model, echo, caller }, exitTimeoutMs: 50_000 });
    const call = valueOf(server, "caller");
    await slow.started;
    const closing = server.close();
    slow.release();
    expect(await call).toBe(9);
    await closing;
  });

  it("lets a live sequence go on when asked to, and starts no other", async () => {
    const server = await start({ models: { accumulate }, drainSequences: true, exitTimeoutMs: 50_000 });
    await valueOf(server, "accumulate", { sequence: { id: 1, start: true } });
    const closing = server.shutdown();
    await expect(valueOf(server, "accumulate", { sequence: { id: 2, start: true }, retry: false })).rejects.toThrow(
      "Server is stopping",
    );
    expect(await valueOf(server, "accumulate", { sequence: { id: 1, end: true } })).toBe(2);
    expect(await closing).toBe(true);
  });

  it.each(["initialize", "finalize"])("leaves no model process behind that is stuck in %s", async (hook) => {
    const stuck = `${hook}({ log }) { log.error("stuck " + process.pid); return new Promise(() => {}); },`;
    const logger = memoryLog();
    const repository = writeTree({ "m/1/model.mjs": constant(1, stuck) });
    const server = await start({ repository, logger, modelControlMode: "explicit", exitTimeoutMs: 0 });
    const processId = () => Number(/stuck (\d+)/.exec(logger.lines.join())?.[1]);
    const changing = server.client.loadModel("m").then(() => server.client.unloadModel("m"));
    const settled = Promise.allSettled([changing]);
    await vi.waitFor(() => expect(processId()).toBeGreaterThan(0), { timeout: 50_000 });
    expect(await server.shutdown()).toBe(false);
    await settled;
    await vi.waitFor(() => expect(() => process.kill(processId(), 0)).toThrow("ESRCH"), { timeout: 5000 });
  });

  it("waits for no idle stream, open sequence or abandoned call", async () => {
    const stuck = gated();
    const server = await start({ models: { accumulate, echo, stuck: stuck.model }, exitTimeoutMs: 50_000 });
    await valueOf(server, "accumulate", { sequence: { id: 1, start: true } });
    const controller = new AbortController();
    const abandoned = failure(valueOf(server, "stuck", { signal: controller.signal }));
    await stuck.started;
    controller.abort();
    await abandoned;
    await using client = new GrpcClient(server.grpcAddress);
    await collect(client.openStream().send("echo", x(1)));
    expect(await server.shutdown()).toBe(true);
  });
});
