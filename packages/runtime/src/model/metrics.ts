import { describeValue, invalidArgument, mapValues, quote } from "@x/protocol/internal";
import type { MetricFamily, MetricLabelValues, MetricUpdate } from "../contracts/host.js";

/** The labels of one series. */
export type MetricLabels = Readonly<Record<string, string | number | boolean>>;

/** How a metric is described. */
export interface MetricOptions {
  readonly help?: string | undefined;
  /** Labels that every update carries. */
  readonly labels?: MetricLabels | undefined;
  /** Gives each instance a series of its own, with the labels `model_instance` and `version`. Otherwise they share one. */
  readonly perInstance?: boolean | undefined;
}

/** What every kind of metric can do. */
export interface Metric {
  /** Deletes the series with these labels. A later update starts it again from 0. */
  remove(labels?: MetricLabels): void;
}

/** A total that only grows. */
export interface Counter extends Metric {
  increment(amount?: number, labels?: MetricLabels): void;
  /** The series' value in the server, which counts every instance's updates. 0 if it does not exist. */
  value(labels?: MetricLabels): Promise<number>;
}

/** A value that goes up and down. */
export interface Gauge extends Counter {
  set(value: number, labels?: MetricLabels): void;
}

/** A distribution of values. */
export interface Histogram extends Metric {
  observe(value: number, labels?: MetricLabels): void;
}

/** Makes a model's own Prometheus metrics. Their values live in the server, so they outlast a restart of the model. */
export interface ModelMetrics {
  counter(name: string, options?: MetricOptions): Counter;
  gauge(name: string, options?: MetricOptions): Gauge;
  histogram(name: string, options?: MetricOptions & { readonly buckets?: readonly number[] | undefined }): Histogram;
}

/** Where the values live. */
export interface MetricStore {
  updateMetric(update: MetricUpdate): void;
  readMetric(family: MetricFamily, labels: MetricLabelValues): number | Promise<number>;
}

const METRIC_NAME = /^[a-zA-Z_:][\w:]*$/;
const LABEL_NAME = /^(?!__)[a-zA-Z_]\w*$/;

/** One instance's metrics, which check each update and pass it to `store`. */
export function createModelMetrics(store: MetricStore, instanceName: string, version: string): ModelMetrics {
  function define(kind: MetricFamily["kind"], name: string, options: MetricOptions = {}, buckets?: readonly number[]) {
    if (typeof name !== "string" || !METRIC_NAME.test(name)) {
      throw invalidArgument(
        `a metric's name may contain only letters, digits, '_' and ':', but got ${describeValue(name)}`,
      );
    }
    if (buckets?.some((bound, index) => !Number.isFinite(bound) || bound <= (buckets[index - 1] ?? -Infinity))) {
      throw invalidArgument(`the buckets of metric ${quote(name)} must be finite numbers in rising order`);
    }
    const family: MetricFamily = { kind, name, help: String(options.help || name), buckets };
    const common = { ...(options.perInstance && { model_instance: instanceName, version }), ...options.labels };
    const series = (labels?: MetricLabels) => mapValues({ ...common, ...labels }, labelText);
    const update = (action: MetricUpdate["action"], value: number, labels?: MetricLabels): void => {
      if (!Number.isFinite(value) || (kind === "counter" && value < 0)) {
        const wanted = kind === "counter" ? "a number from 0 up" : "a finite number";
        throw invalidArgument(`${kind} ${quote(name)} takes ${wanted}, but got ${describeValue(value)}`);
      }
      store.updateMetric({ family, action, value, labels: series(labels) });
    };
    const counter: Counter = {
      increment: (amount = 1, labels) => update("add", amount, labels),
      value: async (labels) => await store.readMetric(family, series(labels)),
      remove: (labels) => update("remove", 0, labels),
    };
    return { update, counter };
  }

  return {
    counter: (name, options) => define("counter", name, options).counter,
    gauge(name, options) {
      const { update, counter } = define("gauge", name, options);
      return { ...counter, set: (value, labels) => update("set", value, labels) };
    },
    histogram(name, options) {
      const { update } = define("histogram", name, options, options?.buckets);
      return {
        observe: (value, labels) => update("observe", value, labels),
        remove: (labels) => update("remove", 0, labels),
      };
    },
  };
}

function labelText(value: string | number | boolean, name: string): string {
  if (LABEL_NAME.test(name)) return String(value);
  throw invalidArgument(`a metric's label name may contain only letters, digits and '_', but got ${quote(name)}`);
}
