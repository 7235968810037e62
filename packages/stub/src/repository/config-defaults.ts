import type { ModelConfig, ModelInstanceGroup } from "@x/protocol";
import { createModelConfig } from "@x/protocol/config";
import { isEnsemble } from "./backend-choice.js";
import type { ConfigProblem } from "./problems.js";

const DEFAULT_SEQUENCE_IDLE_MICROSECONDS = 1_000_000;

/** Fills in what Triton does, so that clients read back the values in force. */
export function withDefaults(written: ModelConfig): ModelConfig {
  const config = { ...written };
  const { versionPolicy, dynamicBatching, sequenceBatching, maxBatchSize } = config;
  if (!versionPolicy?.all && !versionPolicy?.specific && !versionPolicy?.latest)
    config.versionPolicy = { latest: { numVersions: 1 } };
  if (dynamicBatching?.preferredBatchSize.length === 0 && maxBatchSize > 0) {
    config.dynamicBatching = { ...dynamicBatching, preferredBatchSize: [maxBatchSize] };
  }
  if (sequenceBatching?.maxSequenceIdleMicroseconds === 0) {
    config.sequenceBatching = { ...sequenceBatching, maxSequenceIdleMicroseconds: DEFAULT_SEQUENCE_IDLE_MICROSECONDS };
  }
  if (isEnsemble(config)) return config;
  const groups =
    config.instanceGroup.length > 0
      ? config.instanceGroup
      : createModelConfig({ instanceGroup: [{ name: config.name }] }).instanceGroup;
  const isOnnx = config.backend === "onnxruntime";
  const isAccelerated = Boolean(config.optimization?.executionAccelerators?.gpuExecutionAccelerator.length);
  config.instanceGroup = groups.map(({ name, kind, count, gpus, ...rest }, index): ModelInstanceGroup => {
    const onGpu = isOnnx && (kind === "KIND_GPU" || (kind === "KIND_AUTO" && (isAccelerated || gpus.length > 0)));
    return {
      ...rest,
      name: name || `${config.name}_${index}`,
      kind: onGpu ? "KIND_GPU" : kind === "KIND_MODEL" ? kind : "KIND_CPU",
      count: count || (isOnnx && !onGpu ? 2 : 1),
      gpus: onGpu ? [...new Set(gpus.length > 0 ? gpus : [0])] : [],
    };
  });
  return config;
}

/** One warning for all the fields that only a GPU or another of Triton's parts would act on. */
export function ignoredFields(config: ModelConfig): ConfigProblem[] {
  const { instanceGroup, optimization } = config;
  const tensors = [...config.input, ...config.output];
  const cpuOnly = config.backend !== "onnxruntime";
  const fields = Object.entries({
    "instance_group.kind": cpuOnly && instanceGroup.some(({ kind }) => kind === "KIND_GPU"),
    "instance_group.gpus": instanceGroup.some(
      ({ kind, gpus }) => gpus.length > 0 && (cpuOnly || kind === "KIND_CPU" || kind === "KIND_MODEL"),
    ),
    "instance_group.profile": instanceGroup.some(({ profile }) => profile.length > 0),
    "instance_group.secondary_devices": instanceGroup.some(({ secondaryDevices }) => secondaryDevices.length > 0),
    "instance_group.rate_limiter": instanceGroup.some(({ rateLimiter }) => rateLimiter),
    "instance_group.host_policy": instanceGroup.some(({ hostPolicy }) => hostPolicy),
    "optimization.cuda": optimization?.cuda,
    "optimization.priority": optimization && optimization.priority !== "PRIORITY_DEFAULT",
    "optimization.execution_accelerators": cpuOnly && optimization?.executionAccelerators,
    cc_model_filenames: Object.keys(config.ccModelFilenames).length > 0,
    is_shape_tensor: tensors.some(({ isShapeTensor }) => isShapeTensor),
    is_non_linear_format_io: tensors.some(({ isNonLinearFormatIo }) => isNonLinearFormatIo),
    runtime: config.runtime,
    model_operations: config.modelOperations,
  }).flatMap(([name, isSet]) => (isSet ? [name] : []));
  if (fields.length === 0) return [];
  const message = `this server ${cpuOnly ? "runs such a model on the CPU, so it " : ""}ignores ${fields.join(", ")}`;
  return [{ path: fields[0]!.split("."), message, severity: "warning" }];
}
