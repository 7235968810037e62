import { InferenceError } from "@x/protocol";
import { clockMs, quote, toInferenceError } from "@x/protocol/internal";
import { BatchLayout, jobsFor, type ModelInstance } from "@x/runtime/internal";
import type { SchedulerOptions } from "../../contracts/scheduler.js";
import { Activity } from "./activity.js";
import { Alarm } from "./alarm.js";
import { outageError } from "./errors.js";
import { Execution } from "./execution.js";
import type { Task } from "./task.js";
import { canAnyFinish, type WaitProbe, type RunningJob, type WaitNode } from "./wait-graph.js";

const DEFAULT_RESTART_WAIT_MS = 15_000;

/** An instance, with what is running on it. */
export class Worker implements WaitNode {
  readonly instance: ModelInstance;
  readonly layout: BatchLayout;
  readonly executions = new Set<Execution>();
  /** Its executions and live sequences. */
  readonly activity = new Activity();
  /** Whether it has been down for longer than work waits for a restart. */
  givenUp = false;

  constructor(instance: ModelInstance, layout: BatchLayout) {
    this.instance = instance;
    this.layout = layout;
  }

  get isFree(): boolean {
    return this.executions.size < this.instance.concurrency && this.instance.available;
  }

  /** Whether it will ever take another execution. */
  canFinish(probe: WaitProbe): boolean {
    if (!this.instance.available) return !this.givenUp;
    return this.isFree || canAnyFinish(this.executions, probe);
  }
}

/** What a pool tells its scheduler. */
export interface WorkerEvents {
  /** It has ended an execution, or has come back. */
  onFree(worker: Worker): void;
  /** Its process has died, and its sequences' state with it. */
  onDeath?(worker: Worker): void;
  /** A worker was removed or given up, so that waiting work may have nothing left to wait for. */
  onLoss(): void;
}

/** A model version's instances. */
export class WorkerPool {
  /** Those that take new work. */
  workers: readonly Worker[] = [];
  /** Executions, and whatever else the scheduler counts as not idle. */
  readonly activity = new Activity();
  readonly #options: SchedulerOptions;
  readonly #events: WorkerEvents;
  readonly #restartWaitMs: number;
  readonly #watched = new Map<Worker, () => void>();
  #turn = 0;

  constructor(options: SchedulerOptions, events: WorkerEvents) {
    this.#options = options;
    this.#events = events;
    this.#restartWaitMs = options.restartWaitMs ?? DEFAULT_RESTART_WAIT_MS;
    this.workers = options.instances.map((instance) => this.#watch(instance));
  }

  /** The error for waiting work, when no instance is worth waiting for. */
  outage(): InferenceError | undefined {
    for (const worker of this.workers) if (!worker.givenUp) return undefined;
    const { name } = this.#options.config;
    if (this.workers.length > 0) return outageError(name, this.#restartWaitMs);
    return new InferenceError("UNAVAILABLE", `model ${quote(name)} has no instance that takes requests`);
  }

  /** The least busy worker that can start an execution. Equals take turns. */
  findFree(): Worker | undefined {
    const { workers } = this;
    let best: Worker | undefined;
    for (let offset = 0; offset < workers.length; offset++) {
      const worker = workers[(this.#turn + offset) % workers.length]!;
      if (worker.isFree && (!best || worker.executions.size < best.executions.size)) best = worker;
    }
    return best;
  }

  /** Runs tasks as one execution. `rows` is the batch itself, where it has fillers between the tasks. */
  run(worker: Worker, tasks: readonly Task[], rows: readonly RunningJob[] = tasks): void {
    const execution = new Execution(this.#options, tasks);
    const end = this.#begin(worker, execution, tasks);
    try {
      for (const row of rows) row.runsIn = execution;
      worker.instance.execute(jobsFor(rows, worker.layout)).then(end, end);
    } catch (thrown) {
      // Joining can run out of memory. Ending later keeps the scheduler from being entered twice.
      queueMicrotask(() => end(thrown));
    }
  }

  /** The busy worker that all waiting work will go to, if there is just one, and it takes tasks as they are. */
  get soleWorker(): Worker | undefined {
    const worker = this.workers.length === 1 ? this.workers[0]! : undefined;
    return worker?.instance.executeNext && !worker.layout.alwaysJoins ? worker : undefined;
  }

  /** `run` for a task that the worker's instance took early, and has now begun. */
  adopt(worker: Worker, task: Task, executed: Promise<void>, startMs: number): void {
    const tasks = [task];
    const end = this.#begin(worker, new Execution(this.#options, tasks, startMs), tasks);
    executed.then(end, end);
  }

  /** Changes the instances. Resolves when those left out have nothing more to do. */
  async replace(instances: readonly ModelInstance[]): Promise<void> {
    const known = new Map([...this.#watched.keys()].map((worker) => [worker.instance, worker]));
    this.workers = instances.map((instance) => known.get(instance) ?? this.#watch(instance));
    for (const worker of this.workers) this.#events.onFree(worker);
    this.#events.onLoss();
    const leaving = [...known.values()].filter((worker) => !this.workers.includes(worker));
    await Promise.all(
      leaving.map(async (worker) => {
        await worker.activity.idle();
        if (!this.workers.includes(worker)) this.#unwatch(worker);
      }),
    );
  }

  close(): void {
    for (const worker of this.#watched.keys()) this.#unwatch(worker);
  }

  /** Gives an execution its worker's slot. The result gives the slot back. */
  #begin(worker: Worker, execution: Execution, tasks: readonly Task[]): (thrown?: unknown) => void {
    this.#turn = (this.#turn + 1) % (this.workers.length || 1);
    worker.executions.add(execution);
    worker.activity.begin();
    this.activity.begin();
    return (thrown) => {
      for (const task of tasks) {
        if (!task.finished && task.runsIn === execution) task.finish(this.#unanswered(thrown));
      }
      worker.executions.delete(execution);
      this.#events.onFree(worker);
      worker.activity.end();
      this.activity.end();
    };
  }

  #watch(instance: ModelInstance): Worker {
    const worker = new Worker(instance, new BatchLayout(this.#options.config, instance.takes));
    const patience = new Alarm(() => {
      worker.givenUp = true;
      this.#events.onLoss();
    });
    const stop = instance.onAvailabilityChange(() => {
      if (instance.available) {
        patience.clear();
        worker.givenUp = false;
        this.#events.onFree(worker);
      } else {
        patience.set(clockMs() + this.#restartWaitMs);
        this.#events.onDeath?.(worker);
      }
    });
    if (!instance.available) patience.set(clockMs() + this.#restartWaitMs);
    this.#watched.set(worker, () => {
      stop();
      patience.clear();
    });
    return worker;
  }

  #unwatch(worker: Worker): void {
    this.#watched.get(worker)?.();
    this.#watched.delete(worker);
  }

  #unanswered(thrown: unknown): InferenceError {
    if (thrown !== undefined) return toInferenceError(thrown);
    const { name } = this.#options.config;
    return new InferenceError("INTERNAL", `model ${quote(name)} ended its execution without answering the request`);
  }
}
