import type { ModelConfig, ModelInput, ModelOutput } from "@x/protocol";
import { didYouMean, formatShape, quote } from "@x/protocol/internal";
import { createModelConfig } from "@x/protocol/config";
import { completeBatching } from "./graph-batching.js";
import type { Declared, GraphFacts } from "./graph-facts.js";
import type { ConfigProblem } from "./problem.js";

type Kind = "input" | "output";
type ConfigTensor = ModelInput | ModelOutput;

/** Completes a written config from an ONNX graph's tensors, as Triton's backend does, and checks it against them. */
export function completeFromGraph(
  written: ModelConfig,
  { graph: facts, ...tensors }: Declared,
  defaultMaxBatchSize: number,
  problems: ConfigProblem[],
): ModelConfig {
  const graph = createModelConfig(tensors);
  const config = { ...completeBatching(written, graph, facts!.rows, defaultMaxBatchSize, problems) };
  config.input = completeTensors("input", config, graph.input, facts!, problems);
  config.output = completeTensors("output", config, graph.output, facts!, problems);
  for (const { name, reason } of written.output.length > 0
    ? []
    : facts!.unusable.filter(({ kind }) => kind === "output")) {
    const severity = config.output.length > 0 ? "note" : undefined;
    problems.push({ path: [], message: `output ${quote(name)} is left out: it ${reason}`, severity });
  }
  const provided = [...config.input.map(({ name }) => name), ...serverTensors("input", config)];
  for (const { name } of graph.input.filter((input) => !input.optional && !provided.includes(input.name))) {
    problems.push({ path: ["input"], message: `the graph needs input ${quote(name)}, which the config does not list` });
  }
  return config;
}

/** The tensors that the schedulers supply or consume, and that clients never see. */
function serverTensors(kind: Kind, { sequenceBatching, batchInput }: ModelConfig): string[] {
  const state = sequenceBatching?.state ?? [];
  if (kind === "output") return state.map(({ outputName }) => outputName);
  return [
    ...state.map(({ inputName }) => inputName),
    ...(sequenceBatching?.controlInput.map(({ name }) => name) ?? []),
    ...batchInput.flatMap(({ targetName }) => targetName),
  ];
}

function completeTensors<T extends ConfigTensor>(
  kind: Kind,
  config: ModelConfig,
  graph: T[],
  { scalars, unusable }: GraphFacts,
  problems: ConfigProblem[],
): T[] {
  const hidden = serverTensors(kind, config);
  const visible = graph.filter(({ name }) => !hidden.includes(name));
  const tensors = config[kind].length > 0 ? (config[kind] as T[]) : visible.map((tensor) => ({ ...tensor, dims: [] }));
  return tensors.map((tensor, index) => {
    const report = (field: string, message: string, severity?: "warning"): void => {
      problems.push({ path: [kind, index, field], message: `${kind} ${quote(tensor.name)} ${message}`, severity });
    };
    const own = graph.find(({ name }) => name === tensor.name);
    if (!own) {
      const names = graph.map(({ name }) => name);
      const hint = didYouMean(tensor.name, names) || `; it has ${names.map(quote).join(", ")}`;
      const reason = unusable.find((one) => one.kind === kind && one.name === tensor.name)?.reason;
      report("name", reason ?? `is not in the graph${hint}`);
      return tensor;
    }
    if (tensor.dataType !== "TYPE_INVALID" && tensor.dataType !== own.dataType) {
      report("dataType", `is ${tensor.dataType} in the config, but ${own.dataType} in the graph`);
    }
    const completed = { ...tensor, dataType: own.dataType };
    if (tensor.dims.length === 0) {
      completed.dims = own.dims.slice(config.maxBatchSize > 0 ? 1 : 0);
      // Triton's clients know no tensor without dimensions.
      if (completed.dims.length === 0) Object.assign(completed, { dims: [1], reshape: { shape: [] } });
    }
    const isScalar = scalars.includes(tensor.name);
    if (own.dims.length === 0 && !isScalar && tensor.dims.length === 0) {
      report(
        "dims",
        "is treated as a scalar, because the graph does not give its rank; write its dims in config.pbtxt",
        "warning",
      );
    } else if (isScalar && (config.maxBatchSize > 1 || completed.dims.some((size) => size !== 1))) {
      report("dims", "is a scalar in the graph; give it dims [1], in a model that does not batch", "warning");
    }
    const mismatch = shapeMismatch(completed, own.dims, config);
    if (mismatch) report("dims", mismatch);
    return completed;
  });
}

function shapeMismatch(
  tensor: ConfigTensor,
  graphShape: number[],
  { maxBatchSize, batchOutput }: ModelConfig,
): string | undefined {
  const isRagged =
    ("allowRaggedBatch" in tensor && tensor.allowRaggedBatch) ||
    batchOutput.some(({ targetName }) => targetName.includes(tensor.name));
  // A scalar shows as empty, and so does a tensor whose rank the graph does not give.
  if (isRagged || graphShape.length === 0) return undefined;
  const shape = [...(maxBatchSize > 0 ? [-1] : []), ...(tensor.reshape?.shape ?? tensor.dims)];
  if (maxBatchSize > 0 && graphShape[0] !== -1 && !(maxBatchSize === 1 && graphShape[0] === 1)) {
    return `has shape ${formatShape(graphShape)} in the graph, which cannot batch; set max_batch_size to 0`;
  }
  const agrees = (size: number, axis: number) => size === -1 || graphShape[axis] === -1 || size === graphShape[axis];
  if (shape.length === graphShape.length && shape.every(agrees)) return undefined;
  const batch = maxBatchSize > 0 ? " (with the batch dimension)" : "";
  return `has shape ${formatShape(shape)} in the config${batch}, but ${formatShape(graphShape)} in the graph`;
}
