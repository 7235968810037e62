import { dirname } from "node:path";
import { type ModelConfigInit, toConfigDataType } from "@x/protocol";
import { checkDatatype, closestMatch, describeValue, invalidArgument, isRecord, quote } from "@x/protocol/internal";
import type { Declared } from "../config/graph-facts.js";
import type { ModelInstance } from "../contracts/instance.js";
import type { ModelSource } from "../contracts/source.js";
import type { ModelContext } from "./context.js";
import type { InputDeclaration, ModelDeclarations, ModelDefinition, OutputDeclaration } from "./definition.js";

/** A model that has been read and checked, and is ready to be run. */
export interface ModelCode {
  readonly definition: ModelDefinition;
  readonly declared: Declared;
  readonly takes: ModelInstance["takes"];
}

const DECLARATIONS = ["inputs", "outputs", "maxBatchSize", "decoupled", "config"];
const HOOKS = ["completeConfig", "initialize", "execute", "executeBatch", "isReady", "finalize"] as const;
const IN_CONFIG = ["dynamicBatching", "sequenceBatching", "ensembleScheduling", "instanceGroup", "responseCache"];
const MEANT = new Map([
  ...[...HOOKS, "maxBatchSize", "borrowInputs"].map((name) => [name.toLowerCase(), name] as const),
  ...IN_CONFIG.map((name) => [name.toLowerCase(), `config.${name}`] as const),
  ["initialise", "initialize"],
  ["finalise", "finalize"],
]);
const TENSOR_KEYS = {
  input: ["datatype", "dims", "reshape", "optional", "allowRaggedBatch"],
  output: ["datatype", "dims", "reshape", "labelFilename"],
};

/** Checks what a program gave as a model, and turns its declarations into config fields. */
export function readDefinition(value: unknown): ModelCode {
  if (!isRecord(value)) {
    throw invalidArgument(`a model must be an object with an execute function, but got ${describeValue(value)}`);
  }
  checkHooks(value);
  checkSpelling(value);
  const definition = value as ModelDefinition;
  const { concurrency } = definition;
  if (concurrency !== undefined && concurrency !== Infinity && !(Number.isInteger(concurrency) && concurrency > 0)) {
    throw invalidArgument(`concurrency must be a whole number from 1 up, but got ${describeValue(concurrency)}`);
  }
  return { definition, declared: declare(definition), takes: definition.executeBatch ? "list" : "request" };
}

/** Adds what a model's `completeConfig` declares. */
export async function completeDeclarations(model: ModelCode, source: ModelSource): Promise<ModelCode> {
  const { definition } = model;
  if (!definition.completeConfig) return model;
  const written = source.config ?? (await import("@x/protocol/config")).createModelConfig({ name: source.name });
  const added: unknown = await definition.completeConfig(structuredClone(written), placeOf(source));
  if (added === undefined) return model;
  const unknown = isRecord(added) ? Object.keys(added).find((name) => !DECLARATIONS.includes(name)) : undefined;
  if (!isRecord(added) || unknown !== undefined) {
    const found = unknown === undefined ? describeValue(added) : `an object with ${quote(unknown)}`;
    throw invalidArgument(`completeConfig must return any of ${DECLARATIONS.join(", ")}, but returned ${found}`);
  }
  const { inputs, outputs, config, maxBatchSize, decoupled } = added as ModelDeclarations;
  const merge = <T>(own: T, more: T): T => (isRecord(own) && isRecord(more) ? { ...own, ...more } : (more ?? own));
  const declared = declare({
    inputs: merge(definition.inputs, inputs),
    outputs: merge(definition.outputs, outputs),
    config: merge(definition.config, config),
    maxBatchSize: maxBatchSize ?? definition.maxBatchSize,
    decoupled: decoupled ?? definition.decoupled,
  });
  return { ...model, declared };
}

/** Who a model is, and where its files are. */
export function placeOf(
  source: ModelSource,
): Pick<ModelContext, "name" | "version" | "modelDirectory" | "versionDirectory"> {
  const onDisk = source.kind === "inline" ? undefined : source;
  const { name, version } = source;
  return { name, version, modelDirectory: onDisk?.modelDirectory, versionDirectory: onDisk && dirname(onDisk.file) };
}

function declare({ maxBatchSize, inputs, outputs, decoupled, config = {} }: ModelDeclarations): ModelConfigInit {
  if (!isRecord(config as unknown)) throw invalidArgument(`config must be an object, but got ${describeValue(config)}`);
  return {
    ...config,
    ...(maxBatchSize !== undefined && { maxBatchSize }),
    ...(decoupled !== undefined && { modelTransactionPolicy: { decoupled } }),
    ...(inputs !== undefined && { input: [...declareTensors("input", inputs), ...(config.input ?? [])] }),
    ...(outputs !== undefined && { output: [...declareTensors("output", outputs), ...(config.output ?? [])] }),
  };
}

function checkHooks(model: Record<string, unknown>): void {
  for (const hook of HOOKS) {
    if (model[hook] !== undefined && typeof model[hook] !== "function") {
      throw invalidArgument(`${hook} must be a function, but got ${describeValue(model[hook])}`);
    }
  }
  if (model["execute"] && model["executeBatch"]) {
    throw invalidArgument("the model has both execute and executeBatch; keep one");
  }
  if (!model["execute"] && !model["executeBatch"]) {
    const meant = closestMatch("execute", Object.keys(model));
    const fix = meant ? `is ${quote(meant)} a misspelling?` : "add execute or executeBatch";
    throw invalidArgument(`the model has no execute function; ${fix}`);
  }
}

/** A model may keep state of its own beside its settings, so only a name that is all but a setting's is refused. */
function checkSpelling(model: Record<string, unknown>): void {
  for (const name of Object.keys(model)) {
    const meant = MEANT.get(name.replace(/(?<=.)_/g, "").toLowerCase());
    if (meant && meant !== name && model[meant] === undefined)
      throw invalidArgument(`a model has no setting ${quote(name)}; did you mean ${meant}?`);
  }
}

function declareTensors(kind: "input" | "output", tensors: Readonly<Record<string, unknown>>) {
  if (!isRecord(tensors as unknown)) {
    throw invalidArgument(`${kind}s must be an object of name: { datatype, dims }, but got ${describeValue(tensors)}`);
  }
  return Object.entries(tensors).map(([name, declaration]) => {
    const subject = `${kind} ${quote(name)}`;
    if (!isRecord(declaration)) {
      throw invalidArgument(`${subject} must be declared as { datatype, dims }, but got ${describeValue(declaration)}`);
    }
    const unknown = Object.keys(declaration).find((key) => !TENSOR_KEYS[kind].includes(key));
    if (unknown !== undefined) {
      throw invalidArgument(`${subject} has no setting ${quote(unknown)}; it takes ${TENSOR_KEYS[kind].join(", ")}`);
    }
    const { datatype, dims, reshape, ...rest } = declaration as unknown as InputDeclaration & OutputDeclaration;
    if (!Array.isArray(dims as unknown)) {
      throw invalidArgument(`${subject} needs dims, such as [3] or [-1], but got ${describeValue(dims)}`);
    }
    const dataType = toConfigDataType(checkDatatype(datatype, subject));
    return { name, dataType, dims, ...(reshape && { reshape: { shape: reshape } }), ...rest };
  });
}
