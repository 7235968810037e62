import { InferenceError, type InferRequest } from "@x/protocol";
import { clockMs, quote } from "@x/protocol/internal";
import type { Job, ModelInstance } from "@x/runtime/internal";
import type { Scheduler, SchedulerOptions } from "../../contracts/scheduler.js";
import { Alarm } from "../dispatch/alarm.js";
import { closedError, cutShortError } from "../dispatch/errors.js";
import { QueueBudget } from "../dispatch/queue-budget.js";
import { findDeadlock, type WaitProbe } from "../dispatch/wait-graph.js";
import { type Worker, WorkerPool } from "../dispatch/workers.js";
import { requestWeight } from "../weight.js";
import { SequenceLane } from "./lane.js";
import { describeId, ServedSequence, sequenceKey, Step, type StepOwner } from "./sequence.js";
import { SequenceRules } from "./sequence-rules.js";
import { SequenceSlots } from "./sequence-slots.js";
import type { StepTensors } from "./step-tensors.js";

const DEFAULT_IDLE_MS = 1000;

/** The sequence batcher: each sequence stays on one instance, and runs one step at a time, in order. */
export class SequenceScheduler implements Scheduler, StepOwner {
  readonly tensors: StepTensors;
  readonly isIterative: boolean;
  readonly #model: string;
  readonly #idleMs: number;
  readonly #pool: WorkerPool;
  readonly #slots: SequenceSlots;
  readonly #rules: SequenceRules;
  readonly #budget: QueueBudget;
  readonly #sequences = new Map<string, ServedSequence>();
  #closed = false;

