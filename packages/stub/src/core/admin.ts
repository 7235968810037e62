import { createRequire } from "node:module";
import {
  InferenceError,
  type InferenceStatistics,
  type ModelMetadata,
  type ModelReference,
  type Operation,
  type RequestOf,
  type ResponseOf,
} from "@x/protocol";
import { invalidArgument, quote, toInferenceError } from "@x/protocol/internal";
import type { ServerCall, TensorRule } from "@x/runtime/internal";
import type { SharedMemoryRegistry } from "../contracts/shared-memory.js";
import type { ServerLog } from "../observability/server-log.js";
import type { Tracing } from "../observability/tracing.js";
import type { ModelRepository } from "../repository/model-repository.js";
import { type ModelTable, normalizeVersion } from "../repository/model-table.js";

/** What the operations other than inference work with. */
export interface AdminParts {
  readonly table: ModelTable;
  readonly regions: SharedMemoryRegistry;
  readonly tracing: Tracing;
  readonly log: ServerLog;
  readonly repository: ModelRepository;
  /** The name in the server's metadata. */
  readonly id: string;
  readonly strictReadiness: boolean;
}

type Handlers = {
  readonly [Name in Exclude<Operation, "infer">]: (
    request: RequestOf<Name>,
  ) => ResponseOf<Name> | Promise<ResponseOf<Name>>;
};

const EXTENSIONS = [
  "classification",
  "sequence",
  "model_repository",
  "model_repository(unload_dependents)",
  "schedule_policy",
  "model_configuration",
  "system_shared_memory",
  "cuda_shared_memory",
  "binary_tensor_data",
  "parameters",
  "statistics",
  "trace",
  "logging",
];

/** Every operation of the protocol other than inference. */
export class Admin {
  readonly #parts: AdminParts;
  readonly #isStopping: () => boolean;
  readonly #handlers: Handlers;

  constructor(parts: AdminParts, isStopping: () => boolean) {
    this.#isStopping = isStopping;
    const { table, regions, log, repository } = (this.#parts = parts);
    this.#handlers = {
      serverLive: () => {
        if (this.#isStopping()) throw new InferenceError("UNAVAILABLE", "Server exiting", { delivery: "not-run" });
        return repository.isComplete;
      },
      serverReady: () => this.#isServerReady(),
      modelReady: (request) => this.#isModelReady(request),
      serverMetadata: () => ({ name: parts.id, version: packageVersion(), extensions: [...EXTENSIONS] }),
      modelMetadata: (request) => this.#metadata(request),
      modelConfig: ({ model, version }) => structuredClone(table.find(model, version).config),
      modelStatistics: (request) => this.#statistics(request),
      repositoryIndex: ({ ready }) => repository.index(ready),
      loadModel: (request) => repository.load(request),
      unloadModel: ({ model, unloadDependents }) => repository.unload(model, unloadDependents),
      traceSettings: ({ model, settings }) => parts.tracing.update(model && table.find(model, "").name, settings),
      logSettings: ({ settings }) => log.update(settings),
      systemSharedMemoryStatus: ({ name }) => regions.systemStatus(name),
      systemSharedMemoryRegister: (region) => regions.registerSystem(region),
      systemSharedMemoryUnregister: ({ name }) => regions.unregisterSystem(name),
      cudaSharedMemoryStatus: ({ name }) => regions.cudaStatus(name),
      cudaSharedMemoryRegister: (region) => regions.registerCuda(region),
      cudaSharedMemoryUnregister: ({ name }) => regions.unregisterCuda(name),
    };
  }

  /** A caller that gives up is answered at once. A load that it began still runs to its end. */
  run(operation: Exclude<Operation, "infer">, request: unknown, { cancellation }: ServerCall): Promise<unknown> {
    return new Promise((resolve, reject) => {
      cancellation.throwIfCancelled();
      const stopListening = cancellation.onCancel(reject);
      const run = async (): Promise<unknown> => this.#handlers[operation](request as never);
      void run()
        .then(resolve, (error: unknown) => reject(toInferenceError(error)))
        .finally(stopListening);
    });
  }

  async #isServerReady(): Promise<boolean> {
    const { table, repository, strictReadiness } = this.#parts;
    if (this.#isStopping() || !repository.isComplete) return false;
    if (!strictReadiness) return true;
    return table.isAcceptable && (await Promise.all(table.ready().map((model) => model.isReady()))).every(Boolean);
  }

  async #isModelReady({ model, version }: ModelReference): Promise<boolean> {
    const found = this.#versions(model, version).at(-1);
    return found !== undefined && !this.#isStopping() && (await found.isReady());
  }

  #versions(model: string, version: string) {
    const wanted = normalizeVersion(version);
    return this.#parts.table.versionsOf(model).filter((loaded) => wanted === "" || loaded.version === wanted);
  }

  #metadata({ model, version }: ModelReference): ModelMetadata {
    const { name, config, signature } = this.#parts.table.find(model, version);
    const describe = (tensors: ReadonlyMap<string, TensorRule>) =>
      [...tensors.values()].map(({ name, datatype, shape }) => ({ name, datatype, shape: [...shape] }));
    return {
      name,
      versions: this.#versions(model, version).map((loaded) => loaded.version),
      platform: config.platform || config.backend,
      inputs: describe(signature.inputs),
      outputs: describe(signature.outputs),
    };
  }

  #statistics({ model, version }: ModelReference): InferenceStatistics {
    const models = model === "" ? this.#parts.table.ready() : this.#versions(model, version);
    if (model !== "" && models.length === 0) {
      const isKnown = this.#versions(model, "").length > 0;
      throw invalidArgument(
        isKnown
          ? `requested model version is not available for model ${quote(model)}`
          : `requested model ${quote(model)} is not available`,
      );
    }
    return { modelStats: models.map(({ name, version, stats }) => stats.report(name, version)) };
  }
}

function packageVersion(): string {
  return (createRequire(import.meta.url)("@x/stub/package.json") as { version: string }).version;
}
