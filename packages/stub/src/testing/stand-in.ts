import type { InferenceClient } from "@x/client";
import { checkName, checkOptionNames, wrongValue } from "@x/client/internal";
import { fromConfigDataType, type ModelConfig, type ModelConfigInit, tensor, type Tensors } from "@x/protocol";
import { elementCount, isRecord } from "@x/protocol/internal";
import type { ExecutionContext, ModelDefinition, ModelRequest } from "@x/runtime";
import type { ServeOptions } from "../server/options.js";

/** Where a real model's config is: on a server, in a repository, or given directly. */
export type StandInSource =
  | { readonly client: InferenceClient; readonly model: string; readonly version?: string | number | undefined }
  | { readonly repository: NonNullable<ServeOptions["repository"]>; readonly model: string }
  | { readonly config: ModelConfigInit };

const SOURCE_NAMES = new Set(["client", "repository", "config", "model", "version"]);
const HOOKS = ["initialize", "execute", "executeBatch", "isReady", "finalize"] as const;

/**
 * Makes a model for `serve({ models })` with a real model's inputs, outputs and scheduling. `behaviour` is a definition
 * without tensors. By default every output is zeros.
 * @example const encoder = await standIn({ repository: "models", model: "encoder" }, { execute: () => ({ Y: [1] }) });
 */
export function standIn(source: StandInSource, behaviour?: ModelDefinition): Promise<ModelDefinition>;
/**
 * `behaviour` may be any model, such as one of `@x/llm/testing`. The real model's inputs and outputs replace its own.
 */
export function standIn(source: StandInSource, behaviour: object): Promise<ModelDefinition>;
export async function standIn(source: StandInSource, behaviour: object = {}): Promise<ModelDefinition> {
  checkOptionNames(source, SOURCE_NAMES, "standIn");
  if (!isRecord(behaviour))
    throw wrongValue("the second argument of standIn", "an object, such as { execute }", behaviour);
  return withConfig(await readConfig(source), behaviour);
}

/** Gives the models that declare no tensors the config of the repository's model that each replaces. */
export async function inheritConfigs(options: ServeOptions): Promise<ServeOptions> {
  const { repository, models = {} } = options;
  const heirs = Object.entries<ModelDefinition>(models).filter(([, model]) => isRecord(model) && !hasTensors(model));
  if (repository === undefined || heirs.length === 0) return options;
  const { findRepositoryConfig } = await import("./repository-config.js");
  const inherited = await Promise.all(
    heirs.map(async ([name, model]) => {
      const config = await findRepositoryConfig(repository, name, options);
      return [name, config ? withConfig(config, model) : model] as const;
    }),
  );
  return { ...options, models: { ...models, ...Object.fromEntries(inherited) } };
}

function hasTensors({ inputs, outputs, config }: ModelDefinition): boolean {
  return (inputs ?? outputs ?? config?.input ?? config?.output) !== undefined;
}

async function readConfig(source: StandInSource): Promise<ModelConfig> {
  if ("config" in source) return (await import("@x/protocol/config")).createModelConfig(source.config);
  const name = checkName(source.model, "model");
  if ("repository" in source)
    return (await import("./repository-config.js")).readRepositoryConfig(source.repository, name);
  if (typeof source.client?.getModelConfig !== "function") {
    throw wrongValue("the first argument of standIn", "{ client, model }, { repository, model } or { config }", source);
  }
  const config = await source.client.getModelConfig(name, { version: source.version });
  // The label files are on the server's disk.
  return { ...config, output: config.output.map((output) => ({ ...output, labelFilename: "" })) };
}

/** Takes what callers can tell of a config, and leaves what is about the real model's backend, devices and files. */
function withConfig(real: ModelConfig, behaviour: ModelDefinition): ModelDefinition {
  const { maxBatchSize, input, output, batchInput, batchOutput, dynamicBatching, sequenceBatching } = real;
  const own = hasTensors(behaviour) ? { concurrency: behaviour.concurrency } : behaviour;
  const hooks = HOOKS.flatMap((name) => {
    const hook: unknown = behaviour[name];
    return hook === undefined ? [] : [[name, typeof hook === "function" ? hook.bind(behaviour) : hook]];
  });
  return {
    ...own,
    ...(!behaviour.executeBatch && { execute: answerWithZeros }),
    ...(Object.fromEntries(hooks) as ModelDefinition),
    config: {
      maxBatchSize,
      input,
      output,
      batchInput,
      batchOutput,
      dynamicBatching,
      sequenceBatching: sequenceBatching && { ...sequenceBatching, state: [] },
      modelTransactionPolicy: real.modelTransactionPolicy,
      parameters: real.parameters,
      ...(own as ModelDefinition).config,
    },
  };
}

/** One response, in which a dimension of any size has one element. */
function answerWithZeros(
  { batchSize, outputNames }: ModelRequest,
  { config, send }: Pick<ExecutionContext<Tensors>, "config" | "send">,
) {
  const wanted = config.output.filter(({ name }) => outputNames.includes(name));
  const entries = wanted.map(({ name, dataType, dims, reshape }) => {
    const datatype = fromConfigDataType(dataType)!;
    const shape = [...(config.maxBatchSize > 0 ? [batchSize] : []), ...(reshape?.shape ?? dims).map(Math.abs)];
    const count = elementCount(shape);
    const zeros = datatype === "BYTES" ? Array<string>(count).fill("") : new Uint8Array(count);
    return [name, tensor(zeros, { datatype, shape })] as const;
  });
  const outputs = Object.fromEntries(entries);
  return config.modelTransactionPolicy?.decoupled ? send(outputs) : outputs;
}
