import { checkChoice, checkFlag, checkName, wrongValue } from "@x/client/internal";
import { InferenceError } from "@x/protocol";
import { checkWellFormed, invalidArgument, isRecord, quote } from "@x/protocol/internal";
import { BosRule } from "../templates/bos.js";
import { ChatTemplate } from "../templates/chat-template.js";
import type { Tokenizer } from "../tokenizer/tokenizer.js";
import { forcedStartOf, recognizeToolFormat, TOOL_FORMATS, type ToolFormat } from "../tools/formats.js";
import { checkConversation, type Conversation } from "./conversation.js";
import type { LanguageModelOptions } from "./options.js";
import type { ChatRequest, CompletionRequest, ToolFormatName } from "./types.js";

/** What is sent to a model, and what is needed to read its answer. */
export interface Prompt {
  readonly text: string;
  readonly isChat: boolean;
  readonly images: readonly string[];
  readonly tools?: PromptTools | undefined;
}

/** The tools that a prompt offers. */
export interface PromptTools {
  readonly format: ToolFormat;
  readonly names: readonly string[];
  readonly mustCall: Conversation["mustCall"];
  /** The beginning of a call with which the prompt ends, or empty. */
  readonly forcedStart: string;
}

/** Stand for the tokens that a template uses but nobody has named. No message can hold half a surrogate pair. */
const UNKNOWN = { bos_token: "\uDC00bos", eos_token: "\uDC00eos" };
/** Escaped when there is no tokenizer to list the special tokens. */
const COMMON_TOKENS = ["<s>", "</s>", "<bos>", "<eos>"];

/** Turns one model's requests into prompts. */
export class Prompts {
  readonly bos: BosRule;
  /** The text that ends a turn, if it is known. */
  readonly eosToken: string | undefined;
  readonly #model: string;
  readonly #options: LanguageModelOptions;
  readonly #tokenizer: Tokenizer | undefined;
  readonly #variables: Readonly<Record<string, unknown>>;
  readonly #templates = new Map<string, ChatTemplate>();

  constructor(model: string, options: LanguageModelOptions, tokenizer: Tokenizer | undefined) {
    const { chatTemplate, templateVariables = {}, toolFormat, serverAddsBos } = options;
    if (!isRecord(templateVariables)) throw wrongValue("templateVariables", "an object", templateVariables);
    if (toolFormat !== undefined) checkChoice(toolFormat, "toolFormat", Object.keys(TOOL_FORMATS));
    checkFlag(serverAddsBos, "serverAddsBos");
    this.#model = model;
    this.#options = options;
    this.#tokenizer = tokenizer;
    const known: Record<string, unknown> = { ...tokenizer?.namedTokens, ...templateVariables };
    const token = (name: string) => (typeof known[name] === "string" && known[name]) || undefined;
    this.#variables = tokenizer ? known : { ...UNKNOWN, ...known };
    this.bos = new BosRule(token("bos_token"), tokenizer, serverAddsBos);
    this.eosToken = token("eos_token");
    if (chatTemplate === undefined) return;
    if (!/\{[{%]/.test(checkName(chatTemplate, "chatTemplate"))) {
      throw wrongValue(
        "chatTemplate",
        "the Jinja text of a template, not the name of one or of its file",
        chatTemplate,
      );
    }
    this.#template(false);
  }

  /** The prompt of `complete`. */
  completion({ prompt }: CompletionRequest): Prompt {
    if (typeof prompt !== "string") throw wrongValue("prompt", "a string", prompt);
    checkWellFormed(prompt, () => "prompt");
    return { text: this.bos.apply(prompt, false), isChat: false, images: [] };
  }

  /** The prompt of `chat`. */
  chat(request: ChatRequest): Prompt {
    const conversation = checkConversation(request);
    const hasTools = conversation.tools.length > 0;
    if (hasTools && request.jsonSchema !== undefined) {
      throw invalidArgument(
        'jsonSchema leaves the model no way to call tools; leave one of them out, or set toolChoice to "none"',
      );
    }
    const template = this.#template(hasTools);
    const tools = hasTools ? this.#promptTools(template, conversation) : undefined;
    const text = this.#withTokens(template.render(conversation), template) + (tools?.forcedStart ?? "");
    const images = conversation.messages.flatMap(({ parts }) =>
      parts.flatMap((part) => (typeof part === "string" ? [] : [part.url])),
    );
    return { text, isChat: true, images, tools };
  }

  /** A tokenizer's template is compiled on first use, since `complete` must work without one. */
  #template(hasTools: boolean): ChatTemplate {
    const tokenizer = this.#tokenizer;
    const text = this.#options.chatTemplate ?? tokenizer?.chatTemplate(hasTools);
    if (text === undefined) {
      const cause = tokenizer
        ? `the tokenizer ${quote(tokenizer.name)} has none. Give chatTemplate or an instruction-tuned model's tokenizer`
        : "none was given. Give the model's tokenizer (a folder or a Hub id) or chatTemplate";
      const details = `chat with model ${quote(this.#model)} needs a chat template, but ${cause}, or use complete`;
      throw new InferenceError("FAILED_PRECONDITION", details);
    }
    let template = this.#templates.get(text);
    if (!template) {
      const named = Object.entries(this.#variables).flatMap(([name, value]) =>
        name.endsWith("_token") && typeof value === "string" && !value.startsWith("\uDC00") ? [value] : [],
      );
      const specialTokens = [...(tokenizer?.markupTokens(text) ?? COMMON_TOKENS), ...named];
      template = new ChatTemplate(text, this.#variables, specialTokens, this.#toolFormat(text));
      this.#templates.set(text, template);
    }
    return template;
  }

  #toolFormat(template: string): ToolFormatName | undefined {
    return this.#options.toolFormat ?? recognizeToolFormat(template);
  }

  #promptTools(template: ChatTemplate, { tools, mustCall }: Conversation): PromptTools {
    const subject = `the chat template of model ${quote(this.#model)}`;
    if (!template.takesTools) {
      throw invalidArgument(
        `${subject} does not support tools, so the model would never see them; leave tools out, or give a chatTemplate that renders them`,
      );
    }
    const name = this.#toolFormat(template.text);
    if (!name) {
      throw invalidArgument(
        `${subject} does not show a known format of tool calls; set toolFormat to one of ${Object.keys(TOOL_FORMATS).join(", ")}`,
      );
    }
    const format = TOOL_FORMATS[name];
    const forcedStart = mustCall ? forcedStartOf(format, template.text, mustCall === true ? undefined : mustCall) : "";
    return { format, names: tools.map((tool) => tool.name), mustCall, forcedStart };
  }

  /** Leaves one BOS token, and refuses a prompt that needs a token which nobody has named. */
  #withTokens(rendered: string, template: ChatTemplate): string {
    const text =
      this.bos.serverAdds !== false && rendered.startsWith(UNKNOWN.bos_token)
        ? rendered.slice(UNKNOWN.bos_token.length)
        : this.bos.apply(rendered, template.text.includes("bos_token") || !this.#tokenizer);
    const missing = Object.entries(UNKNOWN).find(([, mark]) => text.includes(mark))?.[0];
    if (missing === undefined) return text;
    throw new InferenceError(
      "FAILED_PRECONDITION",
      `the chat template of model ${quote(this.#model)} uses ${missing}; give the model's tokenizer, or templateVariables: { ${missing} }`,
    );
  }
}
