import type { ModelConfig } from "@x/protocol";
import { mapValues } from "@x/protocol/internal";
import { BatchRules } from "../batching/batch-rules.js";
import { isDue, Wakeup } from "../dispatch/alarm.js";
import { HeldBack } from "../dispatch/held-back.js";
import { ResponseOrder } from "../dispatch/response-order.js";
import type { RunningJob } from "../dispatch/wait-graph.js";
import type { Worker } from "../dispatch/workers.js";
import { zeros } from "../sample-tensors.js";
import type { ServedSequence, Step } from "./sequence.js";
import type { StepTensors } from "./step-tensors.js";

/** Starts a batch. `rows` has the fillers too. */
export type StartBatch = (steps: readonly Step[], rows: readonly RunningJob[]) => void;

/** One instance's sequence slots, and the strategy that makes batches of their next steps. */
export class SequenceLane {
  readonly worker: Worker;
  readonly sequences = new Set<ServedSequence>();
  readonly #config: ModelConfig;
  readonly #tensors: StepTensors;
  readonly #start: StartBatch;
  readonly #capacity: number;
  readonly #freeSlots: number[] = [];
  /** Each waiting sequence's next step, longest waiting first. */
  readonly #ready = new Set<Step>();
  readonly #oldest: BatchRules | undefined;
  readonly #order: ResponseOrder | undefined;
  readonly #wakeup = new Wakeup(() => this.dispatch());
  readonly #heldBack = new HeldBack<Step>({
    onHold: (step) => this.withdraw(step),
    onRelease: (steps) => {
      for (const step of steps) if (step.list && step.sequence.worker === this.worker) this.offer(step);
    },
  });

  constructor(worker: Worker, tensors: StepTensors, start: StartBatch) {
    const { config } = worker.layout;
    const { oldest, iterativeSequence } = config.sequenceBatching!;
    this.worker = worker;
    this.#config = config;
    this.#tensors = tensors;
    this.#start = start;
    this.#capacity = oldest?.maxCandidateSequences || Math.max(config.maxBatchSize, 1);
    if (oldest) this.#oldest = new BatchRules(config.maxBatchSize, oldest);
    // A stream that waits for its turn holds its slot, which the request before it needs for its next iteration.
    if (oldest?.preserveOrdering && !iterativeSequence) {
      this.#order = new ResponseOrder(config.modelTransactionPolicy?.decoupled === true);
    }
  }

  get hasRoom(): boolean {
    return this.sequences.size < this.#capacity;
  }

  /** Gives a sequence the lowest free slot. */
  add(sequence: ServedSequence): void {
    sequence.worker = this.worker;
    sequence.slot = this.#freeSlots.pop() ?? this.sequences.size;
    this.sequences.add(sequence);
    this.worker.activity.begin();
  }

  remove(sequence: ServedSequence): void {
    if (sequence.steps.first) this.withdraw(sequence.steps.first);
    sequence.worker = undefined;
    this.sequences.delete(sequence);
    if (!this.#oldest) {
      this.#freeSlots.splice(this.#freeSlots.findLastIndex((slot) => slot > sequence.slot) + 1, 0, sequence.slot);
    }
    this.worker.activity.end();
  }

  /** Makes a sequence's next step a candidate for the next batch. */
  offer(step: Step): void {
    if (this.#ready.has(step)) return;
    step.prepare();
    this.#ready.add(step);
    this.wake();
  }

  withdraw(step: Step): void {
    if (!this.#ready.delete(step)) return;
    // Those behind it may now make a preferred batch.
    if (this.#ready.size > 0) this.wake();
    else this.#wakeup.clear();
  }

  /** Never dispatches at once: steps of one turn share a batch, and an iterative model cannot starve the event loop. */
  wake(): void {
    if (this.#ready.size > 0 && this.worker.isFree) this.#wakeup.soon();
  }

  dispatch(): void {
    const { layout } = this.worker;
    while (this.#ready.size > 0 && this.worker.isFree) {
      const batch = layout.batches
        ? (this.#oldest?.form(this.#ready, layout) ?? this.#formDirect())
        : [this.#ready.values().next().value!];
      if (typeof batch === "number") return this.#wakeup.at(batch, this.#oldest?.delayMs ?? this.#directDelayMs);
      if (this.#heldBack.takeFrom(batch)) continue;
      for (const step of batch) {
        this.withdraw(step);
        this.#order?.add(step);
      }
      const isBySlot = layout.batches && !this.#oldest && this.#tensors.hasReadyControl;
      this.#start(batch, isBySlot ? this.#withFillers(batch) : batch);
    }
  }

  get #directDelayMs(): number {
    return (this.#config.sequenceBatching!.direct?.maxQueueDelayMicroseconds ?? 0) / 1000;
  }

  /** Every step that fits the longest waiting one, in slot order, or else the time at which to look again. */
  #formDirect(): Step[] | number {
    const first = this.#ready.values().next().value!;
    const batch = [...this.#ready].filter((step) => step === first || this.worker.layout.fits(first, step));
    const minimum = this.#config.sequenceBatching!.direct?.minimumSlotUtilization ?? 0;
    // The config's value has been through a 32-bit float.
    if (Math.fround(batch.length / this.#capacity) < Math.fround(minimum)) {
      const dueMs = Math.min(...batch.map((step) => step.queuedAtMs)) + this.#directDelayMs;
      if (!isDue(dueMs)) return dueMs;
    }
    return batch.sort((a, b) => a.sequence.slot - b.sequence.slot);
  }

  /** The batch with each step at its slot's row. The rows between hold zeros, and their results are dropped. */
  #withFillers(batch: readonly Step[]): RunningJob[] {
    const rows: RunningJob[] = [];
    for (const step of batch) {
      while (rows.length < step.sequence.slot) rows.push(this.#filler(step));
      rows.push(step);
    }
    return rows;
  }

  #filler({ request, call, times, outputNames }: Step): RunningJob {
    const blank = mapValues(request.inputs, ({ datatype, shape }) => zeros(datatype, [...shape]));
    const { model, version, parameters } = request;
    return {
      request: { model, version, id: "", parameters, inputs: this.#tensors.inputsFor(blank, undefined, []) },
      outputNames,
      batchSize: 1,
      // It is wanted for as long as the step beside it.
      call: { cancellation: call.cancellation, deadlineMs: call.deadlineMs },
      times: { ...times },
      runsIn: undefined,
      send: () => undefined,
      finish: () => undefined,
    };
  }
}
