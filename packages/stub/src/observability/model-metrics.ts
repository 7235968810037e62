import { readFile } from "node:fs/promises";
import type { ModelConfig } from "@x/protocol";
import type { ModelInstance } from "@x/runtime/internal";
import type { Histogram, Registry, Summary } from "prom-client";
import type { Duration, LatencyKind, ModelStats } from "./model-stats.js";
import { collect, INSTANCE_LABEL, type SeriesLabels, prometheus } from "./prometheus.js";

/** Which metrics are kept. These are the settings of Triton's `--metrics-config`. */
export interface MetricsOptions {
  /** The `nv_inference_*_duration_us` counters. On by default. */
  readonly counterLatencies?: boolean | undefined;
  /** `nv_inference_first_response_histogram_ms`, for decoupled models. */
  readonly histogramLatencies?: boolean | undefined;
  /** The `nv_inference_*_summary_us` summaries. */
  readonly summaryLatencies?: boolean | undefined;
  readonly summaryQuantiles?: readonly number[] | undefined;
  /** The machine's `nv_cpu_*` gauges. On by default. */
  readonly cpu?: boolean | undefined;
  /** The shortest time over which CPU use is averaged. 2000 by default. */
  readonly intervalMs?: number | undefined;
}

/** What the metrics need of a loaded model version. */
export interface MeasuredModel {
  readonly name: string;
  readonly version: string;
  /** Its repository, under namespacing. */
  readonly namespace: string | undefined;
  readonly config: ModelConfig;
  readonly stats: ModelStats;
  readonly instances: readonly Pick<ModelInstance, "name" | "processId">[];
  /** Requests that were accepted and have not begun to run. */
  readonly pendingCount: number;
}

const FIRST_RESPONSE = "nv_inference_first_response_histogram_ms";
const STEPS = [
  ["request", "success", "handling successful requests"],
  ["queue", "queue", "waiting in the queue"],
  ["compute_input", "computeInput", "preparing inputs"],
  ["compute_infer", "computeInfer", "running the model"],
  ["compute_output", "computeOutput", "extracting outputs"],
] as const;

const microseconds = ({ totalMs }: Duration): number => Math.round(totalMs * 1000);

/** One model version's metrics. Each has a registry of its own, since label names and buckets vary by model. */
export function modelRegistry(model: MeasuredModel, options: MetricsOptions): Registry {
  const registry = new (prometheus().Registry)();
  registry.setDefaultLabels(labelsOf(model));
  addCounters(registry, model, options);
  addGauges(registry, model);
  addDistributions(registry, model, options);
  return registry;
}

function addCounters(registry: Registry, { stats, config }: MeasuredModel, options: MetricsOptions): void {
  const { requests } = stats;
  const count = (name: string, help: string, read: () => number) => collect(registry, "Counter", { name, help }, read);
  count("nv_inference_request_success", "Requests that succeeded", () => requests.success.count);
  const failures = { name: "nv_inference_request_failure", help: "Requests that failed", labelNames: ["reason"] };
  collect(registry, "Counter", failures, () =>
    Object.entries(stats.failures).map(([reason, value]) => [{ reason }, value] as const),
  );
  count("nv_inference_count", "Batch items computed, without cache hits", () => stats.inferenceCount);
  count("nv_inference_exec_count", "Runs of the model, without cache hits", () => stats.executionCount);
  for (const [kind, key, activity] of options.counterLatencies === false ? [] : STEPS)
    count(`nv_inference_${kind}_duration_us`, `Microseconds spent ${activity}`, () => microseconds(requests[key]));
  if (!config.responseCache?.enable) return;
  const { cacheHit, cacheMiss } = requests;
  count("nv_cache_num_hits_per_model", "Requests answered from the cache", () => cacheHit.count);
  count("nv_cache_hit_duration_per_model", "Microseconds spent on cache hits", () => microseconds(cacheHit));
  count("nv_cache_num_misses_per_model", "Requests not found in the cache", () => cacheMiss.count);
  count("nv_cache_miss_duration_per_model", "Microseconds spent on cache misses", () => microseconds(cacheMiss));
}

function addGauges(registry: Registry, model: MeasuredModel): void {
  const gauge = (name: string, help: string, read: () => number) => collect(registry, "Gauge", { name, help }, read);
  gauge("nv_inference_pending_request_count", "Requests waiting to run", () => model.pendingCount);
  gauge("nv_model_load_duration_secs", "Seconds that loading took", () => model.stats.loadMs / 1000);
  const memory = {
    name: "xinfer_model_process_resident_memory_bytes",
    help: "Resident memory of a model process",
    labelNames: [INSTANCE_LABEL],
  };
  collect(registry, "Gauge", memory, async () => {
    const { instances } = model;
    const sizes = await Promise.all(instances.map(({ processId }) => residentBytes(processId)));
    return instances.flatMap(({ name }, index) =>
      sizes[index] ? [[{ [INSTANCE_LABEL]: name }, sizes[index]] as const] : [],
    );
  });
}

function addDistributions(registry: Registry, { config, stats }: MeasuredModel, options: MetricsOptions): void {
  const { histogramLatencies, summaryLatencies, summaryQuantiles = [0.5, 0.9, 0.95, 0.99, 0.999] } = options;
  const { Histogram, Summary } = prometheus();
  const registers = [registry];
  const metrics = new Map<LatencyKind, Histogram | Summary>();
  if (histogramLatencies && config.modelTransactionPolicy?.decoupled) {
    const control = config.modelMetrics?.metricControl.find((one) => one.metricIdentifier?.family === FIRST_RESPONSE);
    const buckets = [...(control?.histogramOptions?.buckets ?? [100, 500, 2000, 5000])];
    const help = "Milliseconds from a request to its first response";
    metrics.set("first_response", new Histogram({ name: FIRST_RESPONSE, help, buckets, registers }));
  }
  for (const [kind, , activity] of summaryLatencies ? STEPS : []) {
    const naming = { name: `nv_inference_${kind}_summary_us`, help: `Microseconds spent ${activity}` };
    const window = { percentiles: [...summaryQuantiles], maxAgeSeconds: 60, ageBuckets: 5 };
    metrics.set(kind, new Summary({ ...naming, ...window, registers }));
  }
  if (metrics.size > 0)
    stats.observer = (kind, ms) => metrics.get(kind)?.observe(kind === "first_response" ? ms : ms * 1000);
}

/** Asked of the kernel, so that a process that is busy or stuck is measured too. 0 without a process, or without Linux. */
async function residentBytes(processId: number | undefined): Promise<number> {
  if (processId === undefined) return 0;
  const status = await readFile(`/proc/${processId}/status`, "latin1").catch(() => "");
  return Number(/^VmRSS:\s*(\d+) kB/m.exec(status)?.[1] ?? 0) * 1024;
}

function labelsOf({ name, version, namespace, config }: MeasuredModel): SeriesLabels {
  const labels: Record<string, string> = { model: name, version, ...(namespace !== undefined && { namespace }) };
  for (const [key, value] of Object.entries(config.metricTags)) {
    // Prometheus allows only these characters in a label's name, and keeps two leading underscores for itself.
    labels[`_${key.replace(/\W/g, "_").replace(/^_+/, "")}`] = value;
  }
  return labels;
}
