import type { InferenceClient } from "@x/client";
import { isDouble, type ModelConfig, type Parameters, type SequenceStep, type Tensors } from "@x/protocol";
import { mapValues } from "@x/protocol/internal";
import type { TraceContext } from "../contracts/job.js";
import type { ModelLog } from "./log.js";
import type { ModelMetrics } from "./metrics.js";

/** A request's place in its sequence. */
export interface ModelSequence extends SequenceStep {
  /** The model's own. Empty on the first step, and dropped when the sequence ends or expires. */
  readonly state: Record<string, unknown>;
}

/** A request as a model sees it. */
export interface ModelRequest<Inputs = Tensors> {
  /** The caller's id for the request, or `""`. */
  readonly id: string;
  /** They belong to the model, which may keep and change them, unless it sets `borrowInputs`. */
  readonly inputs: Inputs;
  readonly parameters: Record<string, string | boolean | number | bigint>;
  readonly sequence: ModelSequence | undefined;
  /** The outputs that are wanted. The model need not compute the others. */
  readonly outputNames: readonly string[];
  /** The size of the batch dimension, or 1 for a model that has none. */
  readonly batchSize: number;
  /** The request's W3C trace headers, if it is part of a trace. For a joined batch, those of its first such request. */
  readonly traceContext?: TraceContext | undefined;
}

/** Parameters as a wire would deliver them, with every `double()` a plain number. */
export function plainParameters(parameters: Parameters): ModelRequest["parameters"] {
  return mapValues(parameters, (value) => (isDouble(value) ? value.value : value));
}

/** What may go with a response's outputs. */
export interface ResponseOptions {
  readonly parameters?: Parameters | undefined;
}

/** Outputs with response parameters, as `context.respond` makes them. */
export class ModelReply<Outputs = unknown> {
  readonly #outputs: Outputs;
  readonly parameters: Parameters | undefined;

  constructor(outputs: Outputs, options?: ResponseOptions) {
    this.#outputs = outputs;
    this.parameters = options?.parameters;
  }

  get outputs(): Outputs {
    return this.#outputs;
  }
}

/** How a model acts on one request. */
export interface RequestControls<Outputs> {
  /** Fires when the caller cancels, goes away or passes its deadline. For a batch: when all callers have. */
  readonly signal: AbortSignal;
  /** Sends a response of a decoupled model. Resolves when the reader has room; rejects once the request is over. */
  readonly send: (outputs: Outputs | ModelReply<Outputs>, options?: ResponseOptions) => Promise<void>;
  /** Sends an error as one response of a decoupled model, and goes on. A throw would end the request. */
  readonly sendError: (error: unknown) => Promise<void>;
  /** Puts the request back in the queue when this execution settles. Needs `iterativeSequence` in the config. */
  readonly reschedule: () => void;
}

/** One of the requests that `executeBatch` gets. */
export interface BatchRequest<Inputs = Tensors, Outputs = unknown>
  extends ModelRequest<Inputs>, RequestControls<Outputs> {
  /** Ends this request with an error at once, and leaves the others running. */
  readonly fail: (error: unknown) => void;
}

/** Where a model runs. `initialize`, `isReady` and `finalize` get this. */
export interface ModelContext {
  readonly name: string;
  readonly version: string;
  readonly instanceName: string;
  /** The completed config. */
  readonly config: ModelConfig;
  /** The folder that holds the config and the versions. Absent for an inline model. */
  readonly modelDirectory: string | undefined;
  /** The folder that holds the model's file. Absent for an inline model. */
  readonly versionDirectory: string | undefined;
  readonly log: ModelLog;
  readonly metrics: ModelMetrics;
  /** Calls this server's models, during an execution only. Calls inherit its deadline, cancellation and trace. */
  readonly client: InferenceClient;
}

/** What `execute` and `executeBatch` get besides their requests. */
export interface ExecutionContext<Outputs = unknown> extends ModelContext, RequestControls<Outputs> {
  /** The time left until the caller's deadline, if there is one. */
  readonly remainingMs: number | undefined;
  /** Adds response parameters to outputs. Return or yield the result. */
  readonly respond: (outputs: Outputs, options?: ResponseOptions) => ModelReply<Outputs>;
}
