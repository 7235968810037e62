import type { InferenceError, ModelConfig } from "@x/protocol";
import { quote } from "@x/protocol/internal";
import { toJson } from "../text/json.js";
import type { Dialect, DialectCall, DialectRequest } from "./dialect.js";
import { declares, extraEntries, InputWriter, readFinishReason, unsupported } from "./inputs.js";
import { readLogprobs } from "./vllm-logprobs.js";

const RESERVED = [
  "text_input",
  "stream",
  "sampling_parameters",
  "exclude_input_in_output",
  "embedding_request",
  "max_tokens",
  "stop",
  "n",
];
/** How the backend fails for any sampling parameter that it cannot read. */
const REFUSED_PARAMETER = /NoneType.*lora_name|unexpected keyword argument|guided_decoding|structured_outputs/;
const TOO_OLD = "its vLLM backend is too old";

/** The config does not say which key a backend takes a schema under, so the one that has worked is kept. */
const schemaKeys = new WeakMap<ModelConfig, string>();

/** Triton's vLLM backend, from its first release on. */
export const vllm: Dialect = {
  name: "vllm",
  matches: (config) => declares(config, "sampling_parameters") && declares(config, "text_input"),
  prepare: (request, config) => prepare(request, config, request.jsonSchema ? schemaKeysToTry(config) : []),
};

function prepare(request: DialectRequest, config: ModelConfig, [schemaKey, ...otherKeys]: string[]): DialectCall {
  const { logprobs, jsonSchema, images } = request;
  const writer = new InputWriter(config);
  writer.require("a prompt", request.prompt, "text_input");
  writer.offer(request.stream, "stream");
  const omitsPrompt = writer.offer(true, "exclude_input_in_output");
  writer.offer(true, "return_finish_reason");
  writer.offer(true, "return_num_input_tokens");
  writer.offer(true, "return_num_output_tokens");
  if (logprobs !== undefined) writer.require("logprobs", true, "return_logprobs");
  const encoded = images.map((image) => bareBase64(image, config));
  if (encoded.length > 0) writer.require("images", encoded, "image");

  const extra = extraEntries(request, RESERVED);
  writer.addExtra(extra.filter(([name]) => declares(config, name)));
  const extraParameters = Object.fromEntries(extra.filter(([name]) => !declares(config, name)));
  const parameters = {
    max_tokens: request.maxTokens,
    temperature: request.temperature,
    top_p: request.topP,
    top_k: request.topK,
    seed: request.seed,
    presence_penalty: request.presencePenalty,
    frequency_penalty: request.frequencyPenalty,
    repetition_penalty: request.repetitionPenalty,
    stop: request.stop.length > 0 ? request.stop : undefined,
    logprobs,
    lora_name: loraName(request, config),
    skip_special_tokens: request.keepSpecialTokens ? false : undefined,
    ...(schemaKey && { [schemaKey]: toJson({ json: jsonSchema }, "jsonSchema") }),
    ...extraParameters,
  };
  writer.require("sampling settings", toJson(parameters, "extra"), "sampling_parameters");

  return {
    inputs: writer.inputs,
    cumulative: !omitsPrompt,
    echoesPrompt: !omitsPrompt,
    read(outputs) {
      if (schemaKey) schemaKeys.set(config, schemaKey);
      return {
        text: outputs.raw("text_output"),
        finishReason: readFinishReason(outputs.text("finish_reason")),
        inputTokens: outputs.number("num_input_tokens"),
        outputTokens: outputs.number("num_output_tokens"),
        logprobs: logprobs === undefined ? undefined : readLogprobs(outputs.text("logprobs"), logprobs),
      };
    },
    recover(error) {
      if (!REFUSED_PARAMETER.test(error.details)) return error;
      if (otherKeys.length > 0) return prepare(request, config, otherKeys);
      return explainRefusal(error, request, config, Object.keys(extraParameters));
    },
  };
}

function schemaKeysToTry(config: ModelConfig): string[] {
  if (declares(config, "embedding_request")) {
    const keys = ["structured_outputs", "guided_decoding"];
    return schemaKeys.get(config) === keys[1] ? keys.reverse() : keys;
  }
  // Schemas came a month after log probabilities.
  if (declares(config, "return_logprobs")) return ["guided_decoding"];
  throw unsupported(config, "jsonSchema", TOO_OLD);
}

function loraName({ lora }: DialectRequest, config: ModelConfig): string | undefined {
  if (!lora) return undefined;
  if (!declares(config, "exclude_input_in_output")) throw unsupported(config, "lora", TOO_OLD);
  if (lora.id === undefined && lora.path === undefined) return lora.name;
  throw unsupported(config, "a lora id or path", "vLLM takes only the adapter's name, as in its multi_lora.json");
}

function bareBase64(image: string, config: ModelConfig): string {
  if (image.startsWith("data:")) return image.slice(image.indexOf(",") + 1);
  throw unsupported(config, "an image's URL", "vLLM takes only the image's bytes, so download it first");
}

function explainRefusal(
  error: InferenceError,
  request: DialectRequest,
  config: ModelConfig,
  extraNames: readonly string[],
): InferenceError {
  const suspects = [
    ...extraNames.map((name) => `${quote(name)} in extra`),
    ...(request.jsonSchema ? ["jsonSchema, which needs a backend from January 2025 or later"] : []),
    ...(request.lora ? ["lora"] : []),
  ];
  const advice = suspects.length > 0 ? `Check ${suspects.join("; ")}. ` : "";
  const details = `vLLM does not know a sampling parameter sent to model ${quote(config.name)}, or refuses its value. ${advice}The server's log names it`;
  return error.with({ code: "INVALID_ARGUMENT", details, cause: error });
}
