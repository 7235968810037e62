// The same calls to the real Triton and to our server leave the same metrics and the same trace.
import { appendFile, mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { GrpcClient } from "@x/grpc";
import { HttpClient, tensor } from "@x/http";
import { serve } from "@x/stub";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { stageRepository } from "../conformance/repository.js";
import { freePorts } from "../ports.js";
import { startTriton } from "./peers/triton.js";

const CACHE_BYTES = 1 << 20;
/** Triton's memory pool, the timings inside its cache library, and its summaries of those. */
const ONLY_TRITON = /^nv_pinned_|^nv_cache_(lookup|insertion)_duration|^nv_cache_\w+_summary/;
/** Our own, one that is newer than this Triton, and the summaries that it leaves out for a model with a cache. */
const ONLY_OURS = /^xinfer_|^nv_model_load_duration|^nv_inference_request_summary_us.*identity/;
const MEASURED = /_us\{|_us_sum|_duration_per_model|^nv_cpu_|^nv_cache_util/;

interface Observed {
  /** Each family's type and each series, with its value unless that is a measurement. */
  readonly metrics: string[];
  /** The names of the timestamps of one call over HTTP and one over gRPC. */
  readonly timestamps: string[][];
}

let folder: string;
let triton: Observed;
let ours: Observed;

async function stage(backend: "node" | "python"): Promise<string> {
  const repository = join(folder, backend);
  await stageRepository(repository, backend, ["simple", "pipeline", "identity"]);
  const extra = `\nresponse_cache { enable: true }\nmetric_tags { key: "team" value: "a" }\n`;
  await appendFile(join(repository, "identity", "config.pbtxt"), extra);
  return repository;
}

async function observe(
  server: { httpAddress: string; grpcAddress: string },
  metricsAddress: string,
  traceFile: string,
): Promise<Observed> {
  await using http = new HttpClient(server.httpAddress);
  await using grpc = new GrpcClient(server.grpcAddress);
  const rows = tensor(new Int32Array(32), { shape: [2, 16] });
  const timestamps: string[][] = [];
  for (const [index, client] of [http, grpc].entries()) {
    await client.infer("simple", { INPUT0: rows, INPUT1: rows });
    const read = async () => JSON.parse(await readFile(`${traceFile}.${index}`, "utf8")) as unknown;
    const records = (await vi.waitFor(read, 30_000)) as { timestamps?: { name: string }[] }[];
    timestamps.push(
      records
        .flatMap((record) => record.timestamps ?? [])
        .map(({ name }) => name)
        .sort(),
    );
  }
  await grpc.infer("pipeline", { INPUT0: rows, INPUT1: rows });
  for (let count = 0; count < 3; count++) await http.infer("identity", { INPUT0: tensor(Float32Array.of(1)) });
  // Triton's cache reports on a timer.
  const text = await vi.waitFor(async () => {
    const scraped = await (await fetch(`http://${metricsAddress}/metrics`)).text();
    expect(scraped).toContain("nv_cache_num_hits 2");
    return scraped;
  }, 30_000);
  const lines = text.split("\n").filter((line) => line !== "" && !line.startsWith("# HELP"));
  const metrics = lines.map((line) => (MEASURED.test(line) ? line.replace(/ \S+$/, "") : line.replace("# TYPE ", "")));
  return { metrics: metrics.sort(), timestamps };
}

beforeAll(async () => {
  folder = await mkdtemp(join(tmpdir(), "xinfer-observability-"));
  const [tritonTrace, ourTrace] = [join(folder, "triton.json"), join(folder, "ours.json")];
  const [port] = await freePorts(1);
  const tracing = [`triton,file=${tritonTrace}`, "triton,log-frequency=1", "level=TIMESTAMPS", "rate=1"];
  await using peer = await startTriton({
    repository: await stage("python"),
    args: [
      "--allow-metrics=true",
      "--metrics-address=127.0.0.1",
      `--metrics-port=${port}`,
      "--metrics-config=summary_latencies=true",
      `--cache-config=local,size=${CACHE_BYTES}`,
      ...tracing.map((setting) => `--trace-config=${setting}`),
    ],
  });
  triton = await observe(peer, `127.0.0.1:${port}`, tritonTrace);
  await using server = await serve({
    repository: await stage("node"),
    metrics: { summaryLatencies: true },
    cacheBytes: CACHE_BYTES,
    trace: { file: ourTrace, logFrequency: 1, level: "TIMESTAMPS", rate: 1 },
  });
  ours = await observe(server, server.metricsAddress, ourTrace);
});

afterAll(() => rm(folder, { recursive: true, force: true }));

test("the metrics have Triton's names, types, labels and counts", () => {
  expect(ours.metrics).toContain('nv_inference_count{model="simple",version="1"} 8');
  expect(ours.metrics.filter((line) => !ONLY_OURS.test(line))).toEqual(
    triton.metrics.filter((line) => !ONLY_TRITON.test(line)),
  );
});

test("a trace has Triton's timestamps", () => {
  expect(ours.timestamps).toEqual(triton.timestamps);
});
