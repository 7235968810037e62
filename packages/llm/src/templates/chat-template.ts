import { Template } from "@huggingface/jinja";
import { InferenceError } from "@x/protocol";
import { invalidArgument, messageOf, oneLine } from "@x/protocol/internal";
import type { Conversation } from "../language/conversation.js";
import type { ToolFormatName } from "../language/types.js";
import { createEscaper } from "./special-tokens.js";
import { type MessageStyle, templateMessages, templateTools } from "./variables.js";

/** A model's chat template, with everything but the conversation filled in. */
export class ChatTemplate {
  readonly text: string;
  /** Whether it shows the model any tools. */
  readonly takesTools: boolean;
  readonly #template: Template;
  readonly #variables: Readonly<Record<string, unknown>>;
  readonly #style: MessageStyle;

  constructor(
    text: string,
    variables: Readonly<Record<string, unknown>>,
    specialTokens: readonly string[],
    toolFormat: ToolFormatName | undefined,
  ) {
    // Python's Jinja reads every line ending as a line feed.
    this.text = text.replace(/\r\n?/g, "\n");
    this.takesTools = /\{[{%][^}]*\btools\b/.test(this.text);
    this.#variables = variables;
    const loopsOverParts = /\bfor\s+\w+\s+in\s+\w+(?:\.content|\[["']content["']\])/.test(this.text);
    this.#style = {
      escape: createEscaper(this.text, specialTokens),
      takesImages: /["']image(?:_url)?["']/.test(this.text),
      needsParts: loopsOverParts && !/\bis\s+(?:not\s+)?(?:string|iterable|sequence)\b/.test(this.text),
      needsShortIds: toolFormat === "mistral",
    };
    try {
      this.#template = new Template(this.text);
    } catch (cause) {
      throw invalidArgument(
        `the chat template is not valid Jinja: ${oneLine(messageOf(cause))}. Give a working one as chatTemplate`,
        { cause },
      );
    }
  }

  /** The prompt that asks for the assistant's next turn. Messages are only ever values, never template text. */
  render({ messages, tools }: Conversation): string {
    const variables = {
      add_generation_prompt: true,
      documents: null,
      ...this.#variables,
      messages: templateMessages(messages, this.#style),
      tools: tools.length > 0 ? templateTools(tools, this.#style) : null,
    };
    try {
      return this.#template.render(variables);
    } catch (cause) {
      const details = `the chat template refused these messages: ${oneLine(messageOf(cause))}`;
      throw new InferenceError("INVALID_ARGUMENT", details, { cause });
    }
  }
}
