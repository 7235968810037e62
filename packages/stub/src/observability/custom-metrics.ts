import { invalidArgument, messageOf, quote } from "@x/protocol/internal";
import type { MetricFamily, MetricUpdate } from "@x/runtime/internal";
import type { Counter, Gauge, Histogram } from "prom-client";
import { inOrder, INSTANCE_LABEL, type SeriesLabels, prometheus, type Snapshot } from "./prometheus.js";

interface Series {
  /** A metric of its own, since prom-client fixes a metric's label names and a model need not. */
  readonly metric: Counter | Gauge | Histogram;
  readonly labels: SeriesLabels;
  /** The ids of the models that have updated it. */
  readonly owners: Set<string>;
  /** Of a counter or a gauge. prom-client gives it only as a promise. */
  value: number;
}

interface Family {
  readonly family: MetricFamily;
  readonly byLabels: Map<string, Series>;
}

const ACTIONS = { counter: ["add"], gauge: ["add", "set"], histogram: ["observe"] };
const SERVER_NAMES = /^nv_(inference|cache|cpu|model_load)_|^xinfer_model_(load_failures|restarts|process)_/;
// A label that holds a request's id would otherwise fill the server's memory.
const MAX_SERIES = 10_000;

/** The metrics that models define. They live in the server, so they outlast a model's restart and its reload. */
export class CustomMetrics {
  readonly #families = new Map<string, Family>();

  /** Applies a change that the model with the id `owner` asks for. */
  update(owner: string, { family, labels: given, action, value }: MetricUpdate): void {
    try {
      if (action === "remove") return this.#remove(family.name, keyOf(given));
      if (!ACTIONS[family.kind].includes(action)) throw new Error(`a ${family.kind} cannot ${action}`);
      const series = this.#series(family, given);
      const { metric, labels } = series;
      if (action === "observe") (metric as Histogram).observe(labels, value);
      else if (action === "set") (metric as Gauge).set(labels, value);
      else (metric as Counter).inc(labels, value);
      series.value = action === "set" ? value : series.value + value;
      series.owners.add(owner);
    } catch (cause) {
      throw invalidArgument(`cannot update metric ${quote(family.name)}: ${messageOf(cause)}`, { cause });
    }
  }

  /** The value of a counter or a gauge. 0 for a series that does not exist. */
  read({ name }: MetricFamily, labels: SeriesLabels): number {
    return this.#families.get(name)?.byLabels.get(keyOf(labels))?.value ?? 0;
  }

  /**
   * Drops the series of what a model no longer has: those of instances that are not `left`, or all of them if none is.
   * A series that another model updates too stays.
   */
  release(owner: string, left: readonly { readonly version: string; readonly name: string }[]): void {
    const isLeft = ({ [INSTANCE_LABEL]: instance, version }: SeriesLabels): boolean =>
      left.some((one) => instance === undefined || (one.name === instance && one.version === (version ?? one.version)));
    for (const [name, { byLabels }] of this.#families) {
      for (const [key, { labels, owners }] of byLabels) {
        if (!owners.has(owner) || isLeft(labels)) continue;
        owners.delete(owner);
        if (owners.size === 0) this.#remove(name, key);
      }
    }
  }

  snapshots(): Promise<Snapshot[]> {
    const series = [...this.#families.values()].flatMap(({ byLabels }) => [...byLabels.values()]);
    return Promise.all(series.map(({ metric }) => metric.get()));
  }

  #remove(name: string, key: string): void {
    const series = this.#families.get(name)?.byLabels;
    if (series?.delete(key) && series.size === 0) this.#families.delete(name);
  }

  #series(family: MetricFamily, given: SeriesLabels): Series {
    const { name, kind, buckets } = family;
    const known = this.#families.get(name) ?? this.#newFamily(family);
    if (known.family.kind !== kind) throw new Error(`it already exists as a ${known.family.kind}`);
    if (String(known.family.buckets) !== String(buckets)) throw new Error("it already exists with other buckets");
    const key = keyOf(given);
    let series = known.byLabels.get(key);
    if (series) return series;
    const labels = Object.fromEntries(present(given));
    const labelNames = Object.keys(labels);
    const reserved = labelNames.find((label) => label.startsWith("__") || (kind === "histogram" && label === "le"));
    if (reserved) throw new Error(`Prometheus reserves the label ${quote(reserved)}`);
    if (known.byLabels.size >= MAX_SERIES)
      throw new Error(`it has ${MAX_SERIES} sets of labels already; use fewer values`);
    series = { metric: createMetric(known.family, labelNames), labels, owners: new Set(), value: 0 };
    known.byLabels.set(key, series);
    this.#families.set(name, known);
    return series;
  }

  #newFamily(family: MetricFamily): Family {
    if (SERVER_NAMES.test(family.name)) throw new Error("its name is reserved for the server's own metrics");
    const names = lineNames(family);
    for (const { family: other } of this.#families.values()) {
      if (lineNames(other).some((name) => names.includes(name)))
        throw new Error(`its lines would share a name with those of ${other.kind} ${quote(other.name)}`);
    }
    return { family, byLabels: new Map() };
  }
}

/** To Prometheus an empty label is a missing one, and it refuses a scrape that has a series twice. */
function present(labels: SeriesLabels): [string, string][] {
  return inOrder(labels).filter(([, value]) => value !== "");
}

function keyOf(labels: SeriesLabels): string {
  return JSON.stringify(present(labels));
}

function lineNames({ name, kind }: MetricFamily): string[] {
  return kind === "histogram" ? [name, `${name}_bucket`, `${name}_sum`, `${name}_count`] : [name];
}

function createMetric({ name, kind, help, buckets }: MetricFamily, labelNames: string[]): Series["metric"] {
  const { Counter, Gauge, Histogram } = prometheus();
  const options = { name, help: help || name, labelNames, registers: [] };
  if (kind === "histogram") return new Histogram(buckets ? { ...options, buckets: [...buckets] } : options);
  return kind === "gauge" ? new Gauge(options) : new Counter(options);
}
