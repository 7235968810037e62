import { InferenceError, type InferRequest, type Tensor, type Tensors } from "@x/protocol";
import {
  formatShape,
  getOwn,
  joinRows,
  largeBuffers,
  mapValues,
  quote,
  releaseMemory,
  setOwn,
  sliceRows,
  toInferenceError,
} from "@x/protocol/internal";
import type { Job, JobTimes, JobResponse, ServerCall } from "../contracts/job.js";
import type { BatchLayout } from "./layout.js";
import { joinCalls } from "./joined-call.js";
import { describeBatch, joinFlat, scatter } from "./ragged.js";

/** A batch in the form that its instance takes. */
export function jobsFor(members: readonly Job[], layout: BatchLayout): readonly Job[] {
  return layout.alwaysJoins || (layout.joins && members.length > 1) ? [new JoinedJob(members, layout)] : members;
}

/** Several jobs as one. Its inputs are theirs end to end, and each gets its own rows of the outputs. */
class JoinedJob implements Job {
  readonly request: InferRequest;
  readonly outputNames: readonly string[];
  readonly batchSize: number;
  readonly call: ServerCall;
  readonly times: JobTimes;
  readonly reschedule: (() => void) | undefined;
  readonly members: readonly Job[];
  readonly #layout: BatchLayout;
  readonly #stopListening: (() => void) | undefined;

  constructor(members: readonly Job[], layout: BatchLayout) {
    const first = members[0]!;
    const inputs = joinInputs(members, layout);
    this.members = members;
    this.#layout = layout;
    this.batchSize = members.reduce((total, member) => total + member.batchSize, 0);
    this.outputNames = [...new Set(members.flatMap((member) => member.outputNames))];
    if (members.length === 1) {
      this.request = { ...first.request, inputs };
      this.call = first.call;
      this.times = first.times;
      this.reschedule = first.reschedule;
      return;
    }
    const { model, version, parameters } = first.request;
    const { call, stopListening } = joinCalls(members.map((member) => member.call));
    this.request = { model, version, id: "", inputs, parameters };
    this.call = call;
    this.times = { ...first.times };
    this.#stopListening = stopListening;
  }

  send({ outputs, parameters, error }: JobResponse): Promise<void> | undefined {
    // All are split before any is sent, so that one wrong output fails the whole batch.
    const parts = new Map<string, Tensor[]>();
    for (const name of this.outputNames) {
      const output = getOwn(outputs, name);
      if (output) parts.set(name, this.#split(name, output));
    }
    const isShared = this.members.length > 1;
    const waits: Promise<void>[] = [];
    this.members.forEach((member, index) => {
      const own: Tensors = {};
      for (const name of member.outputNames) {
        const part = parts.get(name)?.[index];
        // A view's buffer would show the other callers' rows.
        if (part) setOwn(own, name, isShared && !member.copiesOutputs ? part.clone() : part);
      }
      this.#shareTimes(member);
      try {
        const room = member.send({ outputs: own, parameters: { ...parameters }, error });
        if (room) waits.push(room);
      } catch (thrown) {
        if (!isShared) throw thrown;
        member.finish(toInferenceError(thrown));
      }
    });
    return waits.length === 0 ? undefined : Promise.all(waits).then(() => undefined);
  }

  releaseInputs(): void {
    for (const member of this.members) member.releaseInputs?.();
    if (this.members.length > 1) largeBuffers(this.request.inputs).forEach(releaseMemory);
  }

  finish(error?: InferenceError): void {
    this.#stopListening?.();
    for (const member of this.members) {
      this.#shareTimes(member);
      member.finish(error);
    }
  }

  #shareTimes({ times }: Job): void {
    times.computeInputEnd = this.times.computeInputEnd;
    times.computeOutputStart = this.times.computeOutputStart;
  }

  #split(name: string, output: Tensor): Tensor[] {
    const { config } = this.#layout;
    const source = config.batchOutput.find(({ targetName }) => targetName.includes(name))?.sourceInput[0];
    if (source !== undefined) return scatter(config, name, output, source, this.members);
    if (this.members.length === 1) return [output];
    if (output.shape[0] !== this.batchSize) {
      throw new InferenceError(
        "INTERNAL",
        `output ${quote(name)} of model ${quote(config.name)} has shape ${formatShape(output.shape)}, but the batch ` +
          `has ${this.batchSize} rows: the first dimension must be the batch size`,
      );
    }
    let start = 0;
    return this.members.map((member) => sliceRows(output, start, (start += member.batchSize)));
  }
}

function joinInputs(members: readonly Job[], { config, ragged }: BatchLayout): Tensors {
  const inputs = mapValues(members[0]!.request.inputs, (input, name) => {
    const parts = members.map((member) => member.request.inputs[name]!);
    const subject = `input ${quote(name)}`;
    if (ragged.has(name)) return joinFlat(parts, subject);
    return parts.length === 1 ? input : joinRows(parts, subject);
  });
  for (const batchInput of config.batchInput) {
    for (const name of batchInput.targetName) setOwn(inputs, name, describeBatch(batchInput, members));
  }
  return inputs;
}
