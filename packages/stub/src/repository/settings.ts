import type { Limits } from "@x/protocol";

/** When models are loaded: once at start, when clients ask, or whenever their files change. */
export type ModelControlMode = "none" | "explicit" | "poll";

/** How a repository is read. */
export interface ReadSettings {
  readonly limits: Limits;
  /** Prefers `configs/<name>.pbtxt` to `config.pbtxt`. */
  readonly configName: string | undefined;
  /** Whether a config is completed from its model. */
  readonly autoComplete: boolean;
  /** The batch size of an ONNX graph that can batch and whose config gives none. */
  readonly defaultMaxBatchSize: number;
  /** Whether files are fingerprinted, which only a later reload needs. */
  readonly tracksChanges: boolean;
  /** A config that lists every tensor needs no model file. Such a plan describes a model, and cannot run it. */
  readonly trustsConfigs?: boolean | undefined;
}

/** How a repository is served. */
export interface RepositorySettings extends ReadSettings {
  readonly paths: readonly string[];
  /** Model definitions by name. They always load, and hide a folder of the same name. */
  readonly inline: Readonly<Record<string, unknown>>;
  readonly mode: ModelControlMode;
  readonly startupModels: readonly string[];
  readonly pollIntervalMs: number;
  readonly namespacing: boolean;
  /** Whether a repository that cannot be read ends start-up. */
  readonly exitOnError: boolean;
  readonly loadConcurrency: number;
  readonly loadRetries: number;
  /** Whether the server has a response cache. */
  readonly hasCache: boolean;
}

/** Triton's batch size for a graph that can batch. */
export const DEFAULT_MAX_BATCH_SIZE = 4;
