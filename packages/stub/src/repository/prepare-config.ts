import { basename } from "node:path";
import type { ModelConfig } from "@x/protocol";
import { quote } from "@x/protocol/internal";
import { ConfigFieldError } from "@x/protocol/config";
import { completeFromDeclarations, completeFromGraph, type Declared, readOnnxSettings } from "@x/runtime/internal";
import { ensembleOutputSource, validateEnsemble, validateScheduling } from "../scheduling/index.js";
import { ignoredFields, withDefaults } from "./config-defaults.js";
import { type Labels, readLabels } from "./labels.js";
import type { ModelPlan, VersionPlan } from "./model-plan.js";
import { type ConfigProblem, type Finding, ModelMistakes, placeProblem } from "./problems.js";
import type { ReadSettings } from "./settings.js";
import { dropRepeatedTensors, validateConfig } from "./validate-config.js";

/** A config that is complete and valid. */
export interface PreparedConfig {
  readonly config: ModelConfig;
  readonly labels: Labels;
}

/** What a config is completed from. */
export interface ConfigSources {
  /** What the model says about itself, unless it is an ensemble. */
  readonly declared?: Declared | undefined;
  /** An ensemble's steps, in order. */
  readonly steps?: readonly (PreparedConfig | undefined)[] | undefined;
}

/** Completes and checks one version's config. Throws all of its mistakes at once. */
export function prepareConfig(
  plan: ModelPlan,
  { source }: VersionPlan,
  { declared, steps = [] }: ConfigSources,
  settings: ReadSettings,
): PreparedConfig & { readonly warnings: Finding[]; readonly notes: string[] } {
  const problems: ConfigProblem[] = [];
  const ofSeverity = (wanted: ConfigProblem["severity"]) => problems.filter(({ severity }) => severity === wanted);
  const isSound = () => ofSeverity(undefined).length === 0;
  const file = source && "file" in source ? source.file : undefined;
  const place = (problem: ConfigProblem): Finding => placeProblem(problem, plan.configFile, file);
  let written = plan.config;
  try {
    if (declared && (settings.autoComplete || plan.inline)) written = complete(plan, declared, settings, problems);
  } catch (error) {
    throw error instanceof ConfigFieldError ? new ModelMistakes({ file, message: error.details }) : error;
  }
  const config = withDefaults(written);
  if (file) config.defaultModelFilename ||= basename(file);
  if (config.ensembleScheduling) config.modelTransactionPolicy = { decoupled: isDecoupled(config, steps) };
  if (source && config.input.length + config.output.length === 0) {
    problems.push({
      path: [],
      message: `model ${quote(plan.name)} has no inputs or outputs; declare them in the model or in its config.pbtxt`,
    });
  }
  const declaredTensors = [...(declared?.input ?? []), ...(declared?.output ?? [])];
  const isScalar = (name: string) =>
    declaredTensors.some((tensor) => tensor.name === name && tensor.dims?.length === 0);
  if (isSound()) problems.push(...validateConfig(config, settings.limits, isScalar), ...validateScheduling(config));
  if (isSound() && config.ensembleScheduling)
    problems.push(
      ...validateEnsemble(
        config,
        steps.map((step) => step?.config),
      ),
    );
  if (config.backend === "onnxruntime") readOnnxSettings(config, problems);
  const labels = readLabels(config, plan.directory, problems);
  if (!isSound()) throw new ModelMistakes(...ofSeverity(undefined).map(place));
  for (const { name } of config.ensembleScheduling ? config.output : []) {
    const producer = ensembleOutputSource(config, name);
    const inherited = producer && steps[producer.stepIndex]?.labels.get(producer.outputName);
    if (inherited && !labels.has(name)) labels.set(name, inherited);
  }
  problems.push(...ignoredFields(written), ...dropRepeatedTensors(config));
  const notes = ofSeverity("note").map(({ message }) => message);
  return { config, labels, warnings: ofSeverity("warning").map(place), notes };
}

/** An ensemble's steps decide. Its own config counts only while one of them is unknown. */
function isDecoupled(config: ModelConfig, steps: readonly (PreparedConfig | undefined)[]): boolean {
  return steps.some((step) => (step?.config ?? config).modelTransactionPolicy?.decoupled);
}

function complete(plan: ModelPlan, declared: Declared, settings: ReadSettings, problems: ConfigProblem[]): ModelConfig {
  return plan.config.backend === "onnxruntime"
    ? completeFromGraph(plan.config, declared, settings.defaultMaxBatchSize, problems)
    : completeFromDeclarations(plan.config, declared, plan.override !== undefined, problems);
}
