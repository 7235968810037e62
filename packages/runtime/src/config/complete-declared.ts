import type { ModelConfig, ModelConfigInit, ModelInput, ModelOutput } from "@x/protocol";
import { formatShape, isRecord, quote, shapeFits } from "@x/protocol/internal";
import { createModelConfig } from "@x/protocol/config";
import type { ConfigProblem } from "./problem.js";

const SCHEDULERS = ["dynamicBatching", "sequenceBatching", "ensembleScheduling"] as const;

/**
 * Completes a written config from a TypeScript model's declarations. What is written wins, and may narrow what the model
 * declares but not contradict it. `isOverride` lets an operator's load request raise the batch size.
 */
export function completeFromDeclarations(
  written: ModelConfig,
  declaredInit: ModelConfigInit,
  isOverride: boolean,
  problems: ConfigProblem[],
): ModelConfig {
  const declared = createModelConfig(declaredInit);
  const contradiction = (field: string, inConfig: string, inModel: string): void => {
    problems.push({ path: [field], message: `the config ${inConfig}, but the model declares ${inModel}` });
  };
  const limit = declaredInit.maxBatchSize;
  if (limit !== undefined && written.maxBatchSize > limit && !(isOverride && limit > 0)) {
    contradiction("maxBatchSize", `has max_batch_size ${written.maxBatchSize}`, `maxBatchSize ${limit}`);
  }
  const [policy, declaredPolicy] = [written.modelTransactionPolicy, declared.modelTransactionPolicy];
  if (policy && declaredPolicy && policy.decoupled !== declaredPolicy.decoupled) {
    contradiction(
      "modelTransactionPolicy",
      `has decoupled: ${policy.decoupled}`,
      `decoupled: ${declaredPolicy.decoupled}`,
    );
  }
  const [scheduler, declaredScheduler] = [written, declared].map((config) => SCHEDULERS.find((name) => config[name]));
  if (declaredScheduler === "ensembleScheduling") {
    problems.push({ path: [], message: "an ensemble has no model file; put ensemble_scheduling in its config.pbtxt" });
  } else if (scheduler && declaredScheduler && scheduler !== declaredScheduler) {
    contradiction(scheduler, `asks for ${scheduler}`, declaredScheduler);
  }
  if (declared.name && declared.name !== written.name)
    contradiction("name", `is of model ${quote(written.name)}`, quote(declared.name));
  return {
    ...overlay(declared, written),
    parameters: { ...declared.parameters, ...written.parameters },
    metricTags: { ...declared.metricTags, ...written.metricTags },
    input: mergeTensors("input", written.input, declared.input, problems),
    output: mergeTensors("output", written.output, declared.output, problems),
  };
}

function mergeTensors<T extends ModelInput | ModelOutput>(
  kind: "input" | "output",
  written: T[],
  declared: T[],
  problems: ConfigProblem[],
): T[] {
  const merged = written.map((tensor, index) => {
    const own = declared.find(({ name }) => name === tensor.name);
    if (!own) return tensor;
    const contradiction = (field: string, inConfig: string, inModel: string): void => {
      const message = `${kind} ${quote(tensor.name)} ${inConfig} in the config, but the model declares ${inModel}`;
      problems.push({ path: [kind, index, field], message });
    };
    if (tensor.dataType !== "TYPE_INVALID" && tensor.dataType !== own.dataType)
      contradiction("dataType", `is ${tensor.dataType}`, own.dataType);
    const fits =
      shapeFits(tensor.dims, own.dims) ||
      (tensor.reshape && shapeFits(tensor.reshape.shape, own.reshape?.shape ?? own.dims));
    if (tensor.dims.length > 0 && !fits)
      contradiction("dims", `has dims ${formatShape(tensor.dims)}`, formatShape(own.dims));
    if ("optional" in tensor && tensor.optional && !(own as ModelInput).optional)
      contradiction("optional", "is optional", "it required");
    return overlay(own, tensor);
  });
  return [...merged, ...declared.filter(({ name }) => !written.some((tensor) => tensor.name === name))];
}

/** `base`, with each field that `top` sets in its place. A field at its default counts as not set. */
function overlay<T extends object>(base: T, top: T): T {
  const isSet = (value: unknown) =>
    Array.isArray(value)
      ? value.length > 0
      : isRecord(value) || (Boolean(value) && value !== "TYPE_INVALID" && value !== "FORMAT_NONE");
  return { ...base, ...Object.fromEntries(Object.entries(top).filter(([, value]) => isSet(value))) };
}
