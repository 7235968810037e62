import type { ModelConfig, ModelInput, ModelOutput } from "@x/protocol";
import { formatShape, quote } from "@x/protocol/internal";
import { stepOrder, stepsOf, type Streams, traceStreams } from "../ensembles/graph.js";
import { collectProblems, type ConfigProblem, type FieldPath, type Report } from "./problem.js";

const stepPath = (index: number, ...rest: FieldPath): FieldPath => ["ensembleScheduling", "step", index, ...rest];

/** Checks what an ensemble's own config shows, without its steps' models. */
export function checkEnsembleGraph(config: ModelConfig, report: Report): void {
  const subject = `ensemble ${quote(config.name)}`;
  const steps = stepsOf(config);
  if (config.instanceGroup.length > 0)
    report(["instanceGroup"], `instance_group should not be specified for ${subject}`);
  if (config.optimization) report(["optimization"], `optimization should not be specified for ${subject}`);
  if (config.modelWarmup.length > 0) report(["modelWarmup"], `model_warmup can not be specified for ${subject}`);
  if (steps.length === 0) return report(["ensembleScheduling"], `must specify 'step' for ${subject}`);

  const written = new Set(config.input.map((input) => input.name));
  const read = new Set(steps.flatMap((step) => Object.values(step.inputMap)));
  const outputs = new Set(config.output.map((output) => output.name));
  steps.forEach(({ modelName, inputMap, outputMap }, index) => {
    const where = `step ${index} of ${subject}`;
    if (modelName === "") report(stepPath(index), `must specify 'model_name' in ${where}`);
    if (modelName === config.name) {
      report(stepPath(index, "modelName"), `circular dependency between ensembles: ${subject} is its own step`);
    }
    if (Object.keys(inputMap).length === 0) report(stepPath(index), `must specify 'input_map' in ${where}`);
    if (Object.keys(outputMap).length === 0) report(stepPath(index), `must specify 'output_map' in ${where}`);
    for (const [own, tensor] of Object.entries(outputMap)) {
      const path = stepPath(index, "outputMap", own);
      if (written.has(tensor)) report(path, `ensemble tensor ${quote(tensor)} has more than one source in ${subject}`);
      else if (!read.has(tensor) && !outputs.has(tensor)) {
        report(path, `ensemble tensor ${quote(tensor)} is unused in ${subject}`);
      }
      written.add(tensor);
    }
  });
  config.input.forEach(({ name }, index) => {
    if (!read.has(name)) report(["input", index], `ensemble input ${quote(name)} for ${subject} is not used`);
  });
  config.output.forEach(({ name }, index) => {
    if (!written.has(name)) report(["output", index], `ensemble output ${quote(name)} is not written by any step`);
  });

  const unwritten = steps.flatMap(({ inputMap }, index) =>
    Object.entries(inputMap).flatMap(([own, tensor]) => (written.has(tensor) ? [] : [{ index, own, tensor }])),
  );
  for (const { index, own, tensor } of unwritten) {
    report(
      stepPath(index, "inputMap", own),
      `ensemble tensor ${quote(tensor)} is neither an input of ${subject} nor written by a step`,
    );
  }
  const runnable = stepOrder(config);
  const stuck = steps.findIndex((_, index) => !runnable.includes(index));
  if (unwritten.length === 0 && stuck >= 0) {
    report(stepPath(stuck), `step ${stuck} of ${subject} can never run: its inputs depend on a cycle of steps`);
  }
}

/** One model's view of an ensemble tensor. */
interface Use {
  readonly model: ModelConfig;
  readonly tensor: ModelInput | ModelOutput;
  readonly dims: readonly number[];
}

