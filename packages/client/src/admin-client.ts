import type {
  CudaRegionStatus,
  InferenceError,
  InferenceStatistics,
  LoadModelRequest,
  ModelConfig,
  ModelIndexEntry,
  ModelMetadata,
  ServerMetadata,
  SystemRegionStatus,
} from "@x/protocol";
import type { Dispatcher } from "./calls/dispatcher.js";
import { isDraining, isModelMissing } from "./calls/failures.js";
import { checkFlag, checkName, checkOptionNames } from "./options/check.js";
import { callOptionNames, OPTION_NAMES, optionalName } from "./options/names.js";
import type {
  AllRegions,
  CallOptions,
  CudaRegionOptions,
  LoadModelOptions,
  ModelOptions,
  RepositoryIndexOptions,
  SystemRegionOptions,
  UnloadModelOptions,
} from "./options/types.js";
import type { Member } from "./replicas/member.js";
import { checkVersion, modelReference } from "./requests/inference.js";
import { buildCudaRegistration, buildSystemRegistration, regionToUnregister } from "./requests/regions.js";
import { buildLoadRequest } from "./requests/repository.js";
import {
  type LogSettings,
  type LogSettingsUpdate,
  readLogSettings,
  readTraceSettings,
  type TraceSettings,
  type TraceSettingsUpdate,
  writeLogSettings,
  writeTraceSettings,
} from "./requests/settings.js";

const INDEX_NAMES = callOptionNames("ready");
const LOAD_NAMES = callOptionNames("config", "files");
const UNLOAD_NAMES = callOptionNames("unloadDependents");

/**
 * The health, metadata and management methods of `InferenceClient`. Read-only calls go to one replica, and calls that
 * change something go to all of them.
 */
export abstract class AdminClient {
  readonly #dispatcher: Dispatcher;

  /** @internal */
  protected constructor(dispatcher: Dispatcher) {
    this.#dispatcher = dispatcher;
  }

  /** Whether the server is running. Rejects, rather than returning `false`, if it cannot be reached. */
  async isServerLive(options: CallOptions = {}): Promise<boolean> {
    checkOptionNames(options, OPTION_NAMES.call, "isServerLive");
    return this.#dispatcher.unary("serverLive", {}, options).catch(falseIfNotReady);
  }

  /** Whether the server takes inference requests. */
  async isServerReady(options: CallOptions = {}): Promise<boolean> {
    checkOptionNames(options, OPTION_NAMES.call, "isServerReady");
    return this.#dispatcher.unary("serverReady", {}, options).catch(falseIfNotReady);
  }

  /** Whether a model takes requests. An unknown model is not ready, on every version of Triton. */
  async isModelReady(model: string, options: ModelOptions = {}): Promise<boolean> {
    checkOptionNames(options, OPTION_NAMES.model, "isModelReady");
    return this.#dispatcher.unary("modelReady", modelReference(model, options), options).catch(falseIfUnknown);
  }

  /** The server's name, version and extensions. */
  async getServerMetadata(options: CallOptions = {}): Promise<ServerMetadata> {
    checkOptionNames(options, OPTION_NAMES.call, "getServerMetadata");
    return this.#dispatcher.unary("serverMetadata", {}, options);
  }

  /** A model's versions, inputs and outputs. */
  async getModelMetadata(model: string, options: ModelOptions = {}): Promise<ModelMetadata> {
    checkOptionNames(options, OPTION_NAMES.model, "getModelMetadata");
    return this.#dispatcher.unary("modelMetadata", modelReference(model, options), options);
  }

  /** A model's config, as the server has completed it. */
  async getModelConfig(model: string, options: ModelOptions = {}): Promise<ModelConfig> {
    checkOptionNames(options, OPTION_NAMES.model, "getModelConfig");
    return this.#dispatcher.unary("modelConfig", modelReference(model, options), options);
  }

