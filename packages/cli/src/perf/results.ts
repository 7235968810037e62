import type { ErrorCode } from "@x/protocol";

/** What is held constant in one step of a sweep. */
export type Mode = "concurrency" | "requestRate";

/** A distribution of times, in milliseconds. */
export type Times = Readonly<Record<"mean" | "min" | "p50" | "p90" | "p95" | "p99" | "max", number>>;

/** The server's own account of the mean request. */
export interface ServerSplit {
  readonly totalMs: number;
  readonly queueMs: number;
  readonly computeInputMs: number;
  readonly computeInferMs: number;
  readonly computeOutputMs: number;
  /** Rows in the mean execution. Absent for an ensemble whose steps are known. */
  readonly batchSize: number | undefined;
  /** The models that an ensemble runs. Its queue and compute times are then the sums of theirs. */
  readonly steps?: readonly (ServerSplit & { readonly model: string })[];
}

/** What a language model's answers measured. Counts are absent when neither the model nor a tokenizer gives them. */
export interface TokenFigures {
  readonly inputPerRequest: number | undefined;
  readonly outputPerRequest: number | undefined;
  /** Over all the requests in flight. */
  readonly outputPerSecond: number | undefined;
  readonly firstTokenMs: Times | undefined;
  readonly betweenTokensMs: Times | undefined;
}

/** Failures of one code, with the first one's message. */
export interface FailureCount {
  readonly code: ErrorCode;
  readonly message: string;
  count: number;
}

/** What one step of a sweep measured. Times cover the requests that succeeded, and are absent if none did. */
export interface LevelResult extends Readonly<Partial<Record<Mode, number>>> {
  readonly succeeded: number;
  /** The warm-up's failures included. */
  readonly failed: number;
  readonly errors: readonly FailureCount[];
  readonly requestsPerSecond: number;
  /** Rows: requests times their batch size. */
  readonly inferencesPerSecond: number;
  /** Streams only. */
  readonly responsesPerSecond: number | undefined;
  /** To the last response. At a request rate, from when the request was due. */
  readonly latencyMs: Times | undefined;
  /** The latency at the report's `percentile`. */
  readonly percentileMs?: number | undefined;
  /** Streams only. */
  readonly firstResponseMs: Times | undefined;
  /** Language models only. */
  readonly tokens?: TokenFigures | undefined;
  /** Absent on a server without statistics. */
  readonly server: ServerSplit | undefined;
  /** Why these figures may mislead. */
  readonly warnings: readonly string[];
}

/** A whole sweep. */
export interface PerfReport {
  readonly model: string;
  readonly version: string;
  readonly address: string;
  readonly protocol: "http" | "grpc";
  readonly streaming: boolean;
  readonly sharedMemory: "none" | "system" | "cuda";
  readonly batchSize: number;
  /** The dialect that the requests were written in, for a language model. */
  readonly dialect?: string | undefined;
  readonly mode: Mode;
  /** The percentile of latency that was asked for. */
  readonly percentile?: number | undefined;
  readonly startedAt: string;
  readonly levels: readonly LevelResult[];
  /** Why the sweep ended before its last step, if it did. */
  readonly stopped: string | undefined;
}