/** Checks an ensemble against its steps' configs, given in step order. A step without one is not checked. */
export function validateEnsemble(
  config: ModelConfig,
  stepConfigs: readonly (ModelConfig | undefined)[],
): ConfigProblem[] {
  const isDecoupled = (index: number): boolean => stepConfigs[index]?.modelTransactionPolicy?.decoupled === true;
  const streams = traceStreams(config, isDecoupled);
  const errors = collectProblems((found) => {
    const report: Report = (path, message) => found(path, `in ensemble ${quote(config.name)}, ${message}`);
    const uses = new Map<string, Use>();
    // Of the entries that share a name, the first counts.
    for (const tensor of [...config.input, ...config.output].reverse()) {
      uses.set(tensor.name, { model: config, tensor, dims: tensor.reshape?.shape ?? tensor.dims });
    }
    stepsOf(config).forEach((step, index) => {
      const model = stepConfigs[index];
      if (!model) return;
      if (model.maxBatchSize > 0 && model.maxBatchSize < config.maxBatchSize) {
        report(
          stepPath(index, "modelName"),
          `the ensemble allows maximum batch size ${config.maxBatchSize}, but it contains model ${quote(model.name)} ` +
            `which only allows maximum batch size to be ${model.maxBatchSize}`,
        );
      }
      if (config.responseCache?.enable && (model.sequenceBatching || model.modelTransactionPolicy?.decoupled)) {
        report(
          ["responseCache"],
          `the response cache cannot be used: model ${quote(model.name)} has sequences or is decoupled`,
        );
      }
      for (const { name, optional } of model.input) {
        if (optional || Object.hasOwn(step.inputMap, name)) continue;
        report(
          stepPath(index),
          `input ${quote(name)} in model ${quote(model.name)} is not mapped to any ensemble tensor`,
        );
      }
      for (const side of ["input", "output"] as const) {
        for (const [own, name] of Object.entries(step[`${side}Map`])) {
          const tensor = model[side].find((declared) => declared.name === own);
          const fault = tensor
            ? clash(uses, name, { model, tensor, dims: tensor.dims })
            : `ensemble tensor ${quote(name)} is mapping to non-existing ${side} ${quote(own)} in model ` +
              `${quote(model.name)}; the key is the model's name for a tensor, and the value the ensemble's`;
          if (fault) report(stepPath(index, `${side}Map`, own), fault);
        }
      }
    });
    for (const index of streams.clashes) {
      const model = quote(stepsOf(config)[index]!.modelName);
      report(stepPath(index), `step of model ${model} receives inputs originated from different decoupled models`);
    }
  });
  return errors.length > 0 ? errors : mixedStreams(config, streams.tensors);
}

/** A stream's tensors may be used here together with others, which Triton does not allow. */
function mixedStreams(config: ModelConfig, streams: ReadonlyMap<string, Streams>): ConfigProblem[] {
  const warn = (path: FieldPath, subject: string, tensors: readonly string[]): ConfigProblem[] => {
    const other = tensors.find((name) => streams.get(name)?.at(-1) !== streams.get(tensors[0]!)?.at(-1));
    if (other === undefined) return [];
    const pair = `${quote(tensors[0]!)} and ${quote(other)}`;
    const message = `Triton would refuse ensemble ${quote(config.name)}: ${subject} ${pair}, which do not come from the same decoupled step`;
    return [{ path, message, severity: "warning" }];
  };
  return [
    ...stepsOf(config).flatMap(({ inputMap }, index) =>
      warn(stepPath(index), `step ${index} reads`, Object.values(inputMap)),
    ),
    ...warn(
      ["output"],
      "it returns",
      config.output.map(({ name }) => name),
    ),
  ];
}

/** How `use` disagrees with the first use of the tensor, if it does. */
function clash(uses: Map<string, Use>, name: string, use: Use): string | undefined {
  const first = uses.get(name);
  if (!first) return void uses.set(name, use);
  const disagree = (what: string, show: (one: Use) => string): string =>
    `ensemble tensor ${quote(name)}: inconsistent ${what}: ${show(first)} is inferred from model ` +
    `${quote(first.model.name)} while ${show(use)} is inferred from model ${quote(use.model.name)}`;
  if (first.tensor.dataType !== use.tensor.dataType) return disagree("data type", (one) => one.tensor.dataType);
  if (dimsAgree(wholeDims(first), wholeDims(use)) || dimsAgree(first.dims, use.dims)) return undefined;
  return disagree("shape", (one) => formatShape(wholeDims(one)));
}

function wholeDims({ model, dims }: Use): readonly number[] {
  return model.maxBatchSize > 0 ? [-1, ...dims] : dims;
}

function dimsAgree(a: readonly number[], b: readonly number[]): boolean {
  return a.length === b.length && a.every((size, axis) => size === b[axis] || size === -1 || b[axis] === -1);
}