  /** Every model in the server's repositories, loaded or not. */
  async getModelRepositoryIndex(options: RepositoryIndexOptions = {}): Promise<ModelIndexEntry[]> {
    checkOptionNames(options, INDEX_NAMES, "getModelRepositoryIndex");
    return this.#dispatcher.unary("repositoryIndex", { ready: checkFlag(options.ready, "ready") }, options);
  }

  /** Loads or reloads a model, and resolves when it is ready. The server must be in explicit control mode. */
  async loadModel(model: string, options: LoadModelOptions = {}): Promise<void> {
    checkOptionNames(options, LOAD_NAMES, "loadModel");
    const request = buildLoadRequest(model, options);
    const load = (built: LoadModelRequest): Promise<void> => this.#dispatcher.broadcast("loadModel", built, options);
    await (request instanceof Promise ? this.#dispatcher.calls.after(request, load) : load(request));
  }

  /** Unloads a model. */
  async unloadModel(model: string, options: UnloadModelOptions = {}): Promise<void> {
    checkOptionNames(options, UNLOAD_NAMES, "unloadModel");
    const unloadDependents = checkFlag(options.unloadDependents, "unloadDependents");
    const request = { model: checkName(model, "the model name"), unloadDependents };
    await this.#dispatcher.broadcast("unloadModel", request, options);
  }

  /** The counters of one model, or of all when no name is given. */
  async getInferenceStatistics(model?: string | CallOptions, options?: ModelOptions): Promise<InferenceStatistics> {
    const [name, given] = optionalName(model, options, OPTION_NAMES.model, "getInferenceStatistics");
    const version = checkVersion(given.version);
    if (version) checkName(name, "with a version, the model's name");
    return this.#dispatcher.unary("modelStatistics", { model: name, version }, given);
  }

  /** The server's trace settings for one model, or its global ones when no name is given. */
  async getTraceSettings(model?: string | CallOptions, options?: CallOptions): Promise<TraceSettings> {
    const [name, given] = optionalName(model, options, OPTION_NAMES.call, "getTraceSettings");
    return readTraceSettings(await this.#dispatcher.unary("traceSettings", { model: name, settings: {} }, given));
  }

  /** Changes the global trace settings, or one model's, and returns the new settings. */
  updateTraceSettings(settings: TraceSettingsUpdate, options?: CallOptions): Promise<TraceSettings>;
  updateTraceSettings(
    model: string | undefined,
    settings: TraceSettingsUpdate,
    options?: CallOptions,
  ): Promise<TraceSettings>;
  async updateTraceSettings(...args: unknown[]): Promise<TraceSettings> {
    const named = typeof args[0] === "object" ? ["", ...args] : args;
    const [model, update, options] = named as [string | undefined, TraceSettingsUpdate, CallOptions?];
    const [name, given] = optionalName(model, options, OPTION_NAMES.call, "updateTraceSettings");
    const request = { model: name, settings: writeTraceSettings(update) };
    return readTraceSettings(await this.#dispatcher.broadcast("traceSettings", request, given));
  }

  /** The server's log settings. */
  async getLogSettings(options: CallOptions = {}): Promise<LogSettings> {
    checkOptionNames(options, OPTION_NAMES.call, "getLogSettings");
    return readLogSettings(await this.#dispatcher.unary("logSettings", { settings: {} }, options));
  }

  /** Changes the server's log settings, and returns the new settings. */
  async updateLogSettings(settings: LogSettingsUpdate, options: CallOptions = {}): Promise<LogSettings> {
    checkOptionNames(options, OPTION_NAMES.call, "updateLogSettings");
    const request = { settings: writeLogSettings(settings) };
    return readLogSettings(await this.#dispatcher.broadcast("logSettings", request, options));
  }

  /** One registered region of system shared memory, or all when no name is given. */
  async getSystemSharedMemoryStatus(
    region?: string | CallOptions,
    options?: CallOptions,
  ): Promise<SystemRegionStatus[]> {
    const [name, given] = optionalName(region, options, OPTION_NAMES.call, "getSystemSharedMemoryStatus");
    return this.#dispatcher.unary("systemSharedMemoryStatus", { name }, given);
  }

  /** Registers system shared memory that already exists. The regions of `@x/shm` call this for you. */
  registerSystemSharedMemory(name: string, options: SystemRegionOptions): Promise<void>;
  registerSystemSharedMemory(
    name: string,
    key: string,
    byteSize: number,
    options?: Omit<SystemRegionOptions, "key" | "byteSize">,
  ): Promise<void>;
  async registerSystemSharedMemory(
    name: string,
    key: string | object,
    byteSize?: number,
    rest?: object,
  ): Promise<void> {
    const options = (typeof key === "object" ? key : { ...rest, key, byteSize }) as SystemRegionOptions;
    const request = buildSystemRegistration(name, options);
    await this.#dispatcher.broadcast("systemSharedMemoryRegister", request, options, noteRegion(name, "system"));
  }

  /** Unregisters one region of system shared memory, or with `{ all: true }` every one, whoever registered it. */
  async unregisterSystemSharedMemory(region: string | AllRegions, options: CallOptions = {}): Promise<void> {
    const [name, given] = regionToUnregister("unregisterSystemSharedMemory", region, options);
    await this.#dispatcher.broadcast("systemSharedMemoryUnregister", { name }, given, forgetRegion(name, "system"));
  }

  /** One registered region of CUDA shared memory, or all when no name is given. */
  async getCudaSharedMemoryStatus(region?: string | CallOptions, options?: CallOptions): Promise<CudaRegionStatus[]> {
    const [name, given] = optionalName(region, options, OPTION_NAMES.call, "getCudaSharedMemoryStatus");
    return this.#dispatcher.unary("cudaSharedMemoryStatus", { name }, given);
  }

  /** Registers CUDA memory that already exists. The regions of `@x/shm` call this for you. */
  registerCudaSharedMemory(name: string, options: CudaRegionOptions): Promise<void>;
  registerCudaSharedMemory(
    name: string,
    rawHandle: Uint8Array | string,
    deviceId: number,
    byteSize: number,
    options?: CallOptions,
  ): Promise<void>;
  async registerCudaSharedMemory(name: string, ...args: unknown[]): Promise<void> {
    const [rawHandle, deviceId, byteSize, rest] = args as [unknown, number?, number?, CallOptions?];
    const options = (args.length === 1 ? rawHandle : { ...rest, rawHandle, deviceId, byteSize }) as CudaRegionOptions;
    const request = buildCudaRegistration(name, options);
    await this.#dispatcher.broadcast("cudaSharedMemoryRegister", request, options, noteRegion(name, "cuda"));
  }

  /** Unregisters one region of CUDA shared memory, or with `{ all: true }` every one, whoever registered it. */
  async unregisterCudaSharedMemory(region: string | AllRegions, options: CallOptions = {}): Promise<void> {
    const [name, given] = regionToUnregister("unregisterCudaSharedMemory", region, options);
    await this.#dispatcher.broadcast("cudaSharedMemoryUnregister", { name }, given, forgetRegion(name, "cuda"));
  }
}

function falseIfNotReady(error: InferenceError): false {
  if (isDraining(error) || isModelMissing(error)) return false;
  throw error;
}

/** On gRPC, KServe reports an unknown model as NOT_FOUND in its own words, and MLServer as an uncaught exception. */
function falseIfUnknown(error: InferenceError): false {
  const notFound = error.code === "NOT_FOUND" && error.httpStatus === undefined;
  return notFound || error.details.includes("mlserver.errors.ModelNotFound") ? false : falseIfNotReady(error);
}

function noteRegion(name: string, kind: string): (member: Member) => void {
  return (member) => (member.regions ??= new Map()).set(name, kind);
}

function forgetRegion(name: string, kind: string): (member: Member) => void {
  return ({ regions }) => {
    for (const [each, itsKind] of regions ?? [])
      if (itsKind === kind && (!name || each === name)) regions?.delete(each);
  };
}
