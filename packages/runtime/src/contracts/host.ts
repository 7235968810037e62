import type { Cancellation, InferenceService, Limits, ModelConfig } from "@x/protocol";
import type { Declared } from "../config/graph-facts.js";
import type { ModelInstance } from "./instance.js";
import type { ServerCall } from "./job.js";
import type { Logger } from "./logger.js";

/** A metric that a model defines. */
export interface MetricFamily {
  readonly kind: "counter" | "gauge" | "histogram";
  readonly name: string;
  readonly help: string;
  readonly buckets?: readonly number[] | undefined;
}

/** The labels that tell one series of a metric from the others. */
export type MetricLabelValues = Readonly<Record<string, string>>;

/** One change to a model's own metric. */
export interface MetricUpdate {
  readonly family: MetricFamily;
  readonly labels: MetricLabelValues;
  /** `"remove"` drops the series, and has no use for the value. */
  readonly action: "add" | "set" | "observe" | "remove";
  readonly value: number;
}

/** What the server offers a running model. */
export interface ModelHost {
  /** Takes the model's own calls, each with its job as `parent`. */
  readonly service: InferenceService<ServerCall>;
  readonly log: Logger;
  readonly limits: Limits;
  /** Throws when the update clashes with an existing metric. */
  updateMetric(update: MetricUpdate): void;
  /** The value of a counter's or a gauge's series, or 0 if it does not exist. */
  readMetric?(family: MetricFamily, labels: MetricLabelValues): number;
  /** Is told the files outside `node_modules` that the model imported, whether or not it then loaded. */
  onImports?(files: readonly string[]): void;
  /** Called whenever a model process has ended and is to be started again. */
  onRestart?(): void;
  /** How long a model process may stay in one execution without progress before it is ended. */
  readonly executionTimeoutMs?: number | undefined;
  /** How long a model process may take to load and initialize its model. */
  readonly loadTimeoutMs?: number | undefined;
  /** Fires when a shutdown has run out of time. Every model process that is left is then killed. */
  readonly abandonment?: Cancellation | undefined;
}

/** A model whose file has been read, as `openModel(source, host)` gives it. Its first instance reuses that process. */
export interface OpenedModel {
  /**
   * What the model says about itself: a TypeScript model's declarations, or an ONNX graph's tensors with their whole
   * shapes and no batch size. The repository completes the config file from it.
   */
  readonly declared: Declared;
  /** Starts and initializes an instance under the completed config. May be called at any time, and concurrently. */
  createInstance(config: ModelConfig, name: string): Promise<ModelInstance>;
  /** Frees whatever no instance has taken over. */
  close(): Promise<void>;
}
