import {
  Cancellation,
  InferenceError,
  type InferRequest,
  type InferResponse,
  type ModelConfig,
  type Parameters,
  type SequenceStep,
  type Tensor,
  type Tensors,
} from "@x/protocol";
import { deferred, getOwn, quote, setOwn, toInferenceError } from "@x/protocol/internal";
import type { Job } from "@x/runtime/internal";
import type { PinnedModel } from "../../contracts/scheduler.js";
import { Caller, callerOf, type RunningJob } from "../dispatch/wait-graph.js";
import { requestWeight } from "../weight.js";
import { ensembleOutputSource, stepsOf, stepVersion } from "./graph.js";
import { Outbox } from "./outbox.js";
import type { Plan, PlannedStep, Stage } from "./plan.js";
import type { StepGate } from "./step-gate.js";
import { fitBatchDimension, sequenceParameters, takeSequence, type Value, type Values } from "./values.js";

/** How many responses of a decoupled step may be on their way through the later steps. */
const STREAM_WINDOW = 16;

/** What one request to an ensemble runs with. */
export interface RunSetup {
  readonly config: ModelConfig;
  readonly plan: Plan;
  /** By step index. */
  readonly models: ReadonlyMap<number, PinnedModel>;
  readonly gates: readonly StepGate[];
}

/** A step's error as the ensemble's caller gets it. */
export function inEnsemble(config: ModelConfig, thrown: unknown): InferenceError {
  const error = toInferenceError(thrown);
  return error.with({ details: `in ensemble ${quote(config.name)}, ${error.details}` });
}

/** One request on its way through an ensemble. */
export class EnsembleRun {
  readonly #job: Job;
  readonly #setup: RunSetup;
  readonly #caller: Caller;
  /** Stops every step, when the caller leaves or one of them fails. */
  readonly #cancellation = new Cancellation();
  readonly #outbox: Outbox;
  /** The tensors that a step which answers exactly once has left out. */
  #omitted: Set<string> | undefined;

  constructor(job: Job, setup: RunSetup) {
    this.#job = job;
    this.#setup = setup;
    this.#outbox = new Outbox(job, (thrown) => this.#fail(thrown));
    this.#caller = new Caller(setup.config.name, callerOf(job), false);
  }

