import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { createTraceState, SpanKind, SpanStatusCode } from "@opentelemetry/api";
import {
  BasicTracerProvider,
  InMemorySpanExporter,
  SamplingDecision,
  SimpleSpanProcessor,
} from "@opentelemetry/sdk-trace-base";
import { type TraceEvent, Tracer } from "@x/client";
import { openTelemetry } from "@x/client/opentelemetry";
import { SystemRegion } from "@x/shm";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { collect, failureOf, fakeClient, INPUTS, times } from "./support/fakes.js";
import { doubler, EVENTUALLY, row, startServer, WIRES } from "./support/servers.js";

const PARENT = `00-${"a".repeat(32)}-${"b".repeat(16)}`;

function stretches(tracer: Tracer): TraceEvent[] {
  return tracer.toJSON().traceEvents.filter(({ ph }) => ph === "X");
}

test("the buffer keeps the newest events, with short text and nothing but plain values", () => {
  const tracer = new Tracer({ maxEvents: 3 });
  const span = tracer.startSpan("call")!;
  for (let step = 0; step < 5; step++)
    span.record(`s${step}`, step, step + 1, { long: "x".repeat(1e6), INPUTS } as never);
  expect([stretches(tracer).map(({ name }) => name), tracer.droppedEvents]).toEqual([["s2", "s3", "s4"], 2]);
  expect(stretches(tracer)[0]!.args).toEqual({ long: "x".repeat(120), traceId: span.traceparent.slice(3, 35) });
  expect(span.traceparent).toMatch(/^00-[\da-f]{32}-[\da-f]{16}-01$/);
});

test("a reused slot shows no fact of the event before, across pages", () => {
  const tracer = new Tracer({ maxEvents: 700 });
  const span = tracer.startSpan("call")!;
  for (let step = 0; step < 3500; step++) span.record("step", step, step, step < 2800 ? { old: 1, step } : { step });
  const traceId = span.traceparent.slice(3, 35);
  expect(stretches(tracer).map(({ args }) => args)).toEqual(times(700, (n) => ({ step: 2800 + n, traceId })));
});

test("sampling takes its share, and follows a caller's decision", () => {
  const tracer = new Tracer({ sampleRate: 0.25 });
  const taken = times(10_000, () => tracer.startSpan("call")).filter(Boolean).length;
  expect(Math.abs(taken - 2500)).toBeLessThan(400);
  expect(times(50, () => tracer.startSpan("call", {}, `${PARENT}-00`)).filter(Boolean)).toEqual([]);
  expect(times(50, () => tracer.startSpan("call", {}, `${PARENT}-01`)?.traceparent.slice(0, 35))).toEqual(
    times(50, () => PARENT.slice(0, 35)),
  );
});

test("a tracer that no server shares adds no header unless asked, and times a stream's first response", async () => {
  for (const propagate of [undefined, true]) {
    const tracer = new Tracer({ propagate });
    const { client, transport } = fakeClient({ tracer });
    await collect(client.inferStream("m", INPUTS));
    expect(Object.keys(transport.seen[0]!.call.headers ?? {})).toEqual(propagate ? ["traceparent"] : []);
    expect(stretches(tracer).map(({ name }) => name)).toEqual(["inferStream", "first response"]);
  }
});

test("OpenTelemetry without an SDK adds nothing to a call", async () => {
  const { client, transport } = fakeClient({ tracer: openTelemetry() });
  await client.infer("m", INPUTS);
  expect(transport.seen[0]!.call).toMatchObject({ headers: undefined, span: undefined });
});

test("OpenTelemetry sends a span's tracestate with its call", async () => {
  const traceState = createTraceState("vendor=7");
  const sampler = { shouldSample: () => ({ decision: SamplingDecision.RECORD_AND_SAMPLED, traceState }) };
  const tracer = new BasicTracerProvider({ sampler }).getTracer("test");
  const { client, transport } = fakeClient({ tracer: openTelemetry({ tracer }) });
  await client.infer("m", INPUTS);
  expect(transport.seen[0]!.call.headers).toMatchObject({ tracestate: "vendor=7" });
});

