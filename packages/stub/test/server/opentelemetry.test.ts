import { existsSync } from "node:fs";
import type { TraceOptions } from "@x/stub";
import { expect, it, onTestFinished, vi } from "vitest";
import { type Collector, startCollector } from "../../../../tools/collector.js";
import { connect, echo, failure, memoryLog, start, through, valueOf, writeTree, x } from "./support.js";

const [TRACE_ID, CALLER_ID] = ["a".repeat(32), "b".repeat(16)];
const [INTERNAL, SERVER] = [1, 2];
const context = (flags: string) => ({ traceparent: `00-${TRACE_ID}-${CALLER_ID}-${flags}`, tracestate: "vendor=7" });
const broken = { ...echo, execute: () => Promise.reject(new Error("no")) };

function traced({ url }: Pick<Collector, "url">, trace: TraceOptions = {}, logger = memoryLog()) {
  return start({
    models: { echo, broken, outer: through("echo") },
    trace: { mode: "opentelemetry", url, level: "TIMESTAMPS", ...trace },
    logger,
  });
}

it.each([
  ["http", { "http.request.method": "POST", "http.response.status_code": 200 }],
  ["grpc", { "rpc.method": "inference.GRPCInferenceService/ModelInfer", "rpc.response.status_code": "OK" }],
] as const)("a request over %s joins its caller's trace, with its steps inside", async (transport, attributes) => {
  using collector = await startCollector();
  const server = await traced(collector);
  await connect(server, transport).infer("outer", x(1), { id: "r", headers: context("01") });
  await server.close();
  const trace = { traceId: TRACE_ID, traceState: "vendor=7" };
  expect(collector.spans).toMatchObject([
    {
      ...trace,
      name: "outer",
      kind: SERVER,
      parentSpanId: CALLER_ID,
      attributes: { ...attributes, "triton.request_id": "r" },
    },
    { ...trace, name: "echo", kind: INTERNAL, parentSpanId: collector.spans[0]!.spanId },
  ]);
});

it.each<[string, TraceOptions, string, number]>([
  ["a sampled context is traced whatever the rate", { rate: 1000 }, "01", 20],
  ["a sampled context is traced at rate 0 and count 0", { rate: 0, count: 0 }, "01", 20],
  ["a context that is not sampled follows the rate", { rate: 10 }, "00", 2],
  ["a malformed context follows the rate", { rate: 10 }, "zz", 2],
  ["nothing is traced at level OFF", { level: "OFF", rate: 1 }, "01", 0],
])("%s", async (_, settings, flags, spans) => {
  using collector = await startCollector();
  const server = await traced(collector, settings);
  const client = connect(server, "http");
  for (let call = 0; call < 20; call++) await client.infer("echo", x(1), { headers: context(flags) });
  await server.close();
  expect(collector.spans).toHaveLength(spans);
});

it("a sampled context does not fill a trace file", async () => {
  const file = `${writeTree({})}/trace.json`;
  const server = await start({ models: { echo }, trace: { file, level: "TIMESTAMPS" } });
  await connect(server, "http").infer("echo", x(1), { headers: context("01") });
  await server.close();
  expect(existsSync(file)).toBe(false);
});

it("a failed request's span has its code", async () => {
  using collector = await startCollector();
  const server = await traced(collector, { rate: 1 });
  await failure(valueOf(server, "broken"));
  await server.close();
  expect(collector.spans).toMatchObject([{ status: { code: 2 }, attributes: { "error.type": "INTERNAL" } }]);
});

it("the options win over OpenTelemetry's variables, which win over the defaults", async () => {
  using collector = await startCollector();
  onTestFinished(() => void vi.unstubAllEnvs());
  vi.stubEnv("OTEL_EXPORTER_OTLP_ENDPOINT", new URL(collector.url).origin);
  vi.stubEnv("OTEL_SERVICE_NAME", "search");
  vi.stubEnv("OTEL_RESOURCE_ATTRIBUTES", "team=a,zone=b");
  const server = await traced(collector, { url: undefined, rate: 1, resource: { zone: "c" } });
  await valueOf(server, "echo");
  expect(await server.client.getTraceSettings()).toMatchObject({ url: collector.url });
  await server.close();
  expect(collector.spans).toMatchObject([{ resource: { "service.name": "search", team: "a", zone: "c" } }]);
});

it("a collector that refuses spans is logged, and fails no request", async () => {
  using collector = await startCollector(400);
  const logger = memoryLog();
  const server = await traced(collector, { rate: 1 }, logger);
  expect(await valueOf(server, "echo")).toBe(1);
  await server.close();
  expect(logger.lines).toContainEqual(expect.stringMatching(/^error: Could not export 1 spans/));
});
