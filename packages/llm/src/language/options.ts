import type { ModelHandleOptions } from "@x/client";
import type { Dialect, DialectName } from "../dialects/dialect.js";
import type { TokenizerSource } from "../tokenizer/types.js";
import type { ToolFormatName } from "./types.js";

/** The options of `languageModel`. The call options among them apply to opening the model only. */
export interface LanguageModelOptions extends ModelHandleOptions {
  /** By default it is recognised from the model's config. */
  readonly dialect?: DialectName | Dialect | undefined;
  /** Supplies the chat template, and counts tokens when the model does not. */
  readonly tokenizer?: TokenizerSource | undefined;
  /** The Jinja text of the chat template. It overrides the tokenizer's. */
  readonly chatTemplate?: string | undefined;
  /** More variables for the template, such as `enable_thinking`, or `eos_token` when there is no tokenizer. */
  readonly templateVariables?: Readonly<Record<string, unknown>> | undefined;
  /** By default it is recognised from the template. */
  readonly toolFormat?: ToolFormatName | undefined;
  /** Whether the server puts a BOS token before each prompt. By default, the tokenizer's setting. */
  readonly serverAddsBos?: boolean | undefined;
  /** `maxTokens` for a request that does not set it. 4,096 by default. */
  readonly defaultMaxTokens?: number | undefined;
}
