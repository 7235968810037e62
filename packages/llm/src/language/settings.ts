import { checkCount, checkName, checkOptionNames, wrongValue } from "@x/client/internal";
import { checkWellFormed, invalidArgument, isRecord } from "@x/protocol/internal";
import type { DialectRequest } from "../dialects/dialect.js";
import { checkSchema } from "./conversation.js";
import type { GenerationSettings, Lora } from "./types.js";

/** A request's settings, checked and in the form that dialects take. */
export type CheckedSettings = Omit<DialectRequest, "prompt" | "stream" | "images" | "keepSpecialTokens">;

/** The names of the settings that every request takes. */
export const SETTING_NAMES = [
  "maxTokens",
  "temperature",
  "topP",
  "topK",
  "seed",
  "stop",
  "presencePenalty",
  "frequencyPenalty",
  "repetitionPenalty",
  "logprobs",
  "jsonSchema",
  "lora",
  "extra",
] satisfies (keyof GenerationSettings)[];

const INT32_MAX = 2 ** 31 - 1;
const LORA_NAMES = new Set(["name", "id", "path"]);
const PENALTY = ["a number from -2 to 2", (value: number) => Math.abs(value) <= 2] as const;
const COUNT = [
  `a whole number from 1 to ${INT32_MAX}`,
  (value: number) => Number.isInteger(value) && value >= 1 && value <= INT32_MAX,
] as const;

/** Engines report a value out of range obscurely or not at all, so each is checked here. */
const RANGES = Object.entries<readonly [expected: string, fits: (value: number) => boolean]>({
  maxTokens: COUNT,
  topK: COUNT,
  temperature: ["a number from 0 up", (value) => value >= 0],
  topP: ["a number above 0 and at most 1", (value) => value > 0 && value <= 1],
  seed: ["a whole number from 0 up", (value) => Number.isSafeInteger(value) && value >= 0],
  presencePenalty: PENALTY,
  frequencyPenalty: PENALTY,
  repetitionPenalty: ["a number above 0", (value) => value > 0],
});

/** Checks a request's settings. */
export function checkSettings(settings: GenerationSettings, defaultMaxTokens: number): CheckedSettings {
  for (const [name, [expected, fits]] of RANGES) {
    const value = settings[name as keyof GenerationSettings];
    if (value === undefined || (typeof value === "number" && Number.isFinite(value) && fits(value))) continue;
    throw wrongValue(name, expected, value);
  }
  const { temperature, topP, topK, seed, presencePenalty, frequencyPenalty, repetitionPenalty } = settings;
  const { jsonSchema, extra } = settings;
  if (jsonSchema !== undefined) checkSchema(jsonSchema, "jsonSchema");
  if (extra !== undefined && (!isRecord(extra) || Symbol.iterator in extra))
    throw wrongValue("extra", "an object", extra);
  return {
    maxTokens: settings.maxTokens ?? defaultMaxTokens,
    temperature,
    topP,
    topK,
    seed,
    presencePenalty,
    frequencyPenalty,
    repetitionPenalty,
    stop: checkStop(settings.stop),
    logprobs: checkLogprobs(settings.logprobs),
    jsonSchema,
    lora: checkLora(settings.lora),
    extra,
  };
}

/** The most stop strings in one request. Each is compared with all of the answer. */
const MOST_STOPS = 256;

function checkStop(stop: unknown = []): string[] {
  const list: unknown = typeof stop === "string" ? [stop] : stop;
  if (!Array.isArray(list)) throw wrongValue("stop", "a string or an array of strings", stop);
  if (list.length > MOST_STOPS) throw invalidArgument(`stop has ${list.length} strings; the limit is ${MOST_STOPS}`);
  return Array.from(list, (text) => checkWellFormed(checkName(text, "each stop"), () => "a stop string"));
}

function checkLogprobs(logprobs: unknown): number | undefined {
  if (logprobs === undefined || logprobs === false) return undefined;
  if (logprobs === true) return 0;
  if (typeof logprobs === "number" && Number.isInteger(logprobs) && logprobs >= 0 && logprobs <= 20) return logprobs;
  throw wrongValue("logprobs", "true, or a whole number from 0 to 20", logprobs);
}

function checkLora(given: Lora | undefined): CheckedSettings["lora"] {
  if (given === undefined) return undefined;
  const lora = typeof given === "string" ? { name: given } : typeof given === "number" ? { id: given } : given;
  checkOptionNames(lora, LORA_NAMES, "lora");
  if (lora.id !== undefined) checkCount(lora.id, "lora's id", 0);
  if (lora.path !== undefined) checkName(lora.path, "lora's path");
  if (lora.name !== undefined || lora.id === undefined) checkName(lora.name, "lora's name");
  return lora;
}
