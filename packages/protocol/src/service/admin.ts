/** A model, and one of its versions or `""` for the server's choice. */
export interface ModelReference {
  readonly model: string;
  readonly version: string;
}

/** What a server says about itself. */
export interface ServerMetadata {
  name: string;
  version: string;
  extensions: string[];
}

/** One input or output of a model. A -1 in the shape is a dimension of any size. */
export interface TensorMetadata {
  name: string;
  /** A `Datatype`, on every server that keeps to the protocol. */
  datatype: string;
  shape: number[];
}

/** What a server says about a model. */
export interface ModelMetadata {
  name: string;
  versions: string[];
  platform: string;
  inputs: TensorMetadata[];
  outputs: TensorMetadata[];
}

/** One row of the repository index. What the server does not say is `""`. */
export interface ModelIndexEntry {
  name: string;
  version: string;
  /** `READY`, `UNAVAILABLE`, `LOADING`, `UNLOADING`, or `""` for a model that was never loaded. */
  state: string;
  reason: string;
}

/** A request to load or reload a model. */
export interface LoadModelRequest {
  readonly model: string;
  /** JSON text that replaces the model's config file. */
  readonly config?: string | undefined;
  /** Files that replace the model's folder, by path within it (`1/model.onnx`), without the wire's `file:` prefix. */
  readonly files?: Readonly<Record<string, Uint8Array>> | undefined;
}

/** How often something happened, and how long it took in all. */
export interface StatisticDuration {
  count: bigint;
  ns: bigint;
}

type Durations<Name extends string> = Record<Name, StatisticDuration>;
type ComputeStep = "computeInput" | "computeInfer" | "computeOutput";

/** The counters of one model version. Every duration is present, as zero where the server left it out. */
export interface ModelStatistics {
  name: string;
  version: string;
  /** Milliseconds since the epoch. */
  lastInference: bigint;
  inferenceCount: bigint;
  executionCount: bigint;
  inferenceStats: Durations<"success" | "fail" | "queue" | ComputeStep | "cacheHit" | "cacheMiss">;
  batchStats: ({ batchSize: number } & Durations<ComputeStep>)[];
  memoryUsage: { type: string; id: number; byteSize: number }[];
  /** By the ordinal of the response within its request. */
  responseStats: Record<
    string,
    Durations<"computeInfer" | "computeOutput" | "success" | "fail" | "emptyResponse" | "cancel">
  >;
}

/** The statistics of every model version that was asked for. */
export interface InferenceStatistics {
  modelStats: ModelStatistics[];
}

/**
 * Trace settings as HTTP and gRPC carry them: snake_case keys, each with a list of strings. An empty list clears one.
 */
export type TraceSettingValues = Record<string, string[]>;

/** Log settings as HTTP and gRPC carry them, under snake_case keys. */
export type LogSettingValues = Record<string, boolean | number | string>;

/** A registered region of system shared memory. */
export interface SystemRegionStatus {
  name: string;
  key: string;
  offset: number;
  byteSize: number;
}

/** A registered region of CUDA shared memory. */
export interface CudaRegionStatus {
  name: string;
  deviceId: number;
  byteSize: number;
}

/** A request to register CUDA memory, with the 64 bytes of its IPC handle. */
export interface CudaRegionRegistration extends CudaRegionStatus {
  rawHandle: Uint8Array;
}
