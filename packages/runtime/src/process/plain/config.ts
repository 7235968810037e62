// Loading a model for a plain host, which passes Triton's config JSON through unparsed.
import { statSync } from "node:fs";
import { basename, join } from "node:path";
import { InferenceError, type ModelConfig, type ModelConfigInit } from "@x/protocol";
import { createModelConfig, modelConfigFromJson, modelConfigToJson } from "@x/protocol/config";
import { invalidArgument, isRecord, quote } from "@x/protocol/internal";
import type { ChannelMessage } from "../../channel/messages.js";
import { completeFromDeclarations } from "../../config/complete-declared.js";
import type { ConfigProblem } from "../../config/problem.js";
import { type FileSource, MODEL_FILE_NAMES } from "../../contracts/source.js";

/** Triton fills these in before a backend sees the config, so they hide what the model declares. */
const FILLED_BY_HOST = ["instance_group", "version_policy"];

/** One model's config, from the one that its host was given to the one that is in force. */
export class PlainConfig {
  readonly source: FileSource;
  readonly #written: ModelConfig;
  #declared: ModelConfigInit = {};
  #completed: ModelConfig;

  /** `earlierFile` is the file that a restart runs again, which may have been deleted since. */
  constructor(
    { name, version, modelDirectory, file, config: json }: ChannelMessage<"load">,
    earlierFile: string | undefined,
  ) {
    const config = { ...readConfig(json), name };
    this.#written = this.#completed = config;
    const folder = join(modelDirectory, version);
    file ||= earlierFile
      ? join(folder, config.defaultModelFilename || basename(earlierFile))
      : findFile(folder, config);
    this.source = { kind: "node", name, version, modelDirectory, file, config };
  }

  /** The written config completed from the model's declarations, as JSON. Throws where they contradict each other. */
  complete(declared: ModelConfigInit): string {
    const problems: ConfigProblem[] = [];
    this.#declared = declared;
    this.#completed = completeFromDeclarations(this.#written, declared, false, problems);
    const mistakes = problems.filter(({ severity }) => !severity).map(({ message }) => message);
    if (this.#completed.input.length + this.#completed.output.length === 0) {
      mistakes.push("it has no inputs or outputs; declare them in the model or in its config.pbtxt");
    }
    if (mistakes.length > 0) throw invalidArgument(`model ${quote(this.source.name)}: ${mistakes.join("; ")}`);
    // An older Triton refuses a field that it does not know, even at its default.
    return JSON.stringify(modelConfigToJson(this.#completed, { omitDefaults: true }));
  }

  /** The config that the model runs under, and the names of the declared settings that the host did not keep. */
  inForce(json: string): { config: ModelConfig; dropped: string[] } {
    const given = readConfig(json);
    const completed = this.#completed;
    const isDecoupled = (config: ModelConfig) => config.modelTransactionPolicy?.decoupled ?? false;
    if (isDecoupled(completed) && !isDecoupled(given)) {
      const details = `model ${quote(this.source.name)} is decoupled, but Triton did not take that from its declarations; add model_transaction_policy { decoupled: true } to its config.pbtxt`;
      throw new InferenceError("FAILED_PRECONDITION", details);
    }
    const set = (config: ModelConfigInit) => modelConfigToJson(config, { omitDefaults: true });
    const [declared, wanted, kept] = [set(createModelConfig(this.#declared)), set(completed), set(given)];
    const dropped = Object.keys(declared).filter(
      (name) => !contains(kept[name], (FILLED_BY_HOST.includes(name) ? declared : wanted)[name]),
    );
    // Only the model reads these, so it can have them whatever the host keeps.
    return { config: { ...given, parameters: { ...completed.parameters, ...given.parameters } }, dropped };
  }
}

function readConfig(json: string): ModelConfig {
  return modelConfigFromJson(json ? JSON.parse(json) : {}, { ignoreUnknownFields: true });
}

function findFile(folder: string, { defaultModelFilename }: ModelConfig): string {
  const names = defaultModelFilename ? [defaultModelFilename] : MODEL_FILE_NAMES;
  const file = names
    .map((name) => join(folder, name))
    .find((path) => statSync(path, { throwIfNoEntry: false })?.isFile());
  if (file) return file;
  const details = `there is no ${names.slice(0, 3).map(quote).join(" or ")} in ${quote(folder)}; put the model's code there, or set default_model_filename`;
  throw new InferenceError("NOT_FOUND", details);
}

/** Whether JSON has everything that `part` sets. */
function contains(whole: unknown, part: unknown): boolean {
  if (Array.isArray(part)) {
    return Array.isArray(whole) && part.every((item, index) => contains(whole[index], item));
  }
  if (!isRecord(part)) return whole === part;
  return isRecord(whole) && Object.entries(part).every(([name, value]) => contains(whole[name], value));
}
