import type { InferRequest, ModelDynamicBatching, ModelQueuePolicy } from "@x/protocol";
import { type Task, TaskList } from "../dispatch/task.js";

/** The waiting tasks of one priority. */
class Level {
  readonly priority: number;
  readonly fresh = new TaskList();
  /** Those whose timeout has passed under the DELAY action. */
  readonly delayed = new TaskList();
  /** Those that wait for their callers to read. They leave their places in the queue to others. */
  readonly heldBack = new TaskList();

  constructor(priority: number) {
    this.priority = priority;
  }

  get size(): number {
    return this.fresh.size + this.delayed.size + this.heldBack.size;
  }
}

/** Tasks in the order in which they run: by priority, then unexpired before delayed, then by arrival. */
export class PriorityQueue {
  /** The sum of the batch sizes of the tasks that can run. */
  rows = 0;
  heldBackCount = 0;
  readonly #settings: ModelDynamicBatching | undefined;
  /** Sorted. A config may allow billions of levels, so only those in use exist. */
  readonly #levels: Level[] = [];

  constructor(settings: ModelDynamicBatching | undefined) {
    this.#settings = settings;
  }

  get first(): Task | undefined {
    for (const { fresh, delayed } of this.#levels) {
      const first = fresh.first ?? delayed.first;
      if (first) return first;
    }
    return undefined;
  }

  policyOf(request: InferRequest): ModelQueuePolicy | undefined {
    return this.#settings?.priorityQueuePolicy[this.#priorityOf(request)] ?? this.#settings?.defaultQueuePolicy;
  }

  /** How many tasks that can run wait at a request's priority. */
  sizeAt(request: InferRequest): number {
    const priority = this.#priorityOf(request);
    const level = this.#levels[this.#indexOf(priority)];
    return level?.priority === priority ? level.size - level.heldBack.size : 0;
  }

  add(task: Task, atFront: boolean): void {
    const priority = this.#priorityOf(task.request);
    const index = this.#indexOf(priority);
    if (this.#levels[index]?.priority !== priority) this.#levels.splice(index, 0, new Level(priority));
    const { fresh } = this.#levels[index]!;
    if (atFront) fresh.unshift(task);
    else fresh.push(task);
    this.rows += task.batchSize;
  }

  /** Moves a task behind the unexpired ones of its priority. */
  delay(task: Task): void {
    const { delayed, heldBack } = this.#levelOf(task);
    task.isDelayed = true;
    if (task.list === heldBack) return;
    task.list!.remove(task);
    delayed.push(task);
  }

  holdBack(task: Task): void {
    task.list!.remove(task);
    this.#levelOf(task).heldBack.push(task);
    this.heldBackCount++;
    this.rows -= task.batchSize;
  }

  /** Puts a task that was held back ahead of the others of its kind. */
  release(task: Task): void {
    const { fresh, delayed, heldBack } = this.#levelOf(task);
    heldBack.remove(task);
    this.heldBackCount--;
    (task.isDelayed ? delayed : fresh).unshift(task);
    this.rows += task.batchSize;
  }

  remove(task: Task): void {
    const index = this.#indexOf(this.#priorityOf(task.request));
    const level = this.#levels[index]!;
    if (task.list === level.heldBack) this.heldBackCount--;
    else this.rows -= task.batchSize;
    task.list!.remove(task);
    if (level.size === 0) this.#levels.splice(index, 1);
  }

  /** Every task, with those that are held back. */
  all(): Task[] {
    return [...this, ...this.#levels.flatMap(({ heldBack }) => [...heldBack])];
  }

  /** The tasks that can run. */
  *[Symbol.iterator](): Generator<Task> {
    for (const { fresh, delayed } of this.#levels) {
      for (let task = fresh.first; task; task = task.next) yield task;
      for (let task = delayed.first; task; task = task.next) yield task;
    }
  }

  #levelOf(task: Task): Level {
    return this.#levels[this.#indexOf(this.#priorityOf(task.request))]!;
  }

  #priorityOf({ priority = 0 }: InferRequest): number {
    if (!this.#settings?.priorityLevels) return 0;
    const { priorityLevels, defaultPriorityLevel } = this.#settings;
    return priority >= 1 && priority <= priorityLevels ? Number(priority) : defaultPriorityLevel;
  }

  /** Where the level is, or belongs. */
  #indexOf(priority: number): number {
    let low = 0;
    for (let high = this.#levels.length; low < high;) {
      const middle = (low + high) >>> 1;
      if (this.#levels[middle]!.priority < priority) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
