import { fromConfigDataType, type ModelConfig, type ModelWarmup } from "@x/protocol";
import { formatShape, quote, shapeFits } from "@x/protocol/internal";
import type { Report } from "./problem.js";

/** Checks `model_warmup`. */
export function checkWarmUp(config: ModelConfig, report: Report): void {
  const largest = Math.max(config.maxBatchSize, 1);
  config.modelWarmup.forEach((sample, index) => {
    const at = ["modelWarmup", index];
    const subject = `warmup sample ${quote(sample.name)}`;
    if (sample.batchSize > largest) {
      report([...at, "batchSize"], `${subject} has batch size ${sample.batchSize}, but the model takes ${largest}`);
    }
    for (const { name, optional } of config.input) {
      if (!optional && !Object.hasOwn(sample.inputs, name)) report(at, `${subject} lacks input ${quote(name)}`);
    }
    for (const [name, input] of Object.entries(sample.inputs)) {
      const fault = inputFault(config, name, input);
      if (fault) report([...at, "inputs", name], `input ${quote(name)} of ${subject} ${fault}`);
    }
  });
}

function inputFault(config: ModelConfig, name: string, input: ModelWarmup["inputs"][string]): string | undefined {
  const { controlInput = [], state = [] } = config.sequenceBatching ?? {};
  const declared = config.input.find((one) => one.name === name) ?? state.find((one) => one.inputName === name);
  if (!declared && !controlInput.some((control) => control.name === name)) return "is not an input of the model";
  if (!fromConfigDataType(input.dataType)) return "must specify a data_type";
  if (input.dims.some((size) => size < 0)) return "must have fixed dims, without -1";
  if (declared && declared.dataType !== input.dataType) {
    return `is ${input.dataType}, but the model expects ${declared.dataType}`;
  }
  if (declared && !shapeFits(input.dims, declared.dims)) {
    return `has dims ${formatShape(input.dims)}, but the model expects ${formatShape(declared.dims)}`;
  }
  const hasData = input.zeroData !== undefined || input.randomData !== undefined || input.inputDataFile;
  return hasData ? undefined : "must specify zero_data, random_data or input_data_file";
}