  /** When no step is left, sends the last response and at once calls `finish`, with the first failure if there was one. */
  async run(finish: (error: InferenceError | undefined) => void): Promise<void> {
    const { plan } = this.#setup;
    const stopListening = this.#job.call.cancellation.onCancel((reason) => this.#cancellation.cancel(reason));
    const values: Values = new Map();
    for (const [name, tensor] of Object.entries(this.#job.request.inputs)) {
      values.set(name, { tensor, parameters: {}, sequence: undefined });
    }
    this.#caller.parent?.add(this.#caller);
    await this.#runStage(plan.root, values, undefined);
    this.#caller.parent?.remove(this.#caller);
    stopListening();
    this.#outbox.flush();
    finish(this.#cancellation.reason);
  }

  /** Never rejects. Its answers wait for `turn`, which keeps a stream in order. */
  async #runStage(stage: Stage, values: Values, turn: Promise<unknown> | undefined): Promise<void> {
    // Steps come in running order, and each puts promises of its outputs in `values` before it first waits.
    const work = stage.steps.map((step) => this.#runStep(step, values, turn));
    if (stage.outputs.length > 0) work.push(this.#answer(stage.outputs, values, turn));
    await Promise.all(work.map((one) => one.catch((thrown: unknown) => this.#fail(thrown))));
    await turn;
  }

  async #runStep(step: PlannedStep, values: Values, turn: Promise<unknown> | undefined): Promise<void> {
    const result = deferred<Values | undefined>();
    for (const [, tensor] of step.stage ? [] : step.outputs) {
      values.set(
        tensor,
        result.promise.then((produced) => produced?.get(tensor)),
      );
    }
    const window: Promise<void>[] = [];
    try {
      const given = await Promise.all(step.inputs.map(async ([, tensor]) => values.get(tensor)));
      const overridden = given.find((value) => value?.sequence)?.sequence;
      const request = this.#cancellation.reason ? undefined : this.#requestFor(step, given, overridden);
      if (!request) return;
      await this.#call(step, request, async ({ outputs, parameters: all }) => {
        const { parameters, sequence = overridden } = takeSequence(all, request.sequence);
        const produced: Values = new Map(step.stage ? values : undefined);
        for (const [own, name] of step.outputs) {
          const tensor = getOwn(outputs, own);
          produced.set(name, tensor && { tensor, parameters, sequence });
          if (!tensor && !step.stage) (this.#omitted ??= new Set()).add(name);
        }
        if (!step.stage) return result.resolve(produced);
        window.push(this.#runStage(step.stage, produced, window.at(-1) ?? turn));
        // A sequence's steps must not overtake each other, nor an inner stream take the slot that an earlier one needs.
        const isSerial = (sequence ?? request.sequence) !== undefined || step.stage.steps.some(({ stage }) => stage);
        while (window.length >= (isSerial ? 1 : STREAM_WINDOW)) await window.shift();
      });
    } catch (thrown) {
      // What a stream sent before it failed still reaches the caller.
      if (step.stage) await window.at(-1);
      this.#fail(thrown);
    } finally {
      result.resolve(undefined);
      await window.at(-1);
    }
  }

  /** Nothing when a response of a stream lacks a tensor that this step needs, since each may carry only some. */
  #requestFor(
    step: PlannedStep,
    given: readonly (Value | undefined)[],
    overridden: SequenceStep | undefined,
  ): InferRequest | undefined {
    const { config } = this.#setup.models.get(step.index)!;
    const inputs: Tensors = {};
    for (const [position, [own, name]] of step.inputs.entries()) {
      const declared = config.input.find((input) => input.name === own);
      const value = given[position];
      if (value) setOwn(inputs, own, fitBatchDimension(this.#take(name, value), config, declared?.dims));
      else if (declared?.optional) continue;
      else if (this.#omitted?.has(name)) throw this.#missingInput(name, own, config.name);
      else if (!this.#setup.config.input.some((input) => input.name === name)) return undefined;
    }
    const target = stepsOf(this.#setup.config)[step.index]!;
    const { id, parameters, priority, queueTimeoutMs, sequence } = this.#job.request;
    return {
      model: target.modelName,
      version: stepVersion(target),
      id,
      inputs,
      outputs: Object.fromEntries(step.outputs.map(([own]) => [own, {}])),
      parameters: { ...parameters },
      priority,
      queueTimeoutMs,
      sequence: overridden ?? sequence,
    };
  }

  #missingInput(tensor: string, input: string, reader: string): InferenceError {
    const { stepIndex, outputName } = ensembleOutputSource(this.#setup.config, tensor)!;
    const writer = stepsOf(this.#setup.config)[stepIndex]!.modelName;
    const output = `output ${quote(outputName)} of model ${quote(writer)} is missing from its response`;
    return new InferenceError("INTERNAL", `${output}, and model ${quote(reader)} needs it as input ${quote(input)}`);
  }

  async #call(
    step: PlannedStep,
    request: InferRequest,
    read: (response: InferResponse) => Promise<void>,
  ): Promise<void> {
    const job = this.#job;
    const cancellation = this.#cancellation;
    const gate = this.#setup.gates[step.index];
    const runsIn = new Caller(undefined, this.#caller, false);
    const parent: RunningJob = {
      request: job.request,
      outputNames: job.outputNames,
      batchSize: job.batchSize,
      call: job.call,
      times: job.times,
      runsIn,
      send: (response) => job.send(response),
      finish: (error) => job.finish(error),
    };
    this.#caller.add(runsIn);
    try {
      if (gate) await gate.enter(runsIn, requestWeight(request), cancellation);
      const { deadlineMs, headers, span } = job.call;
      // Whether a missing output matters is known only where it would be read.
      const optionalOutputs = step.outputs.map(([own]) => own);
      const call = { cancellation, deadlineMs, headers, span, parent, optionalOutputs };
      for await (const response of this.#setup.models.get(step.index)!.admit(request, call).responses) {
        cancellation.throwIfCancelled();
        await read(response);
      }
    } finally {
      gate?.leave(runsIn);
      this.#caller.remove(runsIn);
    }
  }

  async #answer(names: readonly string[], values: Values, turn: Promise<unknown> | undefined): Promise<void> {
    const { config } = this.#setup;
    const outputs: Tensors = {};
    let parameters: Parameters = {};
    let sequence: SequenceStep | undefined;
    let count = 0;
    for (const name of names) {
      const value = await values.get(name);
      if (!value) continue;
      const declared = config.output.find((output) => output.name === name);
      const dims = declared?.reshape?.shape ?? declared?.dims;
      setOwn(outputs, name, fitBatchDimension(this.#take(name, value), config, dims));
      parameters = { ...parameters, ...value.parameters };
      sequence ??= value.sequence;
      count++;
    }
    await turn;
    const isStream = config.modelTransactionPolicy?.decoupled;
    if (this.#cancellation.reason || (isStream && count === 0)) return;
    const response = {
      outputs,
      parameters: Object.assign(parameters, sequenceParameters(sequence ?? this.#job.request.sequence)),
    };
    const room = isStream ? this.#outbox.put(response) : this.#job.send(response);
    if (!room) return;
    const stopped = deferred<unknown>();
    const stopListening = this.#cancellation.onCancel(stopped.resolve);
    await Promise.race([room, stopped.promise]);
    stopListening();
  }

  #take(name: string, { tensor }: Value): Tensor {
    return this.#setup.plan.shared.has(name) ? tensor.clone() : tensor;
  }

  #fail(thrown: unknown): void {
    if (!this.#cancellation.reason) this.#cancellation.cancel(inEnsemble(this.#setup.config, thrown));
  }
}
