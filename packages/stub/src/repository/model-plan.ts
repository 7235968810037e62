import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { ModelConfig } from "@x/protocol";
import { checkLimit, isRecord, oneLine, quote } from "@x/protocol/internal";
import { configText, createModelConfig, parseModelConfig } from "@x/protocol/config";
import { type ModelSource, readDefinition } from "@x/runtime/internal";
import { chooseBackend, describeMissingBackend, findModelFile, isBackend, isEnsemble } from "./backend-choice.js";
import { DUPLICATE_REASON, type ModelLocation } from "./catalog.js";
import { fingerprint, listFiles, statOf } from "./files.js";
import type { ModelOverride } from "./overrides.js";
import { type ConfigFile, type ConfigProblem, type Finding, ModelMistakes, placeProblem } from "./problems.js";
import type { ReadSettings } from "./settings.js";
import { describeNoVersion, isVersion, pickVersions } from "./versions.js";

/** One version that the version policy picks. */
export interface VersionPlan {
  readonly version: string;
  /** Absent for an ensemble, and for a backend that is missing. */
  readonly source: ModelSource | undefined;
  /** Changes when the version's own files do, or those beside the config. */
  readonly fingerprint: string;
}

/** What a model's files ask for. Making a plan runs none of the model's code. */
export interface ModelPlan extends ModelLocation {
  /** As written, with the name and the backend filled in. */
  readonly config: ModelConfig;
  readonly configFile: ConfigFile | undefined;
  readonly override: ModelOverride | undefined;
  /** Highest last. */
  readonly versions: readonly VersionPlan[];
  /** Why the model is unavailable, when this server lacks its backend. */
  readonly missingBackend: string | undefined;
  readonly warnings: readonly Finding[];
}

/** Reads a model's config and finds its versions. */
export async function planModel(
  location: ModelLocation,
  settings: ReadSettings,
  override?: ModelOverride,
): Promise<ModelPlan> {
  const directory = override?.folder?.directory ?? location.directory;
  if (directory === undefined) return planInline(location, override);
  if (location.isDuplicate && !override?.folder) throw new ModelMistakes({ message: DUPLICATE_REASON });
  const configFile = override ? undefined : readConfigFile(directory, settings);
  const mistake = (problem: ConfigProblem) => new ModelMistakes(placeProblem(problem, configFile));
  const parsed = configFile && parseModelConfig(configFile.text, { file: configFile.path, limits: settings.limits });
  const written = named(override?.config ?? parsed ?? createModelConfig(), location.name, mistake);
  const warnings: Finding[] = [];
  const numbers = pickVersions(directory, written, warnings, configFile);
  if (!configFile && !override) warnings.push(...misplacedConfigs(directory, numbers));
  const versionDirectory = numbers.length > 0 ? join(directory, numbers[0]!) : undefined;
  const choice = chooseBackend(written, versionDirectory);
  if (settings.trustsConfigs && listsEveryTensor(written) && !("backend" in choice && choice.backend === "node")) {
    const config = "message" in choice ? written : { ...written, ...choice };
    const versions = (numbers.length > 0 ? numbers : ["1"]).map((version) => ({
      version,
      source: undefined,
      fingerprint: "",
    }));
    return { ...location, directory, config, configFile, override, versions, missingBackend: undefined, warnings };
  }
  const missingBackend =
    "backend" in choice && choice.backend && !isBackend(choice.backend)
      ? describeMissingBackend(choice.backend, versionDirectory)
      : undefined;
  if (numbers.length === 0 && !missingBackend)
    throw mistake({ path: ["versionPolicy"], message: describeNoVersion(location.name, directory) });
  if ("message" in choice) throw mistake(choice);
  if (isEnsemble(written) && !written.platform) {
    const message = 'Triton would refuse an ensemble whose config does not say platform: "ensemble"';
    warnings.push(placeProblem({ path: ["ensembleScheduling"], message }, configFile));
  }
  const config = { ...written, ...choice };
  const { backend } = config;
  const versions = numbers.map(async (version): Promise<VersionPlan> => {
    let source: ModelSource | undefined;
    if (isBackend(backend)) {
      const file = findModelFile(backend, config, join(directory, version));
      if (typeof file !== "string") throw mistake(file);
      source = { kind: backend, name: location.name, version, modelDirectory: directory, file, config };
    }
    const belongs = (name: string) =>
      name === version || !(isVersion(name) || name === "configs" || name === "config.pbtxt");
    return {
      version,
      source,
      fingerprint: settings.tracksChanges ? directory + (await fingerprint(directory, belongs)) : "",
    };
  });
  return {
    ...location,
    directory,
    config,
    configFile,
    override,
    versions: await Promise.all(versions),
    missingBackend,
    warnings,
  };
}

