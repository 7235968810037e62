import type { CallbackManagerForLLMRun } from "@langchain/core/callbacks/manager";
import type { BaseLanguageModelInput, StructuredOutputMethodOptions } from "@langchain/core/language_models/base";
import {
  BaseChatModel,
  type BaseChatModelCallOptions,
  type BaseChatModelParams,
  type BindToolsInput,
  type LangSmithParams,
} from "@langchain/core/language_models/chat_models";
import {
  AIMessage,
  AIMessageChunk,
  type AIMessageChunkFields,
  type AIMessageFields,
  type BaseMessage,
  type UsageMetadata,
} from "@langchain/core/messages";
import { ChatGenerationChunk, type ChatResult } from "@langchain/core/outputs";
import type { Runnable } from "@langchain/core/runnables";
import type { InferenceClient } from "@x/client";
import { type CatalogOptions, ModelCatalog } from "../adapters/model-catalog.js";
import { SETTING_NAMES } from "../language/settings.js";
import type { ChatRequest, GenerationChunk, GenerationSettings, TokenLogprob } from "../language/types.js";
import { messageOf, toolChoiceOf, toolOf } from "./messages.js";
import { checkModelName } from "./model-name.js";
import { structuredOutput } from "./structured-output.js";

/** What `ChatXinfer` takes: a client, a model's name, the options of `languageModel`, and the settings of every call. */
export interface ChatXinferInput
  extends
    CatalogOptions,
    GenerationSettings,
    Omit<BaseChatModelParams, "maxRetries" | "maxConcurrency" | "onFailedAttempt"> {
  readonly client: InferenceClient;
  readonly model: string;
}

/** The options of one call. Its settings win over the model's. */
export interface ChatXinferCallOptions extends BaseChatModelCallOptions, Omit<GenerationSettings, "stop"> {
  tools?: BindToolsInput[];
}

const SETTINGS: readonly string[] = SETTING_NAMES;
const LANGCHAIN_NAMES = [
  "verbose",
  "callbacks",
  "callbackManager",
  "tags",
  "metadata",
  "cache",
  "disableStreaming",
  "outputVersion",
];

/**
 * A chat model for LangChain.js. Nothing is sent until it is used.
 * @example await new ChatXinfer({ client, model: "llama", tokenizer, temperature: 0 }).invoke("Hello");
 */
export class ChatXinfer extends BaseChatModel<ChatXinferCallOptions> {
  readonly model: string;
  readonly #catalog: ModelCatalog;
  readonly #settings: GenerationSettings;

  constructor({ client, model, ...fields }: ChatXinferInput) {
    super(pick(fields, (name) => LANGCHAIN_NAMES.includes(name)));
    this.model = checkModelName("ChatXinfer", model);
    this.#settings = settingsOf(fields);
    const options = pick(fields, (name) => !LANGCHAIN_NAMES.includes(name) && !SETTINGS.includes(name));
    this.#catalog = new ModelCatalog("ChatXinfer", client, options, [...SETTING_NAMES, ...LANGCHAIN_NAMES]);
    this.disableStreaming = fields.disableStreaming ?? false;
  }

  static override lc_name(): string {
    return "ChatXinfer";
  }

  _llmType(): string {
    return "xinfer";
  }

  override get callKeys(): string[] {
    return [...super.callKeys, ...SETTING_NAMES, "tools", "tool_choice"];
  }

