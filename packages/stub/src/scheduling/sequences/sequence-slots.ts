import { canAnyFinish, findCycle, type WaitProbe } from "../dispatch/wait-graph.js";
import type { Worker, WorkerPool } from "../dispatch/workers.js";
import type { SequenceLane } from "./lane.js";
import type { ServedSequence, Step } from "./sequence.js";

/** Gives sequences their slots, first come first served, and keeps the rest in the backlog. */
export class SequenceSlots {
  readonly #pool: WorkerPool;
  readonly #makeLane: (worker: Worker) => SequenceLane;
  readonly #lanes = new WeakMap<Worker, SequenceLane>();
  readonly #backlog = new Set<ServedSequence>();

  constructor(pool: WorkerPool, makeLane: (worker: Worker) => SequenceLane) {
    this.#pool = pool;
    this.#makeLane = makeLane;
  }

  laneOf(worker: Worker): SequenceLane {
    let lane = this.#lanes.get(worker);
    if (!lane) this.#lanes.set(worker, (lane = this.#makeLane(worker)));
    return lane;
  }

  /** Moves a sequence on: its next step is offered to its instance, or it waits for a slot. */
  advance(sequence: ServedSequence): void {
    const { worker, running, steps } = sequence;
    if (running || !steps.first) return;
    if (worker) return this.laneOf(worker).offer(steps.first);
    this.#backlog.add(sequence);
    this.fill();
  }

  /** Takes a sequence's slot, or its place in the backlog. Call `fill` to pass the slot on. */
  release(sequence: ServedSequence): void {
    if (sequence.worker) this.laneOf(sequence.worker).remove(sequence);
    else this.#backlog.delete(sequence);
  }

  /** Gives the free slots to the backlog. */
  fill(): void {
    for (const sequence of this.#backlog) {
      const lanes = this.#pool.workers
        .map((worker) => this.laneOf(worker))
        .filter((lane) => lane.hasRoom && lane.worker.instance.available)
        .sort((a, b) => a.sequences.size - b.sequences.size);
      if (lanes.length === 0) return;
      const step = sequence.steps.first;
      if (!step) continue;
      // A model's own call must not be tied to an instance that is waiting for it.
      const lane = lanes.find(({ worker }) => !step.caller?.isInModel || !findCycle(step, worker));
      if (!lane) continue;
      this.#backlog.delete(sequence);
      lane.add(sequence);
      for (const queued of sequence.steps) queued.timeout?.clear();
      lane.offer(step);
    }
  }

  /** Whether a queued step will ever get its turn. */
  canStart({ sequence }: Step, probe: WaitProbe): boolean {
    if (sequence.worker) return probe(sequence);
    return this.#pool.workers.some((worker) => {
      const lane = this.laneOf(worker);
      return (lane.hasRoom || canAnyFinish(lane.sequences, probe)) && probe(worker);
    });
  }
}
