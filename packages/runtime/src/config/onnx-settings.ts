import type { ModelConfig } from "@x/protocol";
import { didYouMean, getOwn, quote } from "@x/protocol/internal";
import type { ConfigProblem } from "./problem.js";

const DEFAULTS = {
  intra_op_thread_count: 0,
  inter_op_thread_count: 0,
  execution_mode: 0,
  enable_mem_arena: true,
  enable_mem_pattern: true,
};
/** Parameters of Triton's ONNX Runtime backend that onnxruntime-node has no option for. */
const NOT_OFFERED = [
  "arena_extend_strategy",
  "cudnn_conv_algo_search",
  "do_copy_in_default_stream",
  "gpu_mem_limit",
  "memory.enable_memory_arena_shrinkage",
  "session.use_device_allocator_for_initializers",
];
const GPU_ACCELERATORS = ["cuda", "tensorrt"];

/** What a config asks of ONNX Runtime, under the parameter names of Triton's backend. */
export type OnnxSettings = typeof DEFAULTS & { readonly usesTensorRt: boolean };

/** Reads an ONNX model's parameters and accelerators, and adds what is wrong with them to `problems`. */
export function readOnnxSettings(
  { parameters, optimization }: ModelConfig,
  problems: ConfigProblem[] = [],
): OnnxSettings {
  const given: Record<string, number | boolean> = {};
  for (const [name, { stringValue }] of Object.entries(parameters)) {
    const report = (problem: string, severity?: "warning"): void => {
      problems.push({ path: ["parameters", name], message: `parameter ${quote(name)} ${problem}`, severity });
    };
    const kind = typeof getOwn<unknown>(DEFAULTS, name);
    const text = stringValue.trim();
    if (kind === "undefined") {
      // Clients read parameters of their own from the config, so only a near miss is taken for a mistake.
      const hint = didYouMean(name, Object.keys(DEFAULTS));
      if (NOT_OFFERED.includes(name)) report("is ignored, because onnxruntime-node has no such option", "warning");
      else if (hint) report(`is not one of ONNX Runtime's, and is ignored${hint}`, "warning");
    } else if (/^\d+$/.test(text)) given[name] = kind === "boolean" ? Number(text) !== 0 : Number(text);
    else if (kind === "boolean" && /^(true|on|false|off)$/i.test(text)) given[name] = /^(true|on)$/i.test(text);
    else report(`must be ${kind === "boolean" ? "true or false" : "a whole number"}, but is ${quote(stringValue)}`);
  }

  const { gpuExecutionAccelerator = [], cpuExecutionAccelerator = [] } = optimization?.executionAccelerators ?? {};
  const warn = (message: string): void =>
    void problems.push({ path: ["optimization", "executionAccelerators"], message, severity: "warning" });
  for (const { name } of cpuExecutionAccelerator)
    warn(`the CPU accelerator ${quote(name)} is ignored, because onnxruntime-node has none`);
  for (const { name, parameters: own } of gpuExecutionAccelerator) {
    const names = Object.keys(own).map(quote).join(", ");
    if (!GPU_ACCELERATORS.includes(name))
      warn(`the GPU accelerator ${quote(name)} is ignored; those that apply are 'cuda' and 'tensorrt'`);
    else if (names)
      warn(`the accelerator ${quote(name)} runs without ${names}, because onnxruntime-node passes on no parameters`);
  }
  return { ...DEFAULTS, ...given, usesTensorRt: gpuExecutionAccelerator.some(({ name }) => name === "tensorrt") };
}