function listsEveryTensor({ input, output }: ModelConfig): boolean {
  const isWhole = ({ dataType, dims }: ModelConfig["output" | "input"][number]) =>
    dataType !== "TYPE_INVALID" && dims.length > 0;
  return input.length > 0 && output.length > 0 && input.every(isWhole) && output.every(isWhole);
}

function planInline(location: ModelLocation, override: ModelOverride | undefined): ModelPlan {
  const { name } = location;
  const definition = location.inline?.definition;
  const mistake = ({ message }: ConfigProblem) => new ModelMistakes({ message });
  const written = named(override?.config ?? inlineEnsemble(definition) ?? createModelConfig(), name, mistake);
  const choice = isEnsemble(written) ? chooseBackend(written, undefined) : { backend: "node" };
  if ("message" in choice) throw mistake(choice);
  const config = { ...written, ...choice };
  const source = isEnsemble(written)
    ? undefined
    : ({ kind: "inline", name, version: "1", definition, config } as const);
  const versions = [{ version: "1", source, fingerprint: "inline" }];
  return { ...location, config, configFile: undefined, override, versions, missingBackend: undefined, warnings: [] };
}

/** An inline ensemble is its declarations and its steps, with nothing to execute. A step runs the latest by default. */
function inlineEnsemble(definition: unknown): ModelConfig | undefined {
  if (!isRecord(definition) || !isRecord(definition["config"]) || !definition["config"]["ensembleScheduling"]) {
    return undefined;
  }
  const { declared } = readDefinition({ ...definition, execute() {}, executeBatch: undefined });
  const config = createModelConfig(declared);
  for (const [index, step] of config.ensembleScheduling!.step.entries()) {
    if (declared.ensembleScheduling?.step?.[index]?.modelVersion === undefined) step.modelVersion ||= -1;
  }
  return config;
}

function named(config: ModelConfig, name: string, mistake: (problem: ConfigProblem) => Error): ModelConfig {
  if (config.name === "" || config.name === name) return { ...config, name };
  const message = `unexpected directory name ${quote(name)} for model ${quote(config.name)}, directory name must equal model name`;
  throw mistake({ path: ["name"], message });
}

/** A model loads without a config, so one under a wrong name or in a version's folder would go unnoticed. */
function misplacedConfigs(directory: string, versions: readonly string[]): Finding[] {
  const message = `not read: a model's config must be ${oneLine(join(directory, "config.pbtxt"))}`;
  return [directory, ...versions.map((version) => join(directory, version))].flatMap((folder) =>
    listFiles(folder)
      .filter((name) => /\.pbtxt\b|^config\.(pb|txt|proto)/i.test(name))
      .map((name) => ({ file: join(folder, name), message })),
  );
}

/** The text of a model's config, if it has one. */
export function readConfigFile(
  directory: string,
  { configName, autoComplete, limits }: Pick<ReadSettings, "configName" | "autoComplete" | "limits">,
): ConfigFile | undefined {
  const standard = join(directory, "config.pbtxt");
  for (const path of configName ? [join(directory, "configs", `${configName}.pbtxt`), standard] : [standard]) {
    const stats = statOf(path);
    if (!stats?.isFile()) continue;
    checkLimit(limits, "maxConfigBytes", stats.size, `${oneLine(path)} is`);
    return { path, text: configText(readFileSync(path), path) };
  }
  if (autoComplete) return undefined;
  throw new ModelMistakes({
    file: standard,
    message: "this file is missing, and config auto-completion is switched off",
  });
}
