import type { ModelConfig, ModelDynamicBatching } from "@x/protocol";
import { quote } from "@x/protocol/internal";
import type { FieldPath, Report } from "./problem.js";

/** Checks `preferred_batch_size`, of the dynamic batcher or of the `oldest` strategy. */
export function checkPreferredSizes(
  config: ModelConfig,
  sizes: readonly number[],
  at: FieldPath,
  report: Report,
): void {
  sizes.forEach((size, index) => {
    const path = [...at, "preferredBatchSize", index];
    if (size < 1) report(path, `preferred batch size must be positive, but is ${size}`);
    else if (size > config.maxBatchSize) {
      report(path, `preferred batch size must be <= max batch size (${config.maxBatchSize}), but is ${size}`);
    }
  });
}

/** Checks `dynamic_batching`. */
export function checkDynamicBatching(config: ModelConfig, settings: ModelDynamicBatching, report: Report): void {
  const at = ["dynamicBatching"];
  const { priorityLevels, defaultPriorityLevel, defaultQueuePolicy, priorityQueuePolicy } = settings;
  const isLevel = (level: number): boolean => level >= 1 && level <= priorityLevels;
  checkPreferredSizes(config, settings.preferredBatchSize, at, report);
  if (priorityLevels > 0) {
    if (!isLevel(defaultPriorityLevel)) {
      report([...at, "defaultPriorityLevel"], `default priority level must be in range [1, ${priorityLevels}]`);
    }
    for (const level of Object.keys(priorityQueuePolicy).filter((key) => !isLevel(Number(key)))) {
      report(
        [...at, "priorityQueuePolicy", level],
        `priority queue policy must have priority level in range [1, ${priorityLevels}], but has ${level}`,
      );
    }
  }
  if (!settings.preserveOrdering) return;
  const path = [...at, "preserveOrdering"];
  if (priorityLevels > 1) report(path, "only one priority level is allowed when 'preserve_ordering' is true");
  const policies = [defaultQueuePolicy, ...Object.values(priorityQueuePolicy)];
  if (policies.some((policy) => policy?.timeoutAction === "DELAY" && policy.defaultTimeoutMicroseconds > 0)) {
    report(path, "a queue policy can not have DELAY as its timeout action when 'preserve_ordering' is true");
  }
}

/** Checks `batch_input` and `batch_output`. */
export function checkBatchTensors(config: ModelConfig, report: Report): void {
  const inputs = new Set(config.input.map((input) => input.name));
  const checkSource = (sources: readonly string[], at: FieldPath): void => {
    const path = [...at, "sourceInput"];
    if (sources.length !== 1) report(path, `expects 1 source input, got ${sources.length}`);
    else if (!inputs.has(sources[0]!)) report(path, `unknown source input name ${quote(sources[0]!)}`);
  };
  const taken = new Set(inputs);
  config.batchInput.forEach(({ kind, dataType, sourceInput, targetName }, index) => {
    const at = ["batchInput", index];
    checkSource(sourceInput, at);
    if (kind === "UNRECOGNIZED") report([...at, "kind"], "unknown batch input kind");
    if (dataType !== "TYPE_INT32" && dataType !== "TYPE_FP32") {
      report([...at, "dataType"], "batch input data type must be TYPE_INT32 or TYPE_FP32");
    }
    for (const name of targetName) {
      if (taken.has(name)) report([...at, "targetName"], `batch input ${quote(name)} has the name of another input`);
      taken.add(name);
    }
  });
  const scattered = new Set<string>();
  config.batchOutput.forEach(({ sourceInput, targetName }, index) => {
    const path = ["batchOutput", index, "targetName"];
    checkSource(sourceInput, ["batchOutput", index]);
    for (const name of targetName) {
      if (!config.output.some((output) => output.name === name))
        report(path, `unknown target output name ${quote(name)}`);
      else if (scattered.has(name)) report(path, `target output name ${quote(name)} can only be specified once`);
      scattered.add(name);
    }
  });
}
