import type { CallOptions, InputValue, ResponseStream, StreamLimits } from "@x/client";

/** A JSON Schema. */
export type JsonSchema = Readonly<Record<string, unknown>>;

/** Text in a message. */
export interface TextPart {
  readonly type: "text";
  readonly text: string;
}

/** An image in a user's message. */
export interface ImagePart {
  readonly type: "image";
  /** The bytes of an image file, their base64, or a `data:` URL. Only TensorRT-LLM also takes an `https:` URL. */
  readonly image: Uint8Array | string | URL;
}

/** A function that the model may ask to have called. */
export interface Tool {
  readonly name: string;
  readonly description?: string | undefined;
  /** The schema of the arguments. */
  readonly parameters?: JsonSchema | undefined;
}

/** A call that the model asks for. */
export interface ToolCall {
  readonly id: string;
  readonly name: string;
  /** Parsed, but not checked against the tool's schema. */
  readonly arguments: Record<string, unknown>;
}

/** Whether the model may call a tool (the default), must not, must call one, or must call the one named. */
export type ToolChoice = "auto" | "none" | "required" | { readonly name: string };

/** How a model writes its tool calls. Qwen uses `hermes`. */
export type ToolFormatName = "hermes" | "llama3" | "mistral";

/** One turn of a conversation. */
export interface Message {
  readonly role: "system" | "user" | "assistant" | "tool";
  /** May be left out of an assistant's message that has `toolCalls`. */
  readonly content?: string | readonly (TextPart | ImagePart)[] | null | undefined;
  /** In an assistant's message: the calls that it asked for. */
  readonly toolCalls?: readonly ToolCall[] | undefined;
  /** In a tool's message: the call that it answers. */
  readonly toolCallId?: string | undefined;
}

/** A LoRA adapter: its name for vLLM, its task id for the ensemble and BLS, and all three for the LLM API. */
export type Lora =
  | string
  | number
  | { readonly name?: string | undefined; readonly id?: number | undefined; readonly path?: string | undefined };

/** How text is generated. A setting that the model cannot honour is an error. */
export interface GenerationSettings {
  /** The most tokens to generate. 4,096 by default. */
  readonly maxTokens?: number | undefined;
  /** From 0 up; 1 by default. 0 always picks the likeliest token. */
  readonly temperature?: number | undefined;
  /** Above 0, and at most 1. */
  readonly topP?: number | undefined;
  /** From 1 up. */
  readonly topK?: number | undefined;
  /** A whole number from 0 up. Random by default. */
  readonly seed?: number | undefined;
  /** The text ends before the first of these. */
  readonly stop?: string | readonly string[] | undefined;
  /** From -2 to 2. */
  readonly presencePenalty?: number | undefined;
  /** From -2 to 2. */
  readonly frequencyPenalty?: number | undefined;
  /** Above 0; 1 is no penalty. */
  readonly repetitionPenalty?: number | undefined;
  /** `true` gives each token's log probability. A number, at most 20, also gives that many of the likeliest tokens. */
  readonly logprobs?: boolean | number | undefined;
  /** Makes the engine write JSON that conforms to this schema. */
  readonly jsonSchema?: JsonSchema | undefined;
  readonly lora?: Lora | undefined;
  /** More of the model's own inputs, by name. For vLLM, any other name is a sampling parameter. */
  readonly extra?: Readonly<Record<string, InputValue | object | undefined>> | undefined;
}

/** What `complete` takes. */
export interface CompletionRequest extends GenerationSettings {
  /** Sent as it is, so special tokens in it keep their meaning. */
  readonly prompt: string;
}

/** What `chat` takes. */
export interface ChatRequest extends GenerationSettings {
  readonly messages: readonly Message[];
  readonly tools?: readonly Tool[] | undefined;
  readonly toolChoice?: ToolChoice | undefined;
}

/** The client's call options, and its time limits within a stream. */
export interface GenerationOptions extends CallOptions, StreamLimits {}

/** Why the text ended: by itself or at a stop string, at `maxTokens`, or to have tools called. */
export type FinishReason = "stop" | "length" | "tool_calls";

/** Token counts, from the model or else from the tokenizer. A count that neither gives is absent. */
export interface Usage {
  readonly inputTokens?: number;
  readonly outputTokens?: number;
}

/** How likely one token was. */
export interface TokenLogprob {
  /** Absent when the model does not say where one token ends and the next begins. */
  readonly token?: string;
  readonly id?: number;
  readonly logprob: number;
  /** The likeliest tokens at this place, likeliest first, when `logprobs` is a number. */
  readonly top?: readonly TokenLogprob[];
}

/** One piece of a streamed answer. Each field holds only what is new. */
export interface GenerationChunk {
  /** May be empty. Never holds the prompt, a stop string or a tool call's markup. */
  readonly text: string;
  /** Each call comes once, as soon as it is whole. */
  readonly toolCalls?: readonly ToolCall[];
  readonly logprobs?: readonly TokenLogprob[];
  /** In the last chunk only. */
  readonly finishReason?: FinishReason;
  /** In the last chunk only. */
  readonly usage?: Usage;
}

/** A whole answer. */
export interface GenerationResult {
  readonly text: string;
  readonly toolCalls: readonly ToolCall[];
  /** Present when it was asked for. */
  readonly logprobs?: readonly TokenLogprob[];
  readonly finishReason: FinishReason;
  readonly usage: Usage;
}

/** A language model on a server, whichever engine runs it. Every failure is an `InferenceError`. */
export interface LanguageModel {
  readonly name: string;
  /** The name of its dialect, such as `vllm`. */
  readonly dialect: string;
  /** The model's next turn in a conversation. Needs a chat template. */
  chat(request: ChatRequest, options?: GenerationOptions): Promise<GenerationResult>;
  /** `chat`, piece by piece. The request is sent when iteration starts, and leaving the loop cancels it. */
  chatStream(request: ChatRequest, options?: GenerationOptions): ResponseStream<GenerationChunk>;
  /** Continues a text. */
  complete(request: CompletionRequest, options?: GenerationOptions): Promise<GenerationResult>;
  /** `complete`, piece by piece. */
  completeStream(request: CompletionRequest, options?: GenerationOptions): ResponseStream<GenerationChunk>;
  /** The prompt that `chat` would send for a request. */
  renderPrompt(request: ChatRequest): string;
}
