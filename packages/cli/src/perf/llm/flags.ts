import type { Command } from "commander";
import { addModelOptions, type ModelFlags } from "../../options/language-models.js";
import { repeated } from "../../options/shared.js";
import { decimalNumber, wholeNumber } from "../../values.js";

/** What `xinfer perf` asks of a language model. */
export interface LanguageFlags extends ModelFlags {
  readonly prompt?: string[];
  readonly prompts?: string;
  readonly promptWords?: number;
  readonly maxTokens: number;
  readonly ignoreEos?: boolean;
  readonly temperature?: number;
  readonly chat?: boolean;
  readonly tensors?: boolean;
}

/** The words of a made-up prompt, unless a flag says otherwise. */
export const DEFAULT_PROMPT_WORDS = 100;

/** Adds the flags of {@link LanguageFlags}. */
export function addLanguageOptions(command: Command): void {
  command
    .optionsGroup("Language models:")
    .option("--prompt <text>", "a prompt; repeat it for several, which are sent in turn", repeated(String))
    .option("--prompts <file>", "a file with a prompt on each line")
    .option(
      "--prompt-words <n>",
      `without --prompt or --prompts, each prompt has this many random words (${DEFAULT_PROMPT_WORDS})`,
      wholeNumber(1, 1_000_000),
    )
    .option("--max-tokens <n>", "the most tokens in each answer", wholeNumber(1, 2 ** 24), 128)
    .option("--ignore-eos", "make every answer exactly --max-tokens long")
    .option("--temperature <t>", "0 is greedy (1)", decimalNumber)
    .option("--chat", "send each prompt as a user's message, through the chat template")
    .option("--tensors", "treat it as an ordinary model: tensor inputs, and no token figures");
  addModelOptions(command);
}
