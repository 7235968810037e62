import type { InferenceClient, ModelHandleOptions } from "@x/client";
import { callOptionNames, checkOptionNames } from "@x/client/internal";
import { isInferenceError } from "@x/protocol";
import { describeValue, getOwn, invalidArgument, isRecord, quote, toInferenceError } from "@x/protocol/internal";
import { OPEN_NAMES } from "../calls/open-model.js";
import { recognizeDialect } from "../dialects/choose.js";
import { EMBEDDING_NAMES, embeddingModel } from "../embedding/embedding-model.js";
import { kindOf, recognizeEmbedding } from "../embedding/kinds.js";
import type { EmbeddingModel, EmbeddingModelOptions } from "../embedding/types.js";
import { LANGUAGE_NAMES, languageModel } from "../language/language-model.js";
import type { LanguageModelOptions } from "../language/options.js";
import type { LanguageModel } from "../language/types.js";
import { loadTokenizer } from "../tokenizer/load.js";
import type { Tokenizer } from "../tokenizer/tokenizer.js";
import type { TokenizerSource } from "../tokenizer/types.js";
import { Opened } from "./opened.js";

/** The options of `languageModel` for every model, and those of single models. */
export interface CatalogOptions extends LanguageModelOptions {
  /** Options of `languageModel` or `embeddingModel` by model name. They win over the others. */
  readonly models?: Readonly<Record<string, LanguageModelOptions | EmbeddingModelOptions>> | undefined;
}

const COMMON_NAMES = callOptionNames(...OPEN_NAMES);
const MODEL_NAMES = new Set([...COMMON_NAMES, ...LANGUAGE_NAMES, ...EMBEDDING_NAMES]);

/** A model may be reloaded with other inputs, so what was learnt about it does not last. */
const MODEL_LIFETIME_MS = 60_000;
/** Calls share an opening, so one that hung would hold up every later call to that model. */
const OPEN_TIMEOUT_MS = 30_000;

/** Opens a server's models by name, as they are first used. */
export class ModelCatalog {
  readonly client: InferenceClient;
  readonly #shared: LanguageModelOptions;
  readonly #models: NonNullable<CatalogOptions["models"]>;
  readonly #tokenizers = new Opened((source: TokenizerSource) => loadConfigured(source), Infinity);
  readonly #languageModels = new Opened((name: string) => this.#openLanguageModel(name), MODEL_LIFETIME_MS);
  readonly #embeddingModels = new Opened((name: string) => this.#openEmbeddingModel(name), MODEL_LIFETIME_MS);

  /** `owner` is the function or class that was given the options, of which it has kept `ownNames` for itself. */
  constructor(owner: string, client: InferenceClient, options: CatalogOptions, ownNames: readonly string[] = []) {
    if (typeof client?.model !== "function")
      throw invalidArgument(`${owner} needs a client, such as new HttpClient(url), but got ${describeValue(client)}`);
    checkOptionNames(options, new Set([...COMMON_NAMES, ...LANGUAGE_NAMES, "models", ...ownNames]), owner);
    const { models = {}, ...shared } = options;
    if (!isRecord(models) || !Object.values(models).every(isRecord))
      throw invalidArgument("models must hold options by model name, as in { llama: { tokenizer } }");
    for (const [name, own] of Object.entries(models)) checkOptionNames(own, MODEL_NAMES, `model ${quote(name)}`);
    this.client = client;
    this.#shared = shared;
    this.#models = models;
  }

  /** The models that have options of their own. */
  get names(): string[] {
    return Object.keys(this.#models);
  }

  optionsOf(name: string): LanguageModelOptions & EmbeddingModelOptions {
    return { ...this.#shared, ...getOwn(this.#models, name) };
  }

  languageModel(name: string, signal?: AbortSignal): Promise<LanguageModel> {
    return this.#languageModels.get(name, signal);
  }

  embeddingModel(name: string, signal?: AbortSignal): Promise<EmbeddingModel> {
    return this.#embeddingModels.get(name, signal);
  }

  /** Whether the server has a model of this name that could be opened as one kind or the other. */
  async offers(name: string, signal: AbortSignal): Promise<boolean> {
    const { dialect } = this.optionsOf(name);
    try {
      const model = await this.client.model(name, { ...this.#handleOptions(name), waitUntilReady: false, signal });
      const { config } = model;
      if (!config) return kindOf(model.inputs, model.outputs) !== undefined;
      if (typeof dialect === "object" && dialect.matches(config)) return true;
      return (recognizeDialect(config) ?? recognizeEmbedding(config)) !== undefined;
    } catch (error) {
      if (isInferenceError(error) && error.code === "NOT_FOUND") return false;
      throw error;
    }
  }

  #handleOptions(name: string): ModelHandleOptions {
    const { tokenizer: _, ...options } = without(this.optionsOf(name), [...LANGUAGE_NAMES, ...EMBEDDING_NAMES]);
    return { ...options, timeoutMs: options.timeoutMs ?? (options.waitUntilReady ? undefined : OPEN_TIMEOUT_MS) };
  }

  async #tokenizerOf(name: string): Promise<Tokenizer | undefined> {
    const { tokenizer } = this.optionsOf(name);
    return tokenizer === undefined ? undefined : this.#tokenizers.get(tokenizer);
  }

  async #openLanguageModel(name: string): Promise<LanguageModel> {
    const options = { ...without(this.optionsOf(name), EMBEDDING_NAMES), ...this.#handleOptions(name) };
    return languageModel(this.client, name, { ...options, tokenizer: await this.#tokenizerOf(name) });
  }

  /** A chat model's tokenizer would give an encoder wrong ids, and so wrong vectors without any error. */
  async #openEmbeddingModel(name: string): Promise<EmbeddingModel> {
    const options = { ...without(this.optionsOf(name), LANGUAGE_NAMES), ...this.#handleOptions(name) };
    const tokenizer = await this.#tokenizerOf(name);
    if (getOwn(this.#models, name)?.tokenizer !== undefined || !tokenizer?.chatTemplate(false))
      return embeddingModel(this.client, name, { ...options, tokenizer });
    const { inputs, outputs } = await this.client.model(name, this.#handleOptions(name));
    if (kindOf(inputs, outputs) === "tokens")
      throw invalidArgument(
        `model ${quote(name)} needs its own tokenizer, since the one given for every model is a chat model's; give it as models: { name: { tokenizer } }, or on the command line as --tokenizer name=source`,
      );
    return embeddingModel(this.client, name, { ...options, tokenizer: undefined });
  }
}

/** A tokenizer that is missing is a fault of the set-up, and must not read as a model that is missing. */
async function loadConfigured(source: TokenizerSource): Promise<Tokenizer> {
  try {
    return (await loadTokenizer(source)) as Tokenizer;
  } catch (thrown) {
    const error = toInferenceError(thrown);
    throw error.code === "NOT_FOUND" ? error.with({ code: "FAILED_PRECONDITION" }) : error;
  }
}

function without<Options extends object, Name extends string>(
  options: Options,
  names: readonly Name[],
): Omit<Options, Name> {
  const kept = Object.entries(options).filter(([name]) => !names.includes(name as Name));
  return Object.fromEntries(kept) as Omit<Options, Name>;
}
