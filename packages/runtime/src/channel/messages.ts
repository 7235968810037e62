// The frames of docs/channel.md, as objects.
import type { InferenceError, InferRequest, Parameters, ParameterValue, SequenceId, Tensors } from "@x/protocol";
import type { MetricFamily, MetricLabelValues, MetricUpdate } from "../contracts/host.js";
import type { ModelInstance } from "../contracts/instance.js";
import type { Logger } from "../contracts/logger.js";
import type { SourceFile } from "../contracts/source.js";

/** One job of an execution. Its request has no model, version or `outputs`. */
export interface JobMessage {
  readonly id: number;
  readonly request: InferRequest;
  readonly outputNames: readonly string[];
  readonly deadlineMs: number | undefined;
  /** A JSON object of W3C trace headers, or `""`. */
  readonly trace: string;
  readonly batchSize: number;
  readonly reschedulable: boolean;
}

/** What a model's own call takes over from its execution. */
export interface CallOrigin {
  /** The id of the job that it is made for. */
  readonly parent: number;
  readonly deadlineMs: number | undefined;
  /** JSON for what only the server offers, or `""`. */
  readonly extras: string;
}

interface Fields {
  hello: { version: number; nodeVersion: string };
  load: {
    plain: boolean;
    backend: string;
    name: string;
    version: string;
    modelDirectory: string;
    file: string;
    config: string;
  };
  loaded: { takes: ModelInstance["takes"]; hasIsReady: boolean; config: string };
  initialize: { instanceName: string; first: boolean; config: string };
  initialized: { concurrency: number; decoupled: boolean };
  isReady: object;
  ping: object;
  finalize: object;
  answer: { json: string };
  execute: { jobs: readonly JobMessage[] };
  response: {
    error: InferenceError | undefined;
    model: string;
    version: string;
    parameters: Parameters;
    outputs: Tensors;
    states: Tensors;
  };
  /** The times are those of the model's own code, or 0. */
  end: { error: InferenceError | undefined; rescheduled: boolean; startMs: number; endMs: number };
  executed: { batchSize: number };
  cancel: { error: InferenceError };
  credit: { weight: number };
  free: object;
  infer: CallOrigin & { stream: boolean; request: InferRequest };
  operation: CallOrigin & {
    operation: string;
    model: string;
    version: string;
    flag: boolean;
    parameters: Record<string, ParameterValue | Uint8Array>;
  };
  log: { level: keyof Logger; text: string };
  metric: { action: MetricUpdate["action"] | "read"; family: MetricFamily; labels: MetricLabelValues; value: number };
  crash: { cause: string };
  dropSequence: { sequence: SequenceId };
  sources: { files: readonly SourceFile[] };
}

/**
 * What crosses the socket. Each side numbers what it asks for: the host its executions, jobs and questions, and the
 * process its calls. The asker sends `credit` and `cancel` under that id, and the other side `response` and `end`.
 */
export type ChannelMessage<Type extends keyof Fields = keyof Fields> = {
  [Each in Type]: { readonly type: Each; readonly id: number } & Readonly<Fields[Each]>;
}[Type];

/** The reply to each of the host's questions. */
export interface Replies {
  load: ChannelMessage<"loaded">;
  initialize: ChannelMessage<"initialized">;
  isReady: ChannelMessage<"answer">;
  ping: ChannelMessage<"answer">;
  finalize: ChannelMessage<"answer">;
}

/** The end of a call or a question. */
export function ended(id: number, error?: InferenceError): ChannelMessage<"end"> {
  return { type: "end", id, error, rescheduled: false, startMs: 0, endMs: 0 };
}

/** The id after `id`. Ids fit four bytes, and 0 is for messages that need none. */
export function nextId(id: number): number {
  return id === 0xffff_ffff ? 1 : id + 1;
}

/** A config as JSON. Numbers that JSON lacks become the strings that a config's reader takes for them. */
export function configJson(config: object): string {
  return JSON.stringify(config, (_, value: unknown) =>
    typeof value === "bigint" || (typeof value === "number" && !Number.isFinite(value)) ? String(value) : value,
  );
}
