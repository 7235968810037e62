import { invalidArgument, isRecord, quote } from "@x/protocol/internal";
import type { Tokenizer } from "../tokenizer/tokenizer.js";
import type { Pooling } from "./types.js";

/** By the names that sentence-transformers has used for them. */
const POOLINGS = new Map<unknown, Pooling>([
  ["mean", "mean"],
  ["mean_tokens", "mean"],
  ["max", "max"],
  ["max_tokens", "max"],
  ["cls", "cls"],
  ["cls_token", "cls"],
  ["lasttoken", "last"],
]);
/** A tokenizer without a limit is saved with a huge number. */
const NO_LIMIT = 1e9;

/** The most tokens in a text, as a tokenizer's folder has it. */
export function recipeMaxTokens(tokenizer: Tokenizer): number | undefined {
  return [tokenizer.record("sentence_bert_config.json")?.["max_seq_length"], tokenizer.config["model_max_length"]].find(
    (limit): limit is number => typeof limit === "number" && limit > 0 && limit < NO_LIMIT,
  );
}

/** Gives the function with which sentence-transformers tidies a text before it is tokenized. */
export function recipeTidier(tokenizer: Tokenizer): (text: string) => string {
  const settings = tokenizer.record("sentence_bert_config.json");
  if (!settings) return (text) => text;
  return settings["do_lower_case"] ? (text) => text.trim().toLowerCase() : (text) => text.trim();
}

/** The pooling that a tokenizer's folder asks for. Throws if its vectors are made in a way that is not known here. */
export function recipePooling(tokenizer: Tokenizer): Pooling {
  const refuse = (reason: string) =>
    invalidArgument(
      `${quote(tokenizer.name)} ${reason}, which cannot be done here; serve a model whose output is the text's vector, or set pooling to skip that step`,
    );
  const steps = [tokenizer.json("modules.json")].flat().filter(isRecord);
  const other = steps.map(({ type }) => String(type)).find((type) => !/(Transformer|Pooling|Normalize)$/.test(type));
  if (other !== undefined) throw refuse(`has the step ${quote(other)} in modules.json`);
  const settings = tokenizer.record("1_Pooling/config.json");
  if (!settings) return "mean";
  const modes = Object.entries(settings).flatMap(([key, value]) => {
    if (key === "pooling_mode") return [value].flat();
    return key.startsWith("pooling_mode_") && value === true ? [key.slice("pooling_mode_".length)] : [];
  });
  const pooling = modes.length === 1 ? POOLINGS.get(modes[0]) : undefined;
  if (pooling) return pooling;
  throw refuse(`asks for the pooling ${quote(modes.map(String).join(" and "))}`);
}
