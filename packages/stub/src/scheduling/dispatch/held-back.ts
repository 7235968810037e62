import type { Task } from "./task.js";

/** Tasks that stand aside because their callers are behind in reading, so that other callers' tasks can pass them. */
export class HeldBack<T extends Task> {
  /** By what they wait for. */
  readonly #groups = new Map<Promise<void>, T[]>();
  readonly #events: { onHold(task: T): void; onRelease(tasks: readonly T[]): void };

  /** `onRelease` gets tasks in the order in which they were held back, also those that have finished meanwhile. */
  constructor(events: { onHold(task: T): void; onRelease(tasks: readonly T[]): void }) {
    this.#events = events;
  }

  /** Holds back the tasks of a batch that must not start yet, and tells whether there were any. */
  takeFrom(batch: readonly T[]): boolean {
    let hasTaken = false;
    for (const task of batch) {
      const wait = task.pace?.holdBack();
      if (!wait) continue;
      hasTaken = true;
      this.#events.onHold(task);
      this.#groupOf(wait).push(task);
    }
    return hasTaken;
  }

  #groupOf(wait: Promise<void>): T[] {
    const known = this.#groups.get(wait);
    if (known) return known;
    const group: T[] = [];
    this.#groups.set(wait, group);
    void wait.then(() => {
      this.#groups.delete(wait);
      this.#events.onRelease(group);
    });
    return group;
  }
}
