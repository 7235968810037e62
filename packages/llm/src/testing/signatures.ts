import { type Datatype, type ModelConfigInit, toConfigDataType } from "@x/protocol";
import type { DialectName } from "../dialects/dialect.js";

/** Tensors of one datatype and shape, and their names with spaces between them. */
type Group = readonly [datatype: Datatype, dims: number[], names: string];

const REQUIRED = new Set(["text_input", "max_tokens"]);

const VLLM = signature(
  0,
  [
    ["BYTES", [1], "text_input sampling_parameters embedding_request"],
    ["BYTES", [-1], "image"],
    ["BOOL", [1], "stream exclude_input_in_output return_finish_reason return_cumulative_logprob return_logprobs"],
    ["BOOL", [1], "return_num_input_tokens return_num_output_tokens"],
  ],
  [
    ["BYTES", [-1], "text_output finish_reason logprobs"],
    ["FP32", [-1], "cumulative_logprob"],
    ["UINT32", [1], "num_input_tokens"],
    ["UINT32", [-1], "num_output_tokens"],
  ],
);

const TRTLLM_INPUTS: Group[] = [
  ["BYTES", [1], "text_input decoder_text_input guided_decoding_guide_type guided_decoding_guide"],
  ["BYTES", [-1], "stop_words bad_words embedding_bias_words"],
  ["INT32", [1], "max_tokens min_tokens top_k end_id pad_id beam_width num_return_sequences"],
  ["FP32", [1], "temperature top_p length_penalty repetition_penalty presence_penalty frequency_penalty"],
  ["FP32", [-1], "embedding_bias_weights"],
  ["UINT64", [1], "seed lora_task_id"],
  ["BOOL", [1], "stream exclude_input_in_output return_log_probs return_num_input_tokens return_num_output_tokens"],
  ["FP16", [-1, -1], "lora_weights"],
  ["INT32", [-1, 3], "lora_config"],
];
const TRTLLM_OUTPUTS: Group[] = [
  ["BYTES", [-1], "text_output"],
  ["FP32", [-1], "cum_log_probs"],
  ["FP32", [-1, -1], "output_log_probs"],
  ["INT32", [1], "batch_index sequence_index num_input_tokens num_output_tokens"],
];

const LLM_API = signature(
  0,
  [
    ["BYTES", [-1], "text_input sampling_param_stop"],
    ["BYTES", [1], "lora_name lora_path"],
    ["INT32", [1], "sampling_param_max_tokens sampling_param_top_k sampling_param_best_of"],
    ["FP32", [1], "sampling_param_temperature sampling_param_top_p"],
    ["FP32", [1], "sampling_param_presence_penalty sampling_param_frequency_penalty"],
    ["UINT64", [1], "sampling_param_seed lora_id"],
    ["BOOL", [1], "streaming stop sampling_param_exclude_input_from_output"],
    ["BOOL", [1], "return_finish_reason return_stop_reason return_cumulative_logprob"],
  ],
  [
    ["BYTES", [-1], "text_output finish_reason stop_reason"],
    ["FP32", [-1], "cumulative_logprob"],
  ],
);

/** The tensors of each dialect's current release, less those for logits, prompt tuning, pixels and timings. */
export const SIGNATURES: Readonly<Record<DialectName, ModelConfigInit>> = {
  vllm: VLLM,
  "trtllm-ensemble": signature(8, TRTLLM_INPUTS, TRTLLM_OUTPUTS),
  "trtllm-bls": signature(8, [...TRTLLM_INPUTS, ["BYTES", [1], "image_url_input"]], TRTLLM_OUTPUTS),
  "trtllm-llmapi": LLM_API,
};

function signature(maxBatchSize: number, inputs: readonly Group[], outputs: readonly Group[]): ModelConfigInit {
  const declare = (groups: readonly Group[]) =>
    groups.flatMap(([datatype, dims, names]) =>
      names.split(" ").map((name) => ({ name, dataType: toConfigDataType(datatype), dims })),
    );
  const input = declare(inputs).map((each) => ({ ...each, optional: !REQUIRED.has(each.name) }));
  return { maxBatchSize, input, output: declare(outputs) };
}
