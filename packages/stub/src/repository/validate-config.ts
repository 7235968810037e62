import { fromConfigDataType, type Limits, type ModelConfig, type ModelInput, type ModelOutput } from "@x/protocol";
import { elementCount, formatShape, quote } from "@x/protocol/internal";
import type { ConfigPath } from "@x/protocol/config";
import { isEnsemble } from "./backend-choice.js";
import type { ConfigProblem } from "./problems.js";

// Each instance is a process, so a slip of the finger must not start thousands.
const MAX_INSTANCES = 1024;

/** What is wrong with a config's tensors and instances. `isScalar` tells the tensors whose empty dims are meant. */
export function validateConfig(
  config: ModelConfig,
  limits: Limits,
  isScalar: (name: string) => boolean,
): ConfigProblem[] {
  const problems: ConfigProblem[] = [];
  const report = (path: ConfigPath, message: string): void => void problems.push({ path, message });
  if (config.maxBatchSize < 0) report(["maxBatchSize"], "'max_batch_size' must be non-negative value");
  for (const kind of ["input", "output"] as const) {
    for (const [index, tensor] of config[kind].entries()) {
      // Triton loads such a model, and then refuses every request for having too few inputs.
      const isUnusable = isRequired(tensor) && config.input.slice(0, index).some((other) => other.name === tensor.name);
      const [field, message] = isUnusable
        ? ["name", "is listed twice"]
        : (tensorProblem(tensor, config, limits, isScalar) ?? []);
      if (field) report([kind, index, field], `model ${kind} ${quote(tensor.name)} ${message}`);
    }
  }
  if (config.modelRepositoryAgents?.agents.length) {
    report(
      ["modelRepositoryAgents"],
      "this server has no repository agents, so it cannot load a model that asks for one",
    );
  }
  for (const [index, { name, count, gpus }] of config.instanceGroup.entries()) {
    if (count < 0 || count * (gpus.length || 1) > MAX_INSTANCES)
      report(
        ["instanceGroup", index, "count"],
        `an instance count must be from 1 to ${MAX_INSTANCES}, but is ${count * (gpus.length || 1)}`,
      );
    if (name && config.instanceGroup.findIndex((group) => group.name === name) < index) {
      report(["instanceGroup", index, "name"], `two instance groups are called ${quote(name)}`);
    }
  }
  if (!isEnsemble(config) && config.instanceGroup.every(({ passive }) => passive)) {
    report(["instanceGroup"], "every instance is passive, so no request could run");
  }
  return problems;
}

/** Keeps the first of the tensors that share a name, which is the one that Triton goes by. Gives a warning for the rest. */
export function dropRepeatedTensors(config: ModelConfig): ConfigProblem[] {
  const warnings: ConfigProblem[] = [];
  const firsts = <T extends ModelInput | ModelOutput>(kind: "input" | "output", tensors: readonly T[]): T[] => {
    const seen = new Set<string>();
    return tensors.filter(({ name }, index) => {
      if (!seen.has(name)) return seen.add(name);
      const message = `model ${kind} ${quote(name)} is listed twice; only the first entry counts`;
      warnings.push({ path: [kind, index, "name"], message, severity: "warning" });
      return false;
    });
  };
  config.input = firsts("input", config.input);
  config.output = firsts("output", config.output);
  return warnings;
}

function isRequired(tensor: ModelInput | ModelOutput): boolean {
  return tensor.name !== "" && "optional" in tensor && !tensor.optional;
}

function tensorProblem(
  tensor: ModelInput | ModelOutput,
  config: ModelConfig,
  limits: Limits,
  isScalar: (name: string) => boolean,
): [field: string, message: string] | undefined {
  const { name, dims, reshape } = tensor;
  const isSize = (size: number) => size === -1 || size >= 1;
  if (name === "") return ["name", "must specify 'name'"];
  if (!fromConfigDataType(tensor.dataType)) return ["dataType", "must specify 'data_type'"];
  if (dims.length === 0 && !isScalar(name)) return ["dims", "must specify 'dims'"];
  if (!dims.every(isSize))
    return [
      "dims",
      `has dims ${formatShape(dims)}, but a dimension must be integer >= 1, or -1 to indicate a variable-size dimension`,
    ];
  if (dims.length > limits.maxRank)
    return ["dims", `has ${dims.length} dimensions, over limits.maxRank (${limits.maxRank})`];
  if ("format" in tensor && tensor.format !== "FORMAT_NONE" && dims.length !== 3)
    return ["format", `has ${tensor.format}, but NHWC/NCHW require 3 dims`];
  if (!reshape) return undefined;
  const { shape } = reshape;
  if (!shape.every(isSize))
    return ["reshape", "reshape dimensions must be integer >= 1, or -1 to indicate a variable-size dimension"];
  // ONNX graphs do have scalars, and this is how a completed config shows one.
  if (shape.length === 0 && config.maxBatchSize === 0 && config.backend !== "onnxruntime") {
    return ["reshape", "cannot have empty reshape for non-batching model as scalar tensors are not supported"];
  }
  if (String(fixedRuns(dims)) === String(fixedRuns(shape))) return undefined;
  return ["reshape", `has different size for dims and reshape: ${formatShape(dims)} and ${formatShape(shape)}`];
}

/** The element count of each run of fixed dimensions between the -1s. A reshape must keep them all. */
function fixedRuns(dims: readonly number[]): number[] {
  const runs: number[][] = [[]];
  for (const size of dims) {
    if (size === -1) runs.push([]);
    else runs.at(-1)!.push(size);
  }
  return runs.map((run) => elementCount(run));
}
