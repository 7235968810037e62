import { SpareProcess } from "@x/runtime/internal/spare";
import { checkOptions } from "./server/check-options.js";
import type { ServeOptions } from "./server/options.js";
import type { Server } from "./server/server.js";
import { inheritConfigs } from "./testing/stand-in.js";

/**
 * Starts a server, and resolves once its models are loaded and its ports are open.
 * @example
 * await using server = await serve({ repository: "models", models: { echo } });
 * await server.client.infer("echo", inputs);
 */
export async function serve(options: ServeOptions = {}): Promise<Server> {
  checkOptions(options);
  const spare = loadsFilesAtStart(options) ? new SpareProcess() : undefined;
  try {
    const { startServer } = await import("./server/start.js");
    return await startServer(await inheritConfigs(options), spare);
  } finally {
    await spare?.close();
  }
}

function loadsFilesAtStart({ repository = [], modelControlMode, loadModels = [] }: ServeOptions): boolean {
  return [repository].flat().length > 0 && (modelControlMode !== "explicit" || loadModels.length > 0);
}