  /** The settings that a call with these options has. */
  override invocationParams(options: this["ParsedCallOptions"] | object = {}): GenerationSettings & { model: string } {
    return { model: this.model, ...this.#settings, ...settingsOf(options) };
  }

  /** LangChain's cache tells models apart by these. */
  override _identifyingParams(): Record<string, unknown> {
    const { version } = this.#catalog.optionsOf(this.model);
    return { ...this.invocationParams(), version, address: this.#catalog.client.address };
  }

  override getLsParams(options: this["ParsedCallOptions"]): LangSmithParams {
    const { temperature, maxTokens } = this.invocationParams(options);
    return {
      ...super.getLsParams(options),
      ls_provider: "xinfer",
      ls_model_name: this.model,
      ...(temperature !== undefined && { ls_temperature: temperature }),
      ...(maxTokens !== undefined && { ls_max_tokens: maxTokens }),
    };
  }

  override bindTools(
    tools: BindToolsInput[],
    options: Partial<ChatXinferCallOptions> = {},
  ): Runnable<BaseLanguageModelInput, AIMessageChunk, ChatXinferCallOptions> {
    return this.withConfig({ tools: tools.map(toolOf), ...options });
  }

  /**
   * By default the engine is held to the schema. `method: "functionCalling"` asks for a tool call instead, for engines
   * that take no schema.
   */
  override withStructuredOutput = ((schema: Record<string, unknown>, config?: StructuredOutputMethodOptions) =>
    structuredOutput(
      (constraint) => this.withConfig(constraint),
      schema,
      config,
    )) as BaseChatModel["withStructuredOutput"];

  async _generate(messages: BaseMessage[], options: this["ParsedCallOptions"]): Promise<ChatResult> {
    const { signal } = options;
    const llm = await this.#catalog.languageModel(this.model, signal);
    const result = await llm.chat(this.#requestOf(messages, options), { signal });
    const ending = this.#endingOf(result, result.logprobs);
    const message = new AIMessage({
      content: result.text,
      tool_calls: result.toolCalls.map(({ id, name, arguments: args }) => ({ type: "tool_call", id, name, args })),
      ...ending,
    } as AIMessageFields);
    const usage = ending.usage_metadata;
    const tokenUsage = usage && {
      promptTokens: usage.input_tokens,
      completionTokens: usage.output_tokens,
      totalTokens: usage.total_tokens,
    };
    const generationInfo = { finish_reason: result.finishReason };
    return { generations: [{ text: result.text, message, generationInfo }], llmOutput: { tokenUsage } };
  }

  override async *_streamResponseChunks(
    messages: BaseMessage[],
    options: this["ParsedCallOptions"],
    runManager?: CallbackManagerForLLMRun,
  ): AsyncGenerator<ChatGenerationChunk> {
    const { signal } = options;
    const llm = await this.#catalog.languageModel(this.model, signal);
    let calls = 0;
    let logprobs: TokenLogprob[] | undefined;
    for await (const piece of llm.chatStream(this.#requestOf(messages, options), { signal })) {
      const { text, toolCalls = [], finishReason } = piece;
      for (const entry of piece.logprobs ?? []) (logprobs ??= []).push(entry);
      if (!text && toolCalls.length === 0 && !finishReason) continue;
      const message = new AIMessageChunk({
        content: text,
        tool_call_chunks: toolCalls.map(({ id, name, arguments: args }) => {
          return { type: "tool_call_chunk", index: calls++, id, name, args: JSON.stringify(args) };
        }),
        ...(finishReason && this.#endingOf(piece, logprobs)),
      } as AIMessageChunkFields);
      const chunk = new ChatGenerationChunk({ text, message });
      yield chunk;
      await runManager?.handleLLMNewToken(text, undefined, undefined, undefined, undefined, { chunk });
    }
  }

  #requestOf(messages: BaseMessage[], options: this["ParsedCallOptions"]): ChatRequest {
    return {
      ...this.#settings,
      ...settingsOf(options),
      messages: messages.map(messageOf),
      tools: options.tools?.length ? options.tools.map(toolOf) : undefined,
      toolChoice: toolChoiceOf(options.tool_choice),
    };
  }

  /** LangChain's usage has every count or none. */
  #endingOf(
    { finishReason, usage = {} }: GenerationChunk,
    logprobs: readonly TokenLogprob[] | undefined,
  ): { response_metadata: Record<string, unknown>; usage_metadata?: UsageMetadata } {
    const { inputTokens: input, outputTokens: output } = usage;
    return {
      response_metadata: { model_name: this.model, finish_reason: finishReason, ...(logprobs && { logprobs }) },
      ...(input !== undefined &&
        output !== undefined && {
          usage_metadata: { input_tokens: input, output_tokens: output, total_tokens: input + output },
        }),
    };
  }
}

function settingsOf(fields: object): GenerationSettings {
  return pick(fields, (name) => SETTINGS.includes(name));
}

function pick(fields: object, isWanted: (name: string) => boolean): object {
  return Object.fromEntries(Object.entries(fields).filter(([name, value]) => value !== undefined && isWanted(name)));
}
