import type { ModelConfig, ModelConfigInit } from "@x/protocol";

type Tensor = Pick<ModelConfig["input"][number], "name" | "dataType" | "dims">;
type Type = Tensor["dataType"] extends infer Each ? (Each extends `TYPE_${infer Name}` ? Name : never) : never;

/** A scripted model: its Python file in `models/`, unless it is an ensemble, and its config. */
export interface ScriptedModel {
  readonly file?: "vllm.py" | "trtllm.py";
  readonly config: ModelConfigInit;
}

function of(type: Type, dims: number[], ...lines: string[]): Tensor[] {
  return lines.flatMap((line) => line.split(" ")).map((name) => ({ name, dataType: `TYPE_${type}`, dims }));
}

function inputs(tensors: Tensor[], ...required: string[]) {
  return tensors.map((tensor) => ({ ...tensor, optional: !required.includes(tensor.name) }));
}

function parameters(values: Record<string, string>) {
  return Object.fromEntries(Object.entries(values).map(([name, stringValue]) => [name, { stringValue }]));
}

const VLLM_FIRST = [...of("STRING", [1], "text_input sampling_parameters"), ...of("BOOL", [1], "stream")];
const VLLM_2025 = [
  ...VLLM_FIRST,
  ...of("STRING", [-1], "image"),
  ...of("BOOL", [1], "exclude_input_in_output return_finish_reason return_cumulative_logprob return_logprobs"),
  ...of("BOOL", [1], "return_num_input_tokens return_num_output_tokens"),
];
const TEXT_OUTPUT = of("STRING", [-1], "text_output");
const VLLM_OUTPUTS = [
  ...of("STRING", [-1], "text_output finish_reason logprobs"),
  ...of("FP32", [-1], "cumulative_logprob"),
  ...of("UINT32", [1], "num_input_tokens"),
  ...of("UINT32", [-1], "num_output_tokens"),
];

const TEXT_INPUT = of("STRING", [1], "text_input");
const ENGINE_INPUTS = [
  ...of("STRING", [1], "decoder_text_input guided_decoding_guide_type guided_decoding_guide"),
  ...of("STRING", [-1], "bad_words stop_words embedding_bias_words"),
  ...of("INT32", [1], "max_tokens min_tokens num_return_sequences end_id pad_id top_k beam_width prompt_vocab_size"),
  ...of("FP32", [1], "top_p temperature length_penalty repetition_penalty presence_penalty frequency_penalty"),
  ...of("FP32", [-1], "embedding_bias_weights"),
  ...of("UINT64", [1], "seed prompt_table_extra_id lora_task_id"),
  ...of("BOOL", [1], "stream exclude_input_in_output return_log_probs return_context_logits return_generation_logits"),
  ...of("BOOL", [1], "return_perf_metrics return_num_input_tokens return_num_output_tokens"),
  ...of("FP16", [-1, -1], "prompt_embedding_table lora_weights"),
  ...of("INT32", [-1, 3], "lora_config"),
];
const BLS_INPUTS = [
  ...of("FP16", [-1, 3, -1, -1], "image_input"),
  ...of("UINT8", [-1, -1, -1, -1], "image_bytes_input video_bytes_input"),
  ...of("STRING", [1], "image_url_input"),
  ...of("INT32", [1], "num_draft_tokens"),
  ...of("BOOL", [1], "use_draft_logits"),
];
const TIMINGS = [
  ...of("INT64", [1], "arrival_time_ns first_scheduled_time_ns first_token_time_ns last_token_time_ns"),
  ...of("FP32", [1], "acceptance_rate"),
  ...of("INT32", [1], "total_accepted_draft_tokens total_draft_tokens"),
];
const LOG_PROBS = [...of("FP32", [-1], "cum_log_probs"), ...of("FP32", [-1, -1], "output_log_probs")];
const ENGINE_OUTPUTS = [
  ...LOG_PROBS,
  ...of("FP32", [-1, -1], "context_logits"),
  ...of("FP32", [-1, -1, -1], "generation_logits"),
  ...of("INT32", [1], "batch_index sequence_index num_input_tokens num_output_tokens"),
  ...of("INT32", [1], "kv_cache_alloc_new_blocks kv_cache_reused_blocks kv_cache_alloc_total_blocks"),
  ...TIMINGS,
];
const TRTLLM_2023 = [
  ...TEXT_INPUT,
  ...of("STRING", [-1], "bad_words stop_words"),
  ...of("UINT32", [1], "max_tokens end_id pad_id top_k min_length beam_width"),
  ...of("FP32", [1], "top_p temperature length_penalty repetition_penalty presence_penalty"),
  ...of("UINT64", [1], "random_seed"),
  ...of("BOOL", [1], "stream return_log_probs"),
];
const INPUT_IDS = of("INT32", [-1], "input_ids");
const OUTPUT_IDS = of("INT32", [-1, -1], "output_ids");

