import { fileURLToPath } from "node:url";
import { InferenceError, type ModelConfig } from "@x/protocol";
import { parseModelConfig } from "@x/protocol/config";
import { didYouMean, invalidArgument, quote, resolveLimits } from "@x/protocol/internal";
import { type Catalog, scanCatalog } from "../repository/catalog.js";
import { resolveInside } from "../repository/files.js";
import { inspect, type InspectOptions } from "../repository/inspect.js";
import { readConfigFile } from "../repository/model-plan.js";
import type { ServeOptions } from "../server/options.js";

type Repository = NonNullable<ServeOptions["repository"]>;

/** {@link findRepositoryConfig}, for a model that must be there. */
export async function readRepositoryConfig(repository: Repository, name: string): Promise<ModelConfig> {
  const config = await findRepositoryConfig(repository, name, {});
  if (config) return config;
  const hint = didYouMean(name, catalogOf(pathsOf(repository)).models.keys());
  throw new InferenceError("NOT_FOUND", `the repository has no model ${quote(name)}${hint}`);
}

/** A model's config. If its `config.pbtxt` lists its tensors, no weights are needed; if not, the model's file is read. */
export async function findRepositoryConfig(
  repository: Repository,
  name: string,
  { modelConfigName, limits: limitOptions }: InspectOptions,
): Promise<ModelConfig | undefined> {
  const paths = pathsOf(repository);
  const { models } = catalogOf(paths);
  const directory = models.get(name)?.directory;
  if (directory === undefined) return undefined;
  const limits = resolveLimits(limitOptions);

  const written = (model: string): ModelConfig | undefined => {
    const folder = models.get(model)?.directory;
    const file = folder && readConfigFile(folder, { configName: modelConfigName, autoComplete: true, limits });
    return file ? parseModelConfig(file.text, { file: file.path, limits }) : undefined;
  };
  // An ensemble streams when one of its steps does.
  const seen = new Set<string>();
  const isDecoupled = (config: ModelConfig | undefined): boolean =>
    config?.ensembleScheduling?.step.some(
      ({ modelName }) => !seen.has(modelName) && seen.add(modelName) && isDecoupled(written(modelName)),
    ) ??
    config?.modelTransactionPolicy?.decoupled ??
    false;

  let config = written(name);
  if (config?.input.length && config.output.length > 0) {
    config.modelTransactionPolicy = { decoupled: isDecoupled(config) };
  } else config = await completeConfig(paths, name, { modelConfigName, limits: limitOptions });
  const output = config.output.map((each) => ({
    ...each,
    labelFilename: each.labelFilename && (resolveInside(directory, each.labelFilename) ?? ""),
  }));
  return { ...config, output };
}

async function completeConfig(paths: string[], name: string, options: InspectOptions): Promise<ModelConfig> {
  const { models, problems } = await inspect(paths, options, name);
  const config = models.at(-1)?.config;
  if (config?.output.length) return config;
  const reasons = problems.filter(({ model }) => model === name).map(({ message }) => message);
  throw invalidArgument(
    `a stand-in for model ${quote(name)} needs its inputs and outputs, but its config.pbtxt does not list them and its file cannot be read (${reasons.join("; ")}). List them there, or declare them in the stand-in`,
  );
}

function pathsOf(repository: Repository): string[] {
  return [repository].flat().map((path) => (typeof path === "string" ? path : fileURLToPath(path)));
}

function catalogOf(paths: string[]): Catalog {
  return scanCatalog({ paths, inline: {}, namespacing: false });
}
