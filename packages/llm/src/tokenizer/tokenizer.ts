import { Tokenizer as Encoder } from "@huggingface/tokenizers";
import { invalidArgument, isRecord, messageOf, oneLine, quote } from "@x/protocol/internal";
import type { TokenizerFiles } from "./types.js";

type Json = Readonly<Record<string, unknown>>;

/** The part of `@huggingface/tokenizers` that is used. Its own declarations do not resolve under `nodenext`. */
interface TextEncoding {
  encode(text: string, options: { add_special_tokens: boolean }): { ids: number[] };
  token_to_id(token: string): number | undefined;
}

/** A Hugging Face tokenizer: what its files say, and the encoding of text. */
export class Tokenizer {
  readonly name: string;
  /** `tokenizer_config.json`. */
  readonly config: Json;
  /** `bos_token` and its like, which templates use as variables. */
  readonly namedTokens: Readonly<Record<string, string>>;
  readonly #files: TokenizerFiles;
  readonly #definition: Json | undefined;
  readonly #added: readonly { readonly content: string; readonly special: boolean }[];
  #encoder: TextEncoding | undefined;

  constructor(name: string, { "tokenizer.json": definition, ...files }: TokenizerFiles) {
    this.name = name;
    this.#files = files;
    this.#definition = parseRecord(definition, "tokenizer.json");
    if (this.#definition && !isRecord(this.#definition["model"])) throw invalidArgument("tokenizer.json has no model");
    this.config = this.record("tokenizer_config.json") ?? {};
    const settings = [this.record("special_tokens_map.json") ?? {}, this.config];
    this.namedTokens = Object.fromEntries(
      settings.flatMap(Object.entries).flatMap(([key, value]: [string, unknown]) => {
        const content = key.endsWith("_token") ? contentOf(value) : undefined;
        return content === undefined ? [] : [[key, content]];
      }),
    );
    const listed = [...listOf(this.#definition?.["added_tokens"]), ...listOf(this.config["added_tokens_decoder"])];
    const named = settings.flatMap((each) => [each["additional_special_tokens"], each["extra_special_tokens"]]);
    this.#added = [
      ...listed.map((token) => ({ content: contentOf(token) ?? "", special: isRecord(token) && !!token["special"] })),
      ...[this.namedTokens, ...named]
        .flatMap(listOf)
        .map((token) => ({ content: contentOf(token) ?? "", special: true })),
    ].filter(({ content }) => content !== "");
  }

  /** Whether there is a `tokenizer.json`. The other files bring only the template and the special tokens. */
  get canEncode(): boolean {
    return this.#definition !== undefined;
  }

  /** Whether encoding puts a BOS token first, if the files say. */
  get addsBos(): boolean | undefined {
    const setting = this.config["add_bos_token"];
    const definition = this.#definition;
    // Llama's tokenizer class rebuilds its post-processor from the setting. The others ignore it.
    const obeysSetting = !definition || /^(Code)?Llama|^Gemma/.test(String(this.config["tokenizer_class"]));
    if (typeof setting === "boolean" && (obeysSetting || setting)) return setting;
    if (!definition) return undefined;
    return stepsOf(definition["post_processor"], "processors").some((step) => {
      const first = listOf(step["single"])[0];
      return "cls" in step || (isRecord(first) && "SpecialToken" in first);
    });
  }

  /** Whether a token that is decoded alone loses the space before it, as SentencePiece's do. */
  get dropsLeadingSpace(): boolean {
    return stepsOf(this.#definition?.["decoder"], "decoders").some(
      (step) => step["type"] === "Strip" || (step["type"] === "Metaspace" && step["prepend_scheme"] !== "never"),
    );
  }

  /** The Jinja text of the chat template, if there is one. Some tokenizers have another for requests with tools. */
  chatTemplate(hasTools: boolean): string | undefined {
    const forTools = this.#files["additional_chat_templates/tool_use.jinja"];
    const template =
      (hasTools ? forTools : undefined) ??
      this.#files["chat_template.jinja"] ??
      this.config["chat_template"] ??
      this.record("chat_template.json")?.["chat_template"];
    if (typeof template === "string") return template || undefined;
    const byName = (name: string) =>
      listOf(template)
        .filter(isRecord)
        .find((each) => each["name"] === name);
    const text = ((hasTools ? byName("tool_use") : undefined) ?? byName("default"))?.["template"];
    return typeof text === "string" ? text : undefined;
  }

  /** The tokens that give a prompt its structure: the special ones, and the added ones that `template` writes. */
  markupTokens(template: string): string[] {
    return this.#added
      .filter(({ content, special }) => special || (/^[<[].+[>\]]$/.test(content) && template.includes(content)))
      .map(({ content }) => content);
  }

  /** A text as it comes back from being encoded, and decoded without its special tokens. */
  withoutSpecialTokens(text: string): string {
    return this.#added.reduce((rest, { content, special }) => (special ? rest.replaceAll(content, "") : rest), text);
  }

  /**
   * The ids of a text's tokens. With `wrapped`, it includes the special tokens that the tokenizer adds around every
   * text.
   */
  encode(text: string, wrapped = false): number[] {
    return this.#open().encode(text, { add_special_tokens: wrapped }).ids;
  }

  /** The id of a token, if it is one. */
  idOf(token: string): number | undefined {
    return this.#open().token_to_id(token);
  }

  /** One field of `tokenizer.json`. */
  setting(name: string): unknown {
    return this.#definition?.[name];
  }

  /** One of the other JSON files, parsed. */
  json(fileName: string): unknown {
    return parse(this.#files[fileName], fileName);
  }

  /** One of the other JSON files, which must hold an object. */
  record(fileName: string): Json | undefined {
    return parseRecord(this.#files[fileName], fileName);
  }

  /** Building the vocabulary takes up to a second, and a model that counts its own tokens never needs it. */
  #open(): TextEncoding {
    if (this.#encoder) return this.#encoder;
    const subject = `the tokenizer ${quote(this.name)}`;
    if (!this.#definition) throw invalidArgument(`${subject} has no tokenizer.json, which is needed to encode text`);
    const absent = { added_tokens: [], normalizer: null, pre_tokenizer: null, post_processor: null, decoder: null };
    try {
      const Class = Encoder as new (definition: object, config: object) => TextEncoding;
      return (this.#encoder = new Class({ ...absent, ...this.#definition }, this.config));
    } catch (cause) {
      throw invalidArgument(`${subject} cannot be used: ${oneLine(messageOf(cause))}`, { cause });
    }
  }
}

function parse(file: string | object | undefined, name: string): unknown {
  if (typeof file !== "string") return file;
  try {
    return JSON.parse(file.replace(/^\uFEFF/, ""));
  } catch (cause) {
    throw invalidArgument(`${name} is not valid JSON (${oneLine(messageOf(cause))})`, { cause });
  }
}

function parseRecord(file: string | object | undefined, name: string): Json | undefined {
  const value = parse(file, name);
  if (value === undefined || isRecord(value)) return value;
  throw invalidArgument(`${name} must hold a JSON object`);
}

/** A token is written as its text, or as an object with that as `content`. */
function contentOf(token: unknown): string | undefined {
  const content = isRecord(token) ? token["content"] : token;
  return typeof content === "string" ? content : undefined;
}

function listOf(value: unknown): unknown[] {
  return typeof value === "object" && value !== null ? Object.values(value) : [];
}

/** The steps of a stage that may be a `Sequence` of them. */
function stepsOf(stage: unknown, key: string): Json[] {
  return isRecord(stage) ? [stage, ...listOf(stage[key]).flatMap((step) => stepsOf(step, key))] : [];
}
