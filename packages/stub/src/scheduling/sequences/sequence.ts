import type { InferenceError, InferRequest, SequenceId, SequenceStep, Tensors } from "@x/protocol";
import { getOwn, quote, setOwn } from "@x/protocol/internal";
import type { Job, JobResponse } from "@x/runtime/internal";
import type { Alarm } from "../dispatch/alarm.js";
import { Task, TaskList, type TaskOwner } from "../dispatch/task.js";
import type { WaitProbe, WaitNode } from "../dispatch/wait-graph.js";
import type { Worker } from "../dispatch/workers.js";
import type { StateValues, StepTensors } from "./step-tensors.js";

/** An id as a map key: `7` and `7n` are one sequence, and `"7"` is another. */
export function sequenceKey(id: SequenceId): string {
  return typeof id === "string" ? `"${id}` : String(id);
}

/** An id as messages show it. */
export function describeId(id: SequenceId): string {
  return typeof id === "string" ? quote(id) : String(id);
}

/** Everything under one sequence id. Each START begins a new run, which may queue up behind the one before. */
export class ServedSequence implements WaitNode {
  readonly id: SequenceId;
  readonly steps = new TaskList<Step>();
  running: Step | undefined;
  /** The instance on which it has a slot. Absent in the backlog. */
  worker: Worker | undefined;
  /** Its row in a batch, under the direct strategy. */
  slot = 0;
  /** The run that new steps belong to. */
  latestRun = 0;
  /** Whether that run takes more steps. */
  isOpen = false;
  /** The run whose state is on the instance; 0 for none. */
  activeRun = 0;
  /** Whether that run is over, so that the slot goes back once no step is running. */
  isOver = false;
  state: StateValues = [];
  idleAlarm: Alarm | undefined;
  /** Whether the idle limit passed while it still had work. */
  outlastedIdleLimit = false;

  constructor(id: SequenceId) {
    this.id = id;
  }

  /** Whether its slot will come free. Once its steps have run, the idle limit sees to that. */
  canFinish(probe: WaitProbe): boolean {
    if (this.running?.runsIn && !probe(this.running.runsIn)) return false;
    return this.steps.size === 0 || !this.worker || probe(this.worker);
  }
}

/** What a step needs from its scheduler. */
export interface StepOwner extends TaskOwner<Step> {
  readonly tensors: StepTensors;
  readonly isIterative: boolean;
  onRescheduled(step: Step): void;
}

/** One request of a sequence. */
export class Step extends Task {
  readonly sequence: ServedSequence;
  readonly run: number;
  readonly reschedule: (() => void) | undefined;
  flags: SequenceStep;
  readonly #owner: StepOwner;
  readonly #original: InferRequest;
  readonly #requested: readonly string[];
  #nextState: StateValues | undefined;

  constructor(job: Job, owner: StepOwner, sequence: ServedSequence, flags: SequenceStep) {
    super(job, owner);
    this.sequence = sequence;
    this.run = sequence.latestRun + (flags.start ? 1 : 0);
    this.flags = flags;
    this.#owner = owner;
    this.#original = job.request;
    this.#requested = job.outputNames;
    this.outputNames = owner.tensors.outputNamesFor(job.outputNames);
    if (owner.isIterative) this.reschedule = () => this.#reschedule();
  }

  /** Adds the controls and the state, once the step before it has ended. */
  prepare(): void {
    const { tensors, isIterative } = this.#owner;
    const state = this.flags.start ? tensors.initialState : this.sequence.state;
    // An iterative request ends its sequence by finishing. An END flag would drop the state after one iteration.
    const sequence = isIterative ? { ...this.flags, end: false } : this.flags;
    this.request = { ...this.#original, sequence, inputs: tensors.inputsFor(this.#original.inputs, this.flags, state) };
  }

  override send(response: JobResponse): Promise<void> | undefined {
    if (this.outputNames === this.#requested) return super.send(response);
    const { tensors } = this.#owner;
    const previous = this.#nextState ?? (this.flags.start ? tensors.initialState : this.sequence.state);
    this.#nextState = tensors.stateFrom(response.outputs, previous);
    const outputs: Tensors = {};
    for (const name of this.#requested) {
      const output = getOwn(response.outputs, name);
      if (output) setOwn(outputs, name, output);
    }
    return super.send({ outputs, parameters: response.parameters, error: response.error });
  }

  override finish(error?: InferenceError): void {
    // Once it is back in the queue, the execution that rescheduled it has no more say.
    if (this.list) return;
    if (!error) this.#keepState();
    super.finish(error);
  }

  #reschedule(): void {
    if (this.finished || !this.runsIn) return;
    this.#keepState();
    this.runsIn.onTaskEnd(this, true);
    this.runsIn = undefined;
    this.times.computeOutputStart = this.times.computeEnd = 0;
    this.flags = { id: this.flags.id, start: false, end: false };
    this.#owner.onRescheduled(this);
  }

  #keepState(): void {
    if (this.#nextState && !this.finished) this.sequence.state = this.#nextState;
    this.#nextState = undefined;
  }
}
