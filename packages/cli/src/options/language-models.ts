import type { DialectName, LanguageModelOptions, ToolFormatName } from "@x/llm";
import { getOwn, invalidArgument, quote, setOwn } from "@x/protocol/internal";
import type { Command } from "commander";
import { readText } from "../files.js";
import { repeated } from "./shared.js";

/** The flags that describe language models. Each value is for every model, or is `model=value`. */
export type ModelFlags = { -readonly [Name in keyof typeof MODEL_FLAGS]?: string[] };

/** The usage and the help of each of those flags. */
export const MODEL_FLAGS = {
  tokenizer: ["tokenizer <[model=]source>", "a folder or a Hugging Face id; it supplies the chat template"],
  chatTemplate: ["chat-template <[model=]file>", "a Jinja file, in place of the tokenizer's template"],
  dialect: ["dialect <[model=]name>", "vllm, trtllm-ensemble, trtllm-bls or trtllm-llmapi (from the config)"],
  toolFormat: ["tool-format <[model=]name>", "hermes, llama3 or mistral (from the template)"],
} as const;

const TOOL_FORMATS: readonly ToolFormatName[] = ["hermes", "llama3", "mistral"];

/** Options for every model, and those of single models by name. */
export interface OptionsByModel extends LanguageModelOptions {
  readonly models: Record<string, LanguageModelOptions>;
}

/** Adds the flags of {@link ModelFlags}. A command that offers no tools leaves out their format. */
export function addModelOptions(command: Command, { hasTools = false } = {}): void {
  for (const [name, [usage, help]] of Object.entries(MODEL_FLAGS))
    if (hasTools || name !== "toolFormat") command.option(`--${usage}`, help, repeated(String));
}

/** The options that the flags give. */
export async function readModelOptions(flags: ModelFlags): Promise<OptionsByModel> {
  const { DIALECT_NAMES } = await import("@x/llm");
  const choices: Partial<Record<keyof ModelFlags, readonly string[]>> = {
    dialect: DIALECT_NAMES,
    toolFormat: TOOL_FORMATS,
  };
  const shared: Record<string, string> = {};
  const models: Record<string, Record<string, string>> = {};
  for (const name of Object.keys(MODEL_FLAGS) as (keyof ModelFlags)[]) {
    for (const text of flags[name] ?? []) {
      // A model's name has no slash, so a path or a URL with `=` in it is still a value.
      const [, model, value = ""] = /^(?:([^=/\\]+)=)?(.*)$/s.exec(text)!;
      if (model !== undefined && !getOwn(models, model)) setOwn(models, model, {});
      const options = model === undefined ? shared : models[model]!;
      const flag = `--${MODEL_FLAGS[name][0].split(" ")[0]}`;
      if (value === "") throw invalidArgument(`${flag} needs a value`);
      if (choices[name]?.includes(value) === false)
        throw invalidArgument(`${flag} must be one of ${choices[name].join(", ")}, but got ${quote(value)}`);
      if (options[name] !== undefined)
        throw invalidArgument(
          model === undefined
            ? `${flag} is given twice for every model; write model=value for each`
            : `${flag} is given twice for model ${quote(model)}`,
        );
      options[name] = name === "chatTemplate" ? await readText(value) : value;
    }
  }
  return { ...(shared as { dialect?: DialectName; toolFormat?: ToolFormatName }), models };
}

/** The same, for a command that uses one model. */
export async function readOptionsOfModel(flags: ModelFlags, name: string): Promise<LanguageModelOptions> {
  const { models, ...shared } = await readModelOptions(flags);
  const other = Object.keys(models).find((model) => model !== name);
  if (other !== undefined)
    throw invalidArgument(
      `a flag names model ${quote(other)}, but the model here is ${quote(name)}; leave out the name`,
    );
  return { ...shared, ...getOwn(models, name) };
}