const LLM_API_INPUTS = [
  ...of("STRING", [-1], "text_input sampling_param_stop"),
  ...of("INT32", [1], "sampling_param_best_of sampling_param_top_k sampling_param_max_tokens"),
  ...of("FP32", [1], "sampling_param_temperature sampling_param_top_p"),
  ...of("FP32", [1], "sampling_param_frequency_penalty sampling_param_presence_penalty"),
  ...of("UINT64", [1], "sampling_param_seed lora_id"),
  ...of("STRING", [1], "lora_name lora_path"),
  ...of("BOOL", [1], "streaming stop sampling_param_exclude_input_from_output sampling_param_return_perf_metrics"),
  ...of("BOOL", [1], "return_finish_reason return_stop_reason return_cumulative_logprob"),
];
const LLM_API_OUTPUTS = [
  ...of("STRING", [-1], "text_output finish_reason stop_reason"),
  ...of("FP32", [-1], "cumulative_logprob kv_cache_hit_rate"),
  ...of("INT32", [-1], "kv_cache_reused_block kv_cache_missed_block"),
  ...of("INT32", [-1], "kv_cache_alloc_new_blocks kv_cache_alloc_total_blocks"),
  ...TIMINGS,
];

function vllm(input: Tensor[], output: Tensor[], schemaKey = ""): ScriptedModel {
  const config = { input: inputs(input, "text_input"), output, parameters: parameters({ schema_key: schemaKey }) };
  return { file: "vllm.py", config: { ...config, modelTransactionPolicy: { decoupled: true } } };
}

function trtllm(role: string, decoupled: boolean, config: ModelConfigInit, more = {}): ScriptedModel {
  const shared = { maxBatchSize: 8, modelTransactionPolicy: { decoupled }, parameters: parameters({ role, ...more }) };
  return { file: "trtllm.py", config: { ...shared, ...config } };
}

function step(modelName: string, input: Tensor[], output: Tensor[]) {
  const map = (tensors: Tensor[]) => Object.fromEntries(tensors.map(({ name }) => [name, name]));
  return { modelName, modelVersion: -1, inputMap: map(input), outputMap: map(output) };
}

const frontOf = (more: Tensor[]) => ({
  input: inputs([...TEXT_INPUT, ...ENGINE_INPUTS, ...more], "text_input", "max_tokens"),
  output: [...TEXT_OUTPUT, ...ENGINE_OUTPUTS],
});
const llmApi = { maxBatchSize: 0, input: inputs(LLM_API_INPUTS, "text_input"), output: LLM_API_OUTPUTS };

/** The models by name. Those that callers use have every tensor of the upstream release that they stand for. */
export const SCRIPTED_MODELS = {
  vllm: vllm([...VLLM_2025, ...of("STRING", [1], "embedding_request")], VLLM_OUTPUTS, "structured_outputs"),
  // For a short while the backend had embeddings and still the older key for schemas.
  vllm_late_2025: vllm([...VLLM_2025, ...of("STRING", [1], "embedding_request")], VLLM_OUTPUTS, "guided_decoding"),
  vllm_2025: vllm(VLLM_2025, VLLM_OUTPUTS, "guided_decoding"),
  vllm_2023: vllm(VLLM_FIRST, TEXT_OUTPUT),
  ensemble: {
    config: {
      platform: "ensemble",
      maxBatchSize: 8,
      ...frontOf([]),
      ensembleScheduling: {
        step: [
          step("preprocessing", TEXT_INPUT, INPUT_IDS),
          step("engine", [...INPUT_IDS, ...ENGINE_INPUTS], [...OUTPUT_IDS, ...ENGINE_OUTPUTS]),
          step("postprocessing", OUTPUT_IDS, TEXT_OUTPUT),
        ],
      },
    },
  },
  preprocessing: trtllm("preprocessing", false, { input: TEXT_INPUT, output: INPUT_IDS }),
  engine: trtllm("engine", true, {
    input: inputs([...INPUT_IDS, ...ENGINE_INPUTS], "input_ids", "max_tokens"),
    output: [...OUTPUT_IDS, ...ENGINE_OUTPUTS],
  }),
  postprocessing: trtllm("postprocessing", false, { input: OUTPUT_IDS, output: TEXT_OUTPUT }),
  bls: trtllm("bls", true, frontOf(BLS_INPUTS), { accumulate_tokens: "True" }),
  bls_2023: trtllm(
    "bls",
    false,
    {
      input: inputs(TRTLLM_2023, "text_input", "max_tokens", "bad_words", "stop_words"),
      output: [...TEXT_OUTPUT, ...LOG_PROBS],
    },
    { accumulate_tokens: "false" },
  ),
  llm_api: trtllm("llm_api", true, llmApi),
  llm_api_whole: trtllm("llm_api", false, llmApi),
} satisfies Record<string, ScriptedModel>;