  constructor(options: SchedulerOptions, tensors: StepTensors) {
    const { name, sequenceBatching } = options.config;
    this.tensors = tensors;
    this.isIterative = sequenceBatching!.iterativeSequence;
    this.#model = name;
    this.#idleMs = sequenceBatching!.maxSequenceIdleMicroseconds / 1000 || DEFAULT_IDLE_MS;
    this.#rules = new SequenceRules(name, this.#idleMs, tensors, this.isIterative);
    this.#budget = new QueueBudget(name, options.limits);
    this.#pool = new WorkerPool(options, {
      onFree: (worker) => {
        this.#slots.fill();
        this.#slots.laneOf(worker).wake();
      },
      onDeath: (worker) => this.#loseState(worker),
      onLoss: () => this.#failHopeless(),
    });
    this.#slots = new SequenceSlots(this.#pool, (worker) => {
      return new SequenceLane(worker, tensors, (steps, rows) => {
        for (const step of steps) this.#begin(step);
        this.#pool.run(worker, steps, rows);
      });
    });
  }

  enqueue(job: Job): void {
    if (this.#closed) throw closedError(this.#model);
    const flags = this.#rules.stepOf(job, this.#sequences);
    const key = sequenceKey(flags.id);
    const sequence = this.#sequences.get(key) ?? new ServedSequence(flags.id);
    const step = new Step(job, this, sequence, flags);
    step.queuedBytes = requestWeight(job.request);
    this.#push(step, false);
    const refusal = job.call.cancellation.reason ?? this.#overload(step);
    const error = refusal ?? (step.caller?.isInModel ? findDeadlock(step, this.#model) : undefined);
    if (error) {
      this.#remove(step);
      step.detach();
      if (refusal) this.loseStep(job.request, refusal);
      throw error;
    }
    if (!this.#sequences.has(key)) this.#open(key, sequence);
    this.#budget.add(step.queuedBytes);
    sequence.latestRun = step.run;
    sequence.isOpen = !flags.end;
    this.#restartIdleClock(sequence);
    step.stopListening = job.call.cancellation.onCancel(() => {
      this.#abort(sequence, step.run, "It ended when one of its steps was cancelled or timed out");
    });
    this.#slots.advance(sequence);
    if (!sequence.worker && job.request.queueTimeoutMs) this.#setBacklogTimeout(step, job.request.queueTimeoutMs);
  }

  loseStep({ sequence: step }: InferRequest, error: InferenceError): void {
    if (!step?.id) return;
    const why = `It ended when one of its steps was refused: ${error.details}`;
    const sequence = this.#sequences.get(sequenceKey(step.id));
    if (sequence?.isOpen) {
      this.#shut(sequence, why);
      this.#settle(sequence);
    } else if (step.start) {
      this.#rules.remember(step.id, why);
    }
  }

  setInstances(instances: readonly ModelInstance[]): Promise<void> {
    return this.#pool.replace(instances);
  }

  hasSequence({ sequence }: InferRequest): boolean {
    return sequence !== undefined && this.#sequences.get(sequenceKey(sequence.id))?.isOpen === true;
  }

  idle(): Promise<void> {
    return this.#pool.activity.idle();
  }

  close(): void {
    this.#closed = true;
    for (const sequence of Array.from(this.#sequences.values())) this.#abortAll(sequence, cutShortError(this.#model));
    this.#pool.close();
  }

  canStart(step: Step, probe: WaitProbe): boolean {
    return this.#slots.canStart(step, probe);
  }

  onFinished(step: Step, error: InferenceError | undefined): void {
    const { sequence } = step;
    if (sequence.running !== step) return;
    sequence.running = undefined;
    if (this.isIterative)
      return this.#abort(sequence, step.run, "It is an iterative sequence, so it ended with its first request");
    if (step.flags.end) {
      sequence.isOver = true;
      // The instance has dropped the state by itself.
      if (!error) sequence.activeRun = 0;
    }
    this.#settle(sequence);
  }

  onRescheduled(step: Step): void {
    const { sequence } = step;
    if (sequence.isOver) return step.finish(this.#interruption(step, "It was stopped between two iterations"));
    sequence.running = undefined;
    this.#push(step, true);
    this.#budget.add(step.queuedBytes);
    this.#slots.advance(sequence);
  }

  #overload({ sequence: { worker, running, steps }, queuedBytes }: Step): InferenceError | undefined {
    if (!worker) return this.#pool.outage() ?? this.#budget.refusal(queuedBytes);
    // A backlog that fills the queue must not stop the sequences that it is waiting for.
    return !running && steps.size === 1 ? undefined : this.#budget.refusal(queuedBytes);
  }

  #open(key: string, sequence: ServedSequence): void {
    this.#sequences.set(key, sequence);
    this.#pool.activity.begin();
    sequence.idleAlarm = new Alarm(() => {
      sequence.outlastedIdleLimit = sequence.running !== undefined || sequence.steps.size > 0;
      if (sequence.outlastedIdleLimit) return;
      sequence.isOpen = false;
      this.#settle(sequence);
    });
  }

  #restartIdleClock(sequence: ServedSequence): void {
    sequence.outlastedIdleLimit = false;
    sequence.idleAlarm!.set(clockMs() + this.#idleMs);
  }

  #setBacklogTimeout(step: Step, timeoutMs: number): void {
    step.timeout = new Alarm(() => {
      const details =
        `timeout of the corresponding sequence has been expired: sequence ${describeId(step.sequence.id)} waited ` +
        `${timeoutMs} ms for a slot of model ${quote(this.#model)}`;
      const why = "It timed out while it waited for a slot";
      this.#abort(step.sequence, step.run, why, new InferenceError("UNAVAILABLE", details));
    });
    step.timeout.set(step.queuedAtMs + timeoutMs);
  }

  #push(step: Step, atFront: boolean): void {
    step.queuedAtMs = clockMs();
    if (atFront) step.sequence.steps.unshift(step);
    else step.sequence.steps.push(step);
  }

  #remove(step: Step): void {
    const { worker, steps } = step.sequence;
    if (worker) this.#slots.laneOf(worker).withdraw(step);
    steps.remove(step);
  }

  #begin(step: Step): void {
    const { sequence } = step;
    this.#remove(step);
    this.#budget.remove(step.queuedBytes);
    sequence.running = step;
    sequence.activeRun = step.run;
    if (step.flags.start) sequence.state = this.tensors.initialState;
  }

  /** Takes no more steps. `why` is for those that still come. */
  #shut(sequence: ServedSequence, why: string): void {
    sequence.isOpen = false;
    this.#rules.remember(sequence.id, why);
  }

  /** Ends one run early, and fails its queued steps. */
  #abort(sequence: ServedSequence, run: number, why: string, error?: InferenceError): void {
    const steps = [...sequence.steps].filter((step) => step.run === run);
    for (const step of steps) {
      this.#remove(step);
      this.#budget.remove(step.queuedBytes);
    }
    if (run === sequence.latestRun && sequence.isOpen) this.#shut(sequence, why);
    if (run === sequence.activeRun) sequence.isOver = true;
    this.#settle(sequence);
    for (const step of steps) step.finish(error ?? this.#interruption(step, why));
  }

  #abortAll(sequence: ServedSequence, error: InferenceError): void {
    const runs = new Set([sequence.activeRun, sequence.latestRun, ...Array.from(sequence.steps, (step) => step.run)]);
    for (const run of runs) this.#abort(sequence, run, `It failed: ${error.details}`, error);
  }

  /** Decides what becomes of a sequence that has no step running. */
  #settle(sequence: ServedSequence): void {
    const key = sequenceKey(sequence.id);
    if (sequence.running || this.#sequences.get(key) !== sequence) return;
    const isDone = !sequence.isOpen && sequence.steps.size === 0;
    if (isDone || sequence.isOver) this.#release(sequence);
    if (isDone) {
      sequence.idleAlarm!.clear();
      this.#sequences.delete(key);
      this.#pool.activity.end();
    } else {
      if (sequence.outlastedIdleLimit && sequence.steps.size === 0) this.#restartIdleClock(sequence);
      this.#slots.advance(sequence);
    }
    this.#slots.fill();
  }

  #release(sequence: ServedSequence): void {
    const instance = sequence.worker?.instance;
    if (sequence.activeRun > 0 && instance?.available) instance.dropSequence(sequence.id);
    sequence.activeRun = 0;
    sequence.isOver = false;
    sequence.state = [];
    this.#slots.release(sequence);
  }

  /** Ends the runs whose state died with an instance. Those that had not begun go to another. */
  #loseState(worker: Worker): void {
    const why = `Its state was lost when instance ${quote(worker.instance.name)} died`;
    for (const sequence of Array.from(this.#slots.laneOf(worker).sequences)) {
      const details = `sequence ${describeId(sequence.id)} of model ${quote(this.#model)} must start again. ${why}`;
      this.#abort(sequence, sequence.activeRun, why, new InferenceError("INTERNAL", details));
    }
  }

  #failHopeless(): void {
    const outage = this.#pool.outage();
    for (const sequence of Array.from(this.#sequences.values())) {
      const step = sequence.steps.first;
      if (!step || sequence.worker) continue;
      const error = outage ?? (step.caller?.isInModel ? findDeadlock(step, this.#model) : undefined);
      if (error) this.#abortAll(sequence, error);
    }
  }

  #interruption({ call, sequence }: Step, why: string): InferenceError {
    if (this.#closed) return cutShortError(this.#model);
    const subject = `sequence ${describeId(sequence.id)} of model ${quote(this.#model)}`;
    return call.cancellation.reason ?? new InferenceError("CANCELLED", `request cancelled with ${subject}. ${why}`);
  }
}
