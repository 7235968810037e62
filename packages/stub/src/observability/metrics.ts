import { cpus, freemem, totalmem } from "node:os";
import type { Registry } from "prom-client";
import { CustomMetrics } from "./custom-metrics.js";
import { type MeasuredModel, type MetricsOptions, modelRegistry } from "./model-metrics.js";
import { collect, prometheus, renderMetrics } from "./prometheus.js";

/** What has gone wrong with a model since it was first asked to load. A reload does not reset it. */
export interface ModelEventCounts extends Pick<MeasuredModel, "name" | "namespace"> {
  loadFailures: number;
  restarts: number;
}

/** What the metrics need of the model table. */
export interface MeasuredTable {
  ready(): readonly MeasuredModel[];
  eventCounts(): readonly ModelEventCounts[];
}

/** What the metrics need of the response cache. */
export interface MeasuredCache {
  /** The share of its bytes that is in use, from 0 to 1. */
  readonly utilization: number;
  readonly entryCount: number;
  readonly counts: { readonly hits: number; readonly misses: number; readonly evictions: number };
}

const EVENTS = [
  ["loadFailures", "xinfer_model_load_failures_total", "Loads and reloads that failed"],
  ["restarts", "xinfer_model_restarts_total", "Model processes that died or were killed"],
] as const;

/** The server's Prometheus metrics, under Triton's names where it has them. */
export class Metrics {
  readonly custom = new CustomMetrics();
  readonly #options: MetricsOptions;
  readonly #table: MeasuredTable;
  readonly #cache: MeasuredCache | undefined;
  readonly #models = new WeakMap<MeasuredModel, Registry>();
  #server: Registry | undefined;
  #cpu = { atMs: -Infinity, busy: 0, total: 0, utilization: 0 };

  constructor(options: MetricsOptions, table: MeasuredTable, cache: MeasuredCache | undefined) {
    this.#options = options;
    this.#table = table;
    this.#cache = cache;
  }

  /** Starts to keep a model's latency distributions, if any are switched on. Its other metrics can wait for a scrape. */
  watch(model: MeasuredModel): void {
    if (this.#options.histogramLatencies || this.#options.summaryLatencies) this.#registryOf(model);
  }

  /** Everything, in Prometheus's text format. */
  async render(): Promise<string> {
    const registries = this.#table.ready().map((model) => this.#registryOf(model));
    registries.push((this.#server ??= this.#serverRegistry()));
    const snapshots = await Promise.all([
      ...registries.map((registry) => registry.getMetricsAsJSON()),
      this.custom.snapshots(),
    ]);
    return renderMetrics(snapshots.flat().filter(({ values }) => values.length > 0));
  }

  #registryOf(model: MeasuredModel): Registry {
    if (!this.#models.has(model)) this.#models.set(model, modelRegistry(model, this.#options));
    return this.#models.get(model)!;
  }

  #serverRegistry(): Registry {
    const registry = new (prometheus().Registry)();
    const gauge = (name: string, help: string, read: () => number) => collect(registry, "Gauge", { name, help }, read);
    // These are present from 0, since an alert on a counter's increase cannot see its first sample.
    for (const [event, name, help] of EVENTS) {
      collect(registry, "Counter", { name, help, labelNames: ["model", "namespace"] }, () =>
        this.#table
          .eventCounts()
          .map(
            ({ name: model, namespace, [event]: count }) =>
              [{ model, ...(namespace && { namespace }) }, count] as const,
          ),
      );
    }
    const cache = this.#cache;
    if (cache) {
      gauge("nv_cache_util", "The share of the response cache in use, from 0 to 1", () => cache.utilization);
      gauge("nv_cache_num_entries", "Responses in the cache", () => cache.entryCount);
      gauge("nv_cache_num_lookups", "Requests looked up in the cache", () => cache.counts.hits + cache.counts.misses);
      gauge("nv_cache_num_hits", "Lookups that found a response", () => cache.counts.hits);
      gauge("nv_cache_num_misses", "Lookups that found none", () => cache.counts.misses);
      gauge("nv_cache_num_evictions", "Responses dropped to make room", () => cache.counts.evictions);
    }
    if (this.#options.cpu !== false) {
      gauge("nv_cpu_utilization", "The machine's CPU use, from 0 to 1", () => this.#cpuUtilization());
      gauge("nv_cpu_memory_total_bytes", "The machine's memory", totalmem);
      gauge("nv_cpu_memory_used_bytes", "The machine's memory in use", () => totalmem() - freemem());
    }
    return registry;
  }

  #cpuUtilization(): number {
    const atMs = performance.now();
    if (atMs - this.#cpu.atMs < (this.#options.intervalMs ?? 2000)) return this.#cpu.utilization;
    let busy = 0;
    let total = 0;
    for (const { times } of cpus()) {
      const working = times.user + times.nice + times.sys + times.irq;
      busy += working;
      total += working + times.idle;
    }
    const utilization = total > this.#cpu.total ? (busy - this.#cpu.busy) / (total - this.#cpu.total) : 0;
    this.#cpu = { atMs, busy, total, utilization };
    return utilization;
  }
}
