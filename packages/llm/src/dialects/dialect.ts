import type { InputValue } from "@x/client";
import type { InferenceError, ModelConfig } from "@x/protocol";
import type { GenerationSettings, TokenLogprob } from "../language/types.js";

/** A request whose settings have been checked, and whose messages have become a prompt. */
export interface DialectRequest extends Omit<GenerationSettings, "maxTokens" | "stop" | "logprobs" | "lora"> {
  readonly prompt: string;
  /** Whether to ask for a response for each token. */
  readonly stream: boolean;
  readonly maxTokens: number;
  /** The caller matches these too, so a dialect need not send them. */
  readonly stop: readonly string[];
  /** How many of the likeliest tokens to give with each log probability, if those are wanted. */
  readonly logprobs?: number | undefined;
  readonly lora?:
    | { readonly name?: string | undefined; readonly id?: number | undefined; readonly path?: string | undefined }
    | undefined;
  /** Each is a `data:` URL with base64, or the address of an image. */
  readonly images: readonly string[];
  /** Whether the answer must keep special tokens, which servers drop by default. */
  readonly keepSpecialTokens: boolean;
}

/** The outputs of one response, the same on every transport. Each method gives `undefined` for an absent output. */
export interface DialectOutputs {
  /** The first element of a STRING output as it arrived, so perhaps with half a character at either end. */
  raw(name: string): string | Uint8Array | undefined;
  /** The first element of a STRING output. */
  text(name: string): string | undefined;
  /** The first element of a numeric output. */
  number(name: string): number | undefined;
  /** Every element of a numeric output. */
  numbers(name: string): number[] | undefined;
}

/** What one response says. */
export interface DialectReply {
  readonly text: string | Uint8Array | undefined;
  /** `null` when the model says that it has not finished, and absent when it does not say. */
  readonly finishReason?: "stop" | "length" | null | undefined;
  /** The tokens of the prompt. */
  readonly inputTokens?: number | undefined;
  /** The tokens that are new in this response. */
  readonly outputTokens?: number | undefined;
  /** Of the tokens that are new in this response. */
  readonly logprobs?: readonly TokenLogprob[] | undefined;
}

/** One request as a model takes it, and how to read the responses. */
export interface DialectCall {
  /** Plain values by input name. They get the datatypes and the batch dimension that the model declares. */
  readonly inputs: Readonly<Record<string, InputValue | undefined>>;
  /** Whether each response repeats all the text so far. */
  readonly cumulative?: boolean | undefined;
  /** Whether the text begins with the prompt. `"maybe"` when that is up to the server's configuration. */
  readonly echoesPrompt?: boolean | "maybe" | undefined;
  /** Whether a stream's tokens are decoded one by one, which can lose spaces and split characters. */
  readonly decodesSingly?: boolean | undefined;
  /**
   * The seed that the dialect picked for a request without one. If the request is sent again, it uses the same seed.
   */
  readonly seed?: number | undefined;
  read(outputs: DialectOutputs): DialectReply;
  /** For a failure before the first response: gives another call to try, or the error to throw. */
  recover?(error: InferenceError): DialectCall | InferenceError;
}

/** The inputs, outputs and behaviour of one family of models. */
export interface Dialect {
  readonly name: string;
  /** Whether a model speaks this dialect. */
  matches(config: ModelConfig): boolean;
  /** Turns a request into the model's inputs. Throws for a setting that the model cannot honour. */
  prepare(request: DialectRequest, config: ModelConfig): DialectCall;
}

/** The dialects that are built in. */
export type DialectName = "vllm" | "trtllm-ensemble" | "trtllm-bls" | "trtllm-llmapi";
