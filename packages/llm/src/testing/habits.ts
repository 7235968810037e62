import { type ModelConfig, tensor } from "@x/protocol";
import type { DialectName } from "../dialects/dialect.js";
import { accumulatesTokens } from "../dialects/trtllm.js";

/** A request as an engine understands it. */
export interface EngineRequest {
  readonly stream: boolean;
  readonly maxTokens: number;
  readonly stop: readonly string[];
  readonly keepsStop: boolean;
  readonly echoesPrompt: boolean;
  readonly cumulative: boolean;
}

/** What an engine has to say in one response. */
export interface EngineStep {
  readonly text: string;
  readonly tokens: readonly string[];
  readonly inputTokens: number;
  readonly finishReason: "stop" | "length" | undefined;
}

type Inputs = Readonly<Record<string, unknown>>;

/** How one dialect's engine reads a request and writes a response. */
export interface Habits {
  read(inputs: Inputs, config: ModelConfig): EngineRequest;
  write(step: EngineStep, inputs: Inputs): Record<string, unknown>;
}

/** Every scripted token is given this log probability. */
const LOGPROB = -0.5;

const vllm: Habits = {
  read(inputs, config) {
    const stream = inputs["stream"] === true;
    const isOld = !config.input.some(({ name }) => name === "exclude_input_in_output");
    return {
      stream,
      maxTokens: Number(inputs["max_tokens"] ?? 16),
      stop: listOf(inputs["stop"]),
      keepsStop: false,
      echoesPrompt: isOld || !(inputs["exclude_input_in_output"] ?? stream),
      cumulative: isOld,
    };
  },
  write: ({ text, tokens, inputTokens, finishReason }, inputs) => ({
    text_output: [text],
    ...(inputs["return_finish_reason"] === true && { finish_reason: [finishReason ?? "None"] }),
    ...(inputs["return_num_input_tokens"] === true && { num_input_tokens: [inputTokens] }),
    ...(inputs["return_num_output_tokens"] === true && { num_output_tokens: [tokens.length] }),
    ...(inputs["return_logprobs"] === true && {
      logprobs: [JSON.stringify(tokens.map((token) => ({ 1: { logprob: LOGPROB, rank: 1, decoded_token: token } })))],
    }),
  }),
};

const trtllm: Habits = {
  read: (inputs, config) => ({
    stream: inputs["stream"] === true,
    maxTokens: Number(inputs["max_tokens"]),
    stop: listOf(inputs["stop_words"]),
    keepsStop: true,
    echoesPrompt: inputs["stream"] !== true && inputs["exclude_input_in_output"] !== true,
    cumulative: accumulatesTokens(config),
  }),
  write: ({ text, tokens, inputTokens }, inputs) => ({
    text_output: [[text]],
    ...(inputs["return_num_input_tokens"] === true && { num_input_tokens: [[inputTokens]] }),
    ...(inputs["return_num_output_tokens"] === true && { num_output_tokens: [[tokens.length]] }),
    ...(inputs["return_log_probs"] === true && {
      output_log_probs: tensor(new Float32Array(tokens.length).fill(LOGPROB), { shape: [1, 1, tokens.length] }),
    }),
  }),
};

const llmApi: Habits = {
  read: (inputs) => ({
    stream: inputs["streaming"] === true,
    maxTokens: Number(inputs["sampling_param_max_tokens"] ?? 32),
    stop: listOf(inputs["sampling_param_stop"]),
    keepsStop: false,
    echoesPrompt: inputs["sampling_param_exclude_input_from_output"] !== true,
    cumulative: true,
  }),
  write: ({ text, finishReason }, inputs) => ({
    text_output: [text],
    ...(inputs["return_finish_reason"] === true && { finish_reason: [finishReason ?? "None"] }),
  }),
};

/** The habits of each dialect's engine. */
export const HABITS: Readonly<Record<DialectName, Habits>> = {
  vllm,
  "trtllm-ensemble": trtllm,
  "trtllm-bls": trtllm,
  "trtllm-llmapi": llmApi,
};

function listOf(value: unknown = []): string[] {
  return [value].flat().filter((each): each is string => typeof each === "string" && each !== "");
}
