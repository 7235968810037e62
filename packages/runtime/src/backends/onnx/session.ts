import { isDeepStrictEqual } from "node:util";
import { createModelConfig } from "@x/protocol/config";
import type { ModelConfig } from "@x/protocol";
import { messageOf } from "@x/protocol/internal";
import { planInstances } from "../../config/instances.js";
import { readOnnxSettings } from "../../config/onnx-settings.js";
import type { ModelContext } from "../../model/context.js";
import { loadOnnxRuntime, type OrtSession } from "./runtime.js";

/** Loads a graph with the default options, which is enough to read its tensors. */
export function openSession(file: string, options = sessionOptions(createModelConfig())): Promise<OrtSession> {
  return loadOnnxRuntime(file).InferenceSession.create(file, options);
}

/**
 * The session that an instance runs. The graph is read before the config is known, so a config with options of its own
 * needs a second one. A GPU provider that does not start gives way to the next, and last to the CPU.
 */
export async function configureSession(
  file: string,
  first: OrtSession,
  { config, instanceName, log }: ModelContext,
): Promise<OrtSession> {
  const options = sessionOptions(config);
  const deviceId = planInstances(config).find(({ name }) => name === instanceName)?.gpu;
  if (deviceId === undefined && isDeepStrictEqual(options, sessionOptions(createModelConfig()))) return first;
  await first.release();
  const providers =
    deviceId === undefined ? [] : readOnnxSettings(config).usesTensorRt ? ["tensorrt", "cuda"] : ["cuda"];
  for (; providers.length > 0; providers.shift()) {
    try {
      return await openSession(file, { ...options, executionProviders: providers.map((name) => ({ name, deviceId })) });
    } catch (cause) {
      const next = providers.length > 1 ? "with the cuda provider alone" : "on the CPU";
      log.warn(
        `runs ${next}, because onnxruntime's ${providers[0]} provider did not start on GPU ${deviceId}: ${messageOf(cause)}`,
      );
    }
  }
  return openSession(file, options);
}

function sessionOptions(config: ModelConfig): object {
  const settings = readOnnxSettings(config);
  const level = config.optimization?.graph?.level;
  return {
    intraOpNumThreads: settings.intra_op_thread_count,
    interOpNumThreads: settings.inter_op_thread_count,
    executionMode: settings.execution_mode === 1 ? "parallel" : "sequential",
    enableCpuMemArena: settings.enable_mem_arena,
    enableMemPattern: settings.enable_mem_pattern,
    graphOptimizationLevel: level === -1 ? "basic" : level === 1 ? "extended" : level === 2 ? "disabled" : "all",
    // Failures arrive as errors, so the runtime need not print them too.
    logSeverityLevel: 4,
    // Threads that spin between runs take the cores that the server needs to bring the next one.
    extra: { session: { force_spinning_stop: "1" } },
  };
}
