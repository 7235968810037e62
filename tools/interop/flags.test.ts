// The same flags, given to the real Triton and to `xinfer serve`, restrict the same calls and trace the same requests.
import { GrpcClient } from "@x/grpc";
import { HttpClient, type InferenceError, tensor } from "@x/http";
import { afterAll, beforeAll, describe, expect, test, vi } from "vitest";
import { type Collector, startCollector } from "../collector.js";
import type { Peer } from "./peers/peer.js";
import { adder, removeScratch, TWINS } from "./twins.js";

const X = tensor(Int32Array.of(1));
const ADMIN = "model-repository,model-config,shared-memory,statistics,trace,logging,metadata";
const ROUTES = {
  admin: [
    "GET /v2",
    "GET /v2/models/m",
    "GET /v2/models/m/config",
    "GET /v2/models/m/stats",
    "GET /v2/models/stats",
    "GET /v2/trace/setting",
    "GET /v2/models/m/trace/setting",
    "GET /v2/logging",
    "GET /v2/systemsharedmemory/status",
    "GET /v2/cudasharedmemory/status",
    "POST /v2/systemsharedmemory/unregister",
    "POST /v2/repository/index",
    "POST /v2/repository/models/m/unload",
  ],
  user: ["POST /v2/models/m/infer", "POST /v2/models/m/generate", "POST /v2/models/m/generate_stream"],
  open: ["GET /v2/health/live", "GET /v2/health/ready", "GET /v2/models/m/ready"],
};

afterAll(removeScratch);

describe.each(TWINS)("$name", (twin) => {
  let server: Peer;
  let collector: Collector;

  beforeAll(async () => {
    collector = await startCollector();
    const tracing = ["mode=opentelemetry", "level=TIMESTAMPS", "rate=1000"];
    const exporting = [
      `url=${collector.url}`,
      "resource=service.name=search",
      "resource=team=a",
      "bsp_schedule_delay=50",
    ];
    server = await twin.start([
      `--model-repository=${twin.repository({ m: adder(1) })}`,
      ...["--http-restricted-api", "--grpc-restricted-protocol"].flatMap((flag) => [
        `${flag}=${ADMIN}:admin=a1`,
        `${flag}=inference:user=u1`,
      ]),
      ...[...tracing, ...exporting.map((setting) => `opentelemetry,${setting}`)].map(
        (setting) => `--trace-config=${setting}`,
      ),
    ]);
    return () => server.close().finally(() => collector[Symbol.dispose]());
  });

  /** The routes that answer 403, each with its error. */
  async function refused(headers: Record<string, string>): Promise<string[]> {
    const refusals: string[] = [];
    for (const route of Object.values(ROUTES).flat()) {
      const [method, path] = route.split(" ") as [string, string];
      const response = await fetch(`http://${server.httpAddress}${path}`, {
        method,
        headers: { ...headers, connection: "close" },
      });
      const text = await response.text();
      if (response.status === 403) refusals.push(`${route}: ${(JSON.parse(text) as { error: string }).error}`);
    }
    return refusals;
  }

  test("a restricted HTTP route needs its own group's header", async () => {
    const expecting = (key: "admin" | "user") =>
      ROUTES[key].map((route) => `${route}: This API is restricted, expecting header '${key}'`);
    expect(await refused({})).toEqual([...expecting("admin"), ...expecting("user")]);
    expect(await refused({ admin: "u1", user: "u1" })).toEqual(expecting("admin"));
    expect(await refused({ Admin: "a1", user: "u" })).toEqual(expecting("user"));
  });

  test("a restricted gRPC method needs its own group's metadata", async () => {
    async function outcomes(headers: Record<string, string>): Promise<unknown[]> {
      await using client = new GrpcClient(server.grpcAddress, { headers, retry: false });
      const streamed = async () => {
        for await (const _ of client.inferStream("m", { X }));
      };
      const calls = [client.isModelReady("m"), client.getModelRepositoryIndex(), client.infer("m", { X }), streamed()];
      return await Promise.all(
        calls.map((call) =>
          call.then(
            () => "OK",
            (error: InferenceError) => error.message,
          ),
        ),
      );
    }
    const expecting = (key: string): unknown =>
      expect.stringMatching(
        `^UNAVAILABLE.*This protocol is restricted, expecting header 'triton-grpc-protocol-${key}'`,
      );
    expect(await outcomes({ admin: "a1" })).toEqual(["OK", expecting("admin"), expecting("user"), expecting("user")]);
    expect(await outcomes({ "triton-grpc-protocol-admin": "a", "triton-grpc-protocol-user": "u1" })).toEqual([
      "OK",
      expecting("admin"),
      "OK",
      "OK",
    ]);
    expect((await outcomes({ "triton-grpc-protocol-admin": "a1" }))[1]).toBe("OK");
  });

  test("every request with a sampled trace context is traced, under the given resource", async () => {
    const traceId = "a".repeat(32);
    const context = { traceparent: `00-${traceId}-${"b".repeat(16)}-01`, tracestate: "vendor=7" };
    await using http = new HttpClient(server.httpAddress, { headers: { ...context, user: "u1" } });
    await using grpc = new GrpcClient(server.grpcAddress, {
      headers: { ...context, "triton-grpc-protocol-user": "u1" },
    });
    for (let call = 0; call < 10; call++) await Promise.all([http.infer("m", { X }), grpc.infer("m", { X })]);
    const ofModel = () => collector.spans.filter(({ name }) => name === "m");
    await vi.waitFor(() => expect(ofModel()).toHaveLength(20), 60_000);
    for (const span of ofModel()) {
      expect(span).toMatchObject({
        traceId,
        kind: 2,
        traceState: "vendor=7",
        attributes: { "triton.model_name": "m" },
        resource: { "service.name": "search", team: "a" },
      });
    }
  });
});