describe.each(WIRES)("$name", (wire) => {
  test("client and server share one timeline whose lanes nest, with no header in it", async () => {
    const tracer = new Tracer();
    const server = await startServer({ models: { double: doubler() }, tracer });
    const client = wire.connect(wire.address(server), { tracer, headers: { authorization: "Bearer top-secret" } });
    await Promise.all(times(10, (n) => client.infer("double", row(n))));
    const folder = await mkdtemp(join(tmpdir(), "xinfer-trace-"));
    onTestFinished(() => rm(folder, { recursive: true }));
    await tracer.save(join(folder, "trace.json"));
    const text = await readFile(join(folder, "trace.json"), "utf8");
    expect(text).not.toContain("top-secret");

    const events = (JSON.parse(text).traceEvents as Required<TraceEvent>[]).filter(({ ph }) => ph === "X");
    const traces = new Set(events.map(({ args }) => args["traceId"]));
    expect(traces.size).toBe(10);
    for (const trace of traces) {
      const names = events.filter(({ args }) => args["traceId"] === trace).map(({ name }) => name);
      expect(names).toEqual(expect.arrayContaining(["infer", "encode", "network", "queue", "compute", "decode"]));
    }
    const crosses = (a: Required<TraceEvent>, b: Required<TraceEvent>): boolean =>
      a.tid === b.tid && a.ts < b.ts && b.ts < a.ts + a.dur && a.ts + a.dur < b.ts + b.dur;
    expect(events.filter((a) => events.some((b) => crosses(a, b)))).toEqual([]);
  });

  test("with tracing on, tensors can be collected, buffers transferred and regions closed once a call ends", async () => {
    const tracer = new Tracer();
    const server = await startServer({
      models: { double: doubler(4096) },
      tracer,
      record: false,
      allowClientShm: true,
    });
    const client = wire.connect(wire.address(server), { tracer });
    const call = async (transfer: boolean): Promise<WeakRef<object>[]> => {
      const X = { datatype: "FP32" as const, shape: [1, 4096], data: new Float32Array(4096) };
      const Y = (await client.infer("double", { X }, { timeoutMs: 600_000 })).outputs["Y"]!;
      const buffers = [X.data.buffer, Y.toFloat32().buffer as ArrayBuffer];
      if (transfer) expect((structuredClone(buffers, { transfer: buffers }), X.data.length + Y.data.length)).toBe(0);
      return [X, Y, ...buffers].map((each) => new WeakRef(each));
    };
    await call(true);
    const references = await call(false);
    await vi.waitFor(async () => {
      await nextTurn();
      globalThis.gc!();
      expect(references.map((reference) => reference.deref() !== undefined)).toEqual([false, false, false, false]);
    }, EVENTUALLY);

    const region = SystemRegion.create({ byteSize: 4 * 4096 });
    await region.register(client);
    const X = region.tensor("FP32", [1, 4096]);
    const view = X.data;
    await client.infer("double", { X });
    await region.close();
    expect([view.length, stretches(tracer).length > 0]).toEqual([0, true]);
  });

  test("OpenTelemetry spans of client and server join one trace through traceparent", async () => {
    const exporter = new InMemorySpanExporter();
    const tracer = new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).getTracer("test");
    const server = await startServer({
      models: { double: doubler() },
      tracer: openTelemetry({ tracer }),
    });
    const client = wire.connect(wire.address(server), { tracer: openTelemetry({ tracer }) });
    await failureOf(client.infer("double", row(-1), { headers: { traceparent: `${PARENT}-01`, tracestate: "a=1" } }));
    const find = (wanted: SpanKind) => exporter.getFinishedSpans().find(({ kind }) => kind === wanted)!;
    await vi.waitFor(() => expect(find(SpanKind.SERVER)).toBeDefined(), EVENTUALLY);
    const ours = find(SpanKind.CLIENT);
    expect(ours).toMatchObject({
      name: "infer",
      attributes: {
        "xinfer.model": "double",
        "server.address": "127.0.0.1",
        "server.port": Number(wire.address(server).split(":")[1]),
        "error.type": ours.status.message,
      },
      status: { code: SpanStatusCode.ERROR },
    });
    expect([ours.spanContext().traceId, ours.parentSpanContext?.spanId]).toEqual(["a".repeat(32), "b".repeat(16)]);
    expect(find(SpanKind.SERVER).parentSpanContext?.spanId).toBe(ours.spanContext().spanId);
    for (const { attributes } of [ours, find(SpanKind.SERVER)])
      expect(attributes["rpc.system.name"] ?? attributes["network.protocol.name"]).toBe(
        wire.name.slice(0, 4).toLowerCase(),
      );
    expect(ours.spanContext().traceState?.serialize()).toBe("a=1");
    expect(Math.abs(ours.startTime[0] - Date.now() / 1000)).toBeLessThan(120);
  });
});
