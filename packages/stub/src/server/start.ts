import { InferenceError } from "@x/protocol";
import type { FrontEnd } from "../contracts/service.js";
import type { SpareProcess } from "@x/runtime/internal/spare";
import { assemble } from "./assemble.js";
import { listen, type ListenerKind, loadListener, planListeners } from "./listeners.js";
import { httpLimits, type ServeOptions } from "./options.js";
import { RunningServer, type Server } from "./server.js";

/** Loads the models and opens the ports that checked options ask for. */
export async function startServer(options: ServeOptions, spare: SpareProcess | undefined): Promise<Server> {
  options.tracer?.attachServer?.();
  const listeners = planListeners(options);
  // A model process starts first, and the front ends' code loads while it boots. A failure shows again in listen().
  const preload = () =>
    void setImmediate(() => void Promise.allSettled(listeners.map(({ kind }) => loadListener(kind))));
  const assembly = assemble(options, preload, spare);
  const { service, limits, budget, log, repository, metrics, tracing } = assembly;
  const frontEnds = new Map<ListenerKind, FrontEnd>();
  const server = new RunningServer(assembly, options, frontEnds);
  try {
    await tracing.open();
    const errors = await repository.start();
    if (errors.length > 0 && options.exitOnError !== false) throw startError(errors);
    const served = {
      ...options,
      service,
      limits,
      budget,
      httpLimits: httpLimits(options),
      log,
      tracing,
      renderMetrics: () => metrics.render(),
    };
    for (const listener of listeners) frontEnds.set(listener.kind, await listen(listener, served));
    return server;
  } catch (error) {
    await server.close();
    throw error;
  }
}

function startError(errors: readonly InferenceError[]): InferenceError {
  const details = `failed to load all models:\n${errors.map((error) => `  ${error.details}`).join("\n")}`;
  return new InferenceError("INVALID_ARGUMENT", details, {
    cause: errors.length === 1 ? errors[0] : new AggregateError(errors),
  });
}
