import type { GenerationSettings, JsonSchema } from "../language/types.js";
import type { Fields } from "./fields.js";

/** The most answers to one request, as at OpenAI. Each is a request to the model. */
export const MAX_CHOICES = 128;

/** Fields about OpenAI's own bookkeeping. They do not change an answer, so they are accepted. */
export const BOOKKEEPING = [
  "user",
  "metadata",
  "store",
  "service_tier",
  "safety_identifier",
  "prompt_cache_key",
  "prompt_cache_retention",
];

/** What a chat request and a completion request have in common. */
export interface CommonRequest {
  readonly model: string;
  readonly n: number;
  readonly stream: boolean;
  readonly includeUsage: boolean;
  readonly settings: GenerationSettings;
}

/** Reads the common fields. The language model checks the settings' ranges. */
export function readCommon(body: Fields): CommonRequest {
  const model = readModel(body);
  if (Object.keys(body.record("logit_bias") ?? {}).length > 0)
    body.refuse("logit_bias", "is not supported; leave it out", "unsupported_parameter");
  const topK = body.wholeNumber("top_k", -1);
  const extra = Object.entries({
    min_tokens: body.wholeNumber("min_tokens", 0),
    min_p: body.number("min_p"),
    ignore_eos: body.boolean("ignore_eos"),
  }).filter(([, value]) => value);
  return {
    model,
    n: body.wholeNumber("n", 1, MAX_CHOICES) ?? 1,
    stream: body.boolean("stream") ?? false,
    includeUsage: body.object("stream_options")?.boolean("include_usage") ?? false,
    settings: {
      maxTokens: [body.wholeNumber("max_completion_tokens", 1), body.wholeNumber("max_tokens", 1)].find(Boolean),
      temperature: body.number("temperature"),
      topP: body.number("top_p"),
      // vLLM's callers write 0 or -1 for no limit.
      topK: topK !== undefined && topK > 0 ? topK : undefined,
      seed: body.wholeNumber("seed", 0),
      stop: body.strings("stop"),
      presencePenalty: body.number("presence_penalty"),
      frequencyPenalty: body.number("frequency_penalty"),
      repetitionPenalty: body.number("repetition_penalty"),
      jsonSchema: readSchema(body.object("response_format")),
      // A name or a task id only: a path would let a caller choose which of the server's files is loaded.
      lora: typeof body.get("lora") === "number" ? body.wholeNumber("lora", 0) : body.string("lora"),
      extra: extra.length > 0 ? Object.fromEntries(extra) : undefined,
    },
  };
}

/** The model that a request names. */
export function readModel(body: Fields): string {
  return body.string("model") || body.missing("model");
}

/** A field of texts, for which OpenAI also takes token ids. */
export function readTexts(body: Fields, name: string, most: number): string[] {
  const value = body.get(name);
  if (Array.isArray(value) && (typeof value[0] === "number" || Array.isArray(value[0])))
    body.refuse(name, "holds token ids, which belong to another tokenizer than this model's; send the text itself");
  const texts = body.strings(name) ?? body.missing(name);
  if (texts.length === 0 || texts.length > most)
    body.refuse(name, `must have from 1 to ${most} texts, but has ${texts.length}`);
  return texts;
}

function readSchema(format: Fields | undefined): JsonSchema | undefined {
  if (!format) return undefined;
  const type = format.oneOf("type", "text", "json_object", "json_schema") ?? format.missing("type");
  if (type !== "json_schema") return type === "text" ? undefined : { type: "object" };
  const described = format.object("json_schema") ?? format.missing("json_schema");
  return described.record("schema") ?? described.missing("schema");
}
