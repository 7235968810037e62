import type { InferenceClient } from "@x/client";
import { callOptionNames, checkCount, checkOptionNames, checkSignal, createStream } from "@x/client/internal";
import { invalidArgument, quote, toInferenceError } from "@x/protocol/internal";
import { ModelEndpoint } from "../calls/endpoint.js";
import { OPEN_NAMES, openModel } from "../calls/open-model.js";
import { chooseDialect } from "../dialects/choose.js";
import { LANGUAGE_FILES } from "../tokenizer/load.js";
import { Generation, type OpenModel } from "./generation.js";
import type { LanguageModelOptions } from "./options.js";
import { type Prompt, Prompts } from "./prompts.js";
import { checkSettings, SETTING_NAMES } from "./settings.js";
import type {
  ChatRequest,
  CompletionRequest,
  GenerationChunk,
  GenerationOptions,
  GenerationResult,
  GenerationSettings,
  LanguageModel,
} from "./types.js";

/** The options that only a language model has. */
export const LANGUAGE_NAMES = [
  "dialect",
  "chatTemplate",
  "templateVariables",
  "toolFormat",
  "serverAddsBos",
  "defaultMaxTokens",
] as const;
const NAMES = {
  open: callOptionNames(...OPEN_NAMES, ...LANGUAGE_NAMES),
  call: callOptionNames("firstResponseTimeoutMs", "idleTimeoutMs"),
  chat: new Set(["messages", "tools", "toolChoice", ...SETTING_NAMES]),
  complete: new Set(["prompt", ...SETTING_NAMES]),
};
const DEFAULT_MAX_TOKENS = 4096;

/**
 * Opens a language model on a server. Its dialect is recognised from its config.
 * @example
 * const llm = await languageModel(client, "llama", { tokenizer: "HuggingFaceTB/SmolLM2-135M-Instruct" });
 * const { text } = await llm.chat({ messages: [{ role: "user", content: "Hello" }] });
 */
export async function languageModel(
  client: InferenceClient,
  name: string,
  options: LanguageModelOptions = {},
): Promise<LanguageModel> {
  checkOptionNames(options, NAMES.open, "languageModel");
  const defaultMaxTokens = checkCount(options.defaultMaxTokens ?? DEFAULT_MAX_TOKENS, "defaultMaxTokens");
  const { handle, loadTokenizer } = await openModel(client, name, options);
  const { config } = handle;
  if (!config) {
    throw invalidArgument(`the server gives no config for model ${quote(name)}, so its dialect cannot be known`);
  }
  const dialect = chooseDialect(config, options.dialect);
  const tokenizer = await loadTokenizer(LANGUAGE_FILES);
  const prompts = new Prompts(name, options, tokenizer);
  const model: OpenModel = { config, dialect, endpoint: new ModelEndpoint(client, handle), prompts, tokenizer };

  const chatPrompt = (request: ChatRequest): Prompt => {
    checkOptionNames(request, NAMES.chat, "a chat request");
    return prompts.chat(request);
  };
  const completionPrompt = (request: CompletionRequest): Prompt => {
    checkOptionNames(request, NAMES.complete, "a completion request");
    return prompts.completion(request);
  };

  function whole<Request extends GenerationSettings>(method: string, promptOf: (request: Request) => Prompt) {
    return async (request: Request, callOptions: GenerationOptions = {}): Promise<GenerationResult> => {
      try {
        checkCallOptions(callOptions, method);
        const prompt = promptOf(request);
        const last = await new Generation(model, prompt, checkSettings(request, defaultMaxTokens), callOptions).run();
        return { toolCalls: [], ...last } as GenerationResult;
      } catch (error) {
        throw toInferenceError(error);
      }
    };
  }

  function streamed<Request extends GenerationSettings>(method: string, promptOf: (request: Request) => Prompt) {
    return (request: Request, callOptions: GenerationOptions = {}) =>
      createStream<GenerationChunk>(async (sink) => {
        checkCallOptions(callOptions, method);
        sink.signal = callOptions.signal;
        const prompt = promptOf(request);
        const settings = checkSettings(request, defaultMaxTokens);
        void sink.push(await new Generation(model, prompt, settings, callOptions, sink).run());
      });
  }

  return {
    name,
    dialect: dialect.name,
    chat: whole("chat", chatPrompt),
    chatStream: streamed("chatStream", chatPrompt),
    complete: whole("complete", completionPrompt),
    completeStream: streamed("completeStream", completionPrompt),
    renderPrompt: (request) => chatPrompt(request).text,
  };
}

function checkCallOptions(options: GenerationOptions, method: string): void {
  checkOptionNames(options, NAMES.call, `the second argument of ${method}`);
  checkSignal(options.signal);
}
