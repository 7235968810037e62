import {
  Cancellation,
  type InferenceError,
  type ModelConfig,
  type ModelWarmup,
  Tensor,
  type Tensors,
} from "@x/protocol";
import { clockMs, mapValues, quote, setOwn, toInferenceError } from "@x/protocol/internal";
import { BatchLayout, jobsFor, type ModelInstance } from "@x/runtime/internal";
import type { SchedulerOptions } from "../contracts/scheduler.js";
import type { RunningJob } from "./dispatch/wait-graph.js";
import { datatypeOf, randomTensor, readTensorFile, zeros } from "./sample-tensors.js";
import { StepTensors } from "./sequences/step-tensors.js";

/** The model version that an instance belongs to. */
export type WarmUpOptions = Pick<SchedulerOptions, "config" | "version" | "modelDirectory">;

/** Runs the config's `model_warmup` samples on an instance that no scheduler has yet. Throws the first failure. */
export async function warmUp(instance: ModelInstance, options: WarmUpOptions): Promise<void> {
  for (const sample of options.config.modelWarmup) {
    try {
      await runSample(instance, sample, options);
    } catch (thrown) {
      const error = toInferenceError(thrown);
      throw error.with({ details: `failed to run warmup sample ${quote(sample.name)}: ${error.details}` });
    }
  }
}

async function runSample(instance: ModelInstance, sample: ModelWarmup, options: WarmUpOptions): Promise<void> {
  const { config, version, modelDirectory } = options;
  const layout = new BatchLayout(config, instance.takes);
  const steps = config.sequenceBatching && (await StepTensors.load(config, modelDirectory));
  const inputs = await sampleInputs(sample, options);
  const declaredOutputs = config.output.map((output) => output.name);
  let failure: InferenceError | undefined;

  const makeJob = (index: number): RunningJob => {
    const sequence = steps && { id: steps.inventId(index + 1), start: true, end: true };
    const own = { ...steps?.inputsFor({}, sequence, steps.initialState), ...mapValues(inputs, (one) => one.clone()) };
    const now = clockMs();
    return {
      request: { model: config.name, version, id: "", inputs: own, parameters: {}, sequence },
      outputNames: steps?.outputNamesFor(declaredOutputs) ?? declaredOutputs,
      batchSize: 1,
      call: { cancellation: new Cancellation() },
      times: { queueStart: now, computeStart: now, computeInputEnd: 0, computeOutputStart: 0, computeEnd: 0 },
      runsIn: undefined,
      send: () => undefined,
      finish: (error) => void (failure ??= error),
      // One iteration is warm enough.
      reschedule: config.sequenceBatching?.iterativeSequence ? () => undefined : undefined,
    };
  };

  for (let round = 0; round < Math.max(sample.count, 1); round++) {
    const jobs = Array.from({ length: Math.max(sample.batchSize, 1) }, (_, index) => makeJob(index));
    for (const batch of layout.batches ? [jobs] : jobs.map((job) => [job])) {
      await instance.execute(jobsFor(batch, layout));
      for (const { request } of batch) if (request.sequence) instance.dropSequence(request.sequence.id);
      if (failure) throw failure;
    }
  }
}

/** One row of each input, in the shape that the model sees. */
async function sampleInputs(sample: ModelWarmup, { config, modelDirectory }: WarmUpOptions): Promise<Tensors> {
  const inputs: Tensors = {};
  for (const [name, { dataType, dims, randomData, inputDataFile }] of Object.entries(sample.inputs)) {
    const datatype = datatypeOf(dataType);
    const { data } = inputDataFile
      ? await readTensorFile({ modelDirectory, folder: "warmup", file: inputDataFile }, datatype, dims)
      : (randomData ? randomTensor : zeros)(datatype, dims);
    const shape = [...(config.maxBatchSize > 0 ? [1] : []), ...reshaped(config, name, dims)];
    setOwn(inputs, name, new Tensor(datatype, shape, data));
  }
  return inputs;
}

function reshaped(config: ModelConfig, name: string, dims: readonly number[]): readonly number[] {
  const declared = config.input.find((input) => input.name === name);
  if (!declared?.reshape) return dims;
  const open = dims.filter((_, axis) => declared.dims[axis] === -1);
  return declared.reshape.shape.map((size) => (size === -1 ? open.shift()! : size));
}
