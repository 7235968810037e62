import type { ModelConfig } from "@x/protocol";
import { getOwn } from "@x/protocol/internal";
import { toJson } from "../text/json.js";
import type { Dialect, DialectCall, DialectRequest } from "./dialect.js";
import { declares, extraEntries, InputWriter, unsupported } from "./inputs.js";
import { writeSampling } from "./trtllm-sampling.js";

const RESERVED = [
  "text_input",
  "stream",
  "exclude_input_in_output",
  "max_tokens",
  "stop_words",
  "num_return_sequences",
];

/** TensorRT-LLM's `ensemble`, and any other model with its inputs. */
export const trtllmEnsemble: Dialect = {
  name: "trtllm-ensemble",
  matches: (config) => declares(config, "max_tokens") && declares(config, "text_input"),
  prepare: (request, config) => prepare(request, config, false),
};

/** TensorRT-LLM's `tensorrt_llm_bls`. It has the ensemble's inputs, and may repeat all the text in each response. */
export const trtllmBls: Dialect = {
  name: "trtllm-bls",
  matches: (config) => trtllmEnsemble.matches(config) && Object.hasOwn(config.parameters, "accumulate_tokens"),
  prepare: (request, config) => prepare(request, config, accumulatesTokens(config)),
};

/** Whether a BLS model's config turns `accumulate_tokens` on. */
export function accumulatesTokens(config: ModelConfig): boolean {
  return /^(true|yes|t|1)$/i.test(getOwn(config.parameters, "accumulate_tokens")?.stringValue ?? "");
}

function prepare(request: DialectRequest, config: ModelConfig, cumulative: boolean): DialectCall {
  const { stream, logprobs } = request;
  const writer = new InputWriter(config);
  writer.require("a prompt", request.prompt, "text_input");
  writer.offer(stream, "stream");
  const omitsPrompt = writer.offer(true, "exclude_input_in_output");
  writer.offer(true, "return_num_input_tokens");
  const counts = writer.offer(true, "return_num_output_tokens");
  const seed = writeSampling(writer, request, "");
  writeWords(writer, request, config);
  writeFeatures(writer, request, config);
  // In an old model's whole answer, only the number of log probabilities shows that it was cut at the limit.
  if (!counts && !stream) writer.offer(true, "return_log_probs");
  writer.addExtra(extraEntries(request, RESERVED));

  return {
    inputs: writer.inputs,
    seed,
    cumulative,
    echoesPrompt: omitsPrompt || stream ? false : "maybe",
    decodesSingly: !cumulative,
    read(outputs) {
      const outputTokens = counts ? outputs.number("num_output_tokens") : undefined;
      const values = logprobs === undefined && (counts || stream) ? undefined : outputs.numbers("output_log_probs");
      // Some releases repeat the earlier tokens' values in each response.
      const fresh = values?.slice(Math.max(0, values.length - (outputTokens ?? (stream ? 1 : Infinity))));
      return {
        text: outputs.raw("text_output"),
        finishReason: !counts && !stream && fresh && fresh.length >= request.maxTokens ? "length" : undefined,
        inputTokens: outputs.number("num_input_tokens"),
        outputTokens,
        logprobs: logprobs === undefined ? undefined : fresh?.map((logprob) => ({ logprob })),
      };
    },
  };
}

function writeWords(writer: InputWriter, { stop }: DialectRequest, config: ModelConfig): void {
  for (const { name, optional } of config.input) {
    if (!optional && (name === "stop_words" || name === "bad_words")) writer.offer([""], name);
  }
  // The engine compares token ids, and a word after a space is another token.
  const spaced = stop.filter((text) => /^\S/.test(text)).map((text) => ` ${text}`);
  if (stop.length > 0) writer.offer([...stop, ...spaced], "stop_words");
}

function writeFeatures(writer: InputWriter, request: DialectRequest, config: ModelConfig): void {
  const { logprobs, jsonSchema, lora, images } = request;
  if (logprobs) throw unsupported(config, "a number for logprobs", "TensorRT-LLM takes only logprobs: true");
  if (logprobs === 0) writer.require("logprobs", true, "return_log_probs");
  if (jsonSchema) {
    writer.require("jsonSchema", "json_schema", "guided_decoding_guide_type");
    writer.require("jsonSchema", toJson(jsonSchema, "jsonSchema"), "guided_decoding_guide");
  }
  if (lora?.name !== undefined || lora?.path !== undefined) {
    throw unsupported(config, "a lora name or path", "it takes only the adapter's task id, as a number");
  }
  writer.require("lora", lora?.id, "lora_task_id");
  writer.require("images", images[0], "image_url_input");
  if (images.length > 1) throw unsupported(config, "a second image", "it takes one in each request");
}
