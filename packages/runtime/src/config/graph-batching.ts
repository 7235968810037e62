import type { ModelConfig } from "@x/protocol";
import { createModelConfig } from "@x/protocol/config";
import type { GraphRows } from "./graph-facts.js";
import type { ConfigProblem } from "./problem.js";

const KINDS = ["input", "output"] as const;

/**
 * Decides how an ONNX model batches when its config leaves that open. Triton joins requests whenever every first axis is
 * free. Here the graph must also show that rows are independent, or one caller could get another's results.
 */
export function completeBatching(
  written: ModelConfig,
  graph: ModelConfig,
  rows: GraphRows,
  defaultMaxBatchSize: number,
  problems: ConfigProblem[],
): ModelConfig {
  if (written.input.length > 0 && written.output.length > 0) return written;
  const note = (message: string): void => void problems.push({ path: [], message, severity: "note" });
  const config = { ...written };
  if (config.maxBatchSize === 0 && firstAxesAreFree(written, graph)) {
    if (rows.kind !== "own" || assumesBatches(written)) config.maxBatchSize = defaultMaxBatchSize;
    else note(`it does not batch, because ${rows.reason}`);
  }
  if (config.maxBatchSize <= 1 || config.sequenceBatching || config.dynamicBatching) return config;
  if (rows.kind === "independent") {
    note(
      `requests are joined into batches of up to ${config.maxBatchSize} rows, because the graph keeps rows independent`,
    );
    return { ...config, dynamicBatching: createModelConfig({ dynamicBatching: {} }).dynamicBatching };
  }
  note(
    `each request runs alone, because ${rows.reason}; if its rows are independent, add "dynamic_batching {}" to its config.pbtxt`,
  );
  return config;
}

/** A tensor that is written with the graph's whole rank says that the model does not batch. */
function firstAxesAreFree(written: ModelConfig, graph: ModelConfig): boolean {
  return KINDS.every((kind) =>
    graph[kind].every(({ name, dims }) => {
      const tensor = written[kind].find((other) => other.name === name);
      return dims[0] === -1 && (!tensor?.dims.length || (tensor.reshape?.shape ?? tensor.dims).length < dims.length);
    }),
  );
}

/** The config has a scheduler or shapes that only make sense with a batch dimension. */
function assumesBatches({ input, output, modelWarmup, dynamicBatching, sequenceBatching }: ModelConfig): boolean {
  const hasDims = [...input, ...output].some(({ dims }) => dims.length > 0);
  return hasDims || modelWarmup.length > 0 || dynamicBatching !== undefined || sequenceBatching !== undefined;
}
