import { Cancellation } from "@x/protocol";
import { type ModelHost, openModel } from "@x/runtime/internal";
import { ServerBudget } from "../budget/server-budget.js";
import { type CoreParts, ServerCore } from "../core/server-core.js";
import { Metrics } from "../observability/metrics.js";
import { ServerLog } from "../observability/server-log.js";
import { Tracing } from "../observability/tracing.js";
import type { SpareProcess } from "@x/runtime/internal/spare";
import { ModelRepository } from "../repository/model-repository.js";
import { ModelTable } from "../repository/model-table.js";
import { ResponseCache } from "../scheduling/index.js";
import { createSharedMemoryRegistry } from "../shared-memory/index.js";
import { FaultInjector } from "../testing/faults.js";
import { testingHook } from "../testing/hook.js";
import { RequestRecorder } from "../testing/recorder.js";
import { repositorySettings, type ServeOptions } from "./options.js";

/** A server's parts, joined up. Nothing is loaded or listening yet. */
export interface Assembly extends CoreParts, Pick<ModelHost, "limits"> {
  readonly service: ServerCore;
  readonly metrics: Metrics;
  readonly faults: FaultInjector;
  readonly recorder: RequestRecorder | undefined;
  readonly abandonment: Cancellation;
}

const DEFAULT_RECORDED_REQUESTS = 10_000;

/** Makes the parts that checked options ask for. `onOpening` is called whenever a model's file begins to be read. */
export function assemble(options: ServeOptions, onOpening: () => void, spare?: SpareProcess): Assembly {
  const settings = repositorySettings(options);
  const { limits } = settings;
  const { record, cacheBytes, executionTimeoutMs, loadTimeoutMs } = options;
  const log = new ServerLog(options);
  const cache = cacheBytes ? new ResponseCache(cacheBytes) : undefined;
  const table = new ModelTable();
  const metrics = new Metrics(options.metrics ?? {}, table, cache);
  const faults = new FaultInjector(() => (settings.mode === "none" ? table.names() : undefined));
  const recorder = record ? new RequestRecorder(record === true ? DEFAULT_RECORDED_REQUESTS : record) : undefined;
  const repository: ModelRepository = new ModelRepository(table, {
    settings,
    log,
    open(id, source, events) {
      onOpening();
      return openModel(
        source,
        { ...host, ...events, updateMetric: (update) => metrics.custom.update(id, update) },
        spare,
      );
    },
    pin: (id, version) => service.pin(id, version),
    onLoaded: (model) => metrics.watch(model),
    onSettled: (id, instances) => metrics.custom.release(id, instances),
  });
  const parts: CoreParts = {
    log,
    table,
    repository,
    budget: new ServerBudget(limits),
    regions: createSharedMemoryRegistry({ allowed: options.allowClientShm ?? false, limits }),
    cache,
    tracing: new Tracing(options.trace ?? {}, log),
    hook: testingHook(faults, recorder),
    id: options.id ?? "triton",
    strictReadiness: options.strictReadiness ?? true,
  };
  const service = new ServerCore(parts);
  const abandonment = new Cancellation();
  const host: Omit<ModelHost, "updateMetric"> = {
    abandonment,
    service,
    log,
    limits,
    executionTimeoutMs,
    loadTimeoutMs,
    readMetric: (family, labels) => metrics.custom.read(family, labels),
  };
  return { ...parts, faults, recorder, metrics, service, limits, abandonment };
}
