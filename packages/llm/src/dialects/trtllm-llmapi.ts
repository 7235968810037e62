import type { Dialect } from "./dialect.js";
import { declares, extraEntries, InputWriter, readFinishReason, unsupported } from "./inputs.js";
import { writeSampling } from "./trtllm-sampling.js";

const OMIT_PROMPT = "sampling_param_exclude_input_from_output";
const RESERVED = ["text_input", "streaming", "stop", "sampling_param_max_tokens", OMIT_PROMPT];
const LACKS = "TensorRT-LLM's LLM API model has no input for it";

/** TensorRT-LLM's LLM API model. Its own stop strings can fail in the tokenizer, so none are sent. */
export const trtllmLlmApi: Dialect = {
  name: "trtllm-llmapi",
  matches: (config) => declares(config, "sampling_param_max_tokens") && declares(config, "text_input"),
  prepare(request, config) {
    const { lora } = request;
    if (request.logprobs !== undefined) throw unsupported(config, "logprobs", LACKS);
    if (request.jsonSchema) throw unsupported(config, "jsonSchema", LACKS);
    if (request.images.length > 0) throw unsupported(config, "images", LACKS);
    const writer = new InputWriter(config);
    writer.require("a prompt", request.prompt, "text_input");
    writer.offer(request.stream, "streaming");
    const omitsPrompt = writer.offer(true, OMIT_PROMPT);
    writer.offer(true, "return_finish_reason");
    writeSampling(writer, request, "sampling_param_");
    writer.require("lora", lora?.id, "lora_id");
    writer.require("lora", lora?.name, "lora_name");
    writer.require("lora", lora?.path, "lora_path");
    if (lora && [lora.id, lora.name, lora.path].includes(undefined)) {
      throw unsupported(config, "this form of lora", "it needs { id, name, path }, all three");
    }
    writer.addExtra(extraEntries(request, RESERVED));
    return {
      inputs: writer.inputs,
      cumulative: true,
      echoesPrompt: omitsPrompt ? false : "maybe",
      read: (outputs) => ({
        text: outputs.raw("text_output"),
        finishReason: readFinishReason(outputs.text("finish_reason")),
      }),
    };
  },
};
