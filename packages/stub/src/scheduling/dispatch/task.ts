import type { InferenceError, InferRequest } from "@x/protocol";
import type { Job, JobTimes, JobResponse, ServerCall } from "@x/runtime/internal";
import type { JobCall, Pace } from "../../contracts/scheduler.js";
import type { Alarm } from "./alarm.js";
import { type Caller, callerOf, type WaitProbe, type RunningJob, type WaitNode } from "./wait-graph.js";

/** Where a job's results go. */
export type JobResults = Pick<Job, "send" | "finish">;

/** What a task needs from its scheduler. */
export interface TaskOwner<T> {
  /** Whether a queued task will ever get its turn. */
  canStart(task: T, probe: WaitProbe): boolean;
  onFinished(task: T, error: InferenceError | undefined): void;
}

/** What a task needs from its execution. */
export interface TaskRun extends Caller {
  onTaskEnd(task: Task, succeeded: boolean): void;
}

/** A job while a scheduler has it. It is its own list node, so it joins and leaves a queue in constant time. */
export class Task implements RunningJob, WaitNode {
  request: InferRequest;
  outputNames: readonly string[];
  readonly batchSize: number;
  readonly call: ServerCall;
  readonly times: JobTimes;
  /** Who waits for it, when a model or an ensemble made the call. */
  readonly caller: Caller | undefined;
  /** Absent for a model's own call, which holds up an instance while it waits. */
  readonly pace: Pace | undefined;
  receiver: JobResults;
  runsIn: TaskRun | undefined;
  list: TaskList<this> | undefined;
  previous: this | undefined;
  next: this | undefined;
  queuedAtMs = 0;
  queuedBytes = 0;
  timeout: Alarm | undefined;
  /** Whether its timeout has passed under the DELAY action. */
  isDelayed = false;
  stopListening: (() => void) | undefined;
  readonly #job: Job;
  readonly #owner: TaskOwner<Task>;
  #finished = false;

  constructor(job: Job, owner: TaskOwner<Task>) {
    this.request = job.request;
    this.outputNames = job.outputNames;
    this.batchSize = job.batchSize;
    this.call = job.call;
    this.times = job.times;
    this.receiver = job;
    this.#job = job;
    this.#owner = owner;
    this.caller = callerOf(job);
    this.caller?.add(this);
    this.pace = this.caller?.isInModel ? undefined : (job.call as JobCall).pace;
  }

  get finished(): boolean {
    return this.#finished;
  }

  releaseInputs(): void {
    this.#job.releaseInputs?.();
  }

  send(response: JobResponse): Promise<void> | undefined {
    return this.#finished ? undefined : this.receiver.send(response);
  }

  finish(error?: InferenceError): void {
    if (this.#finished) return;
    this.detach();
    this.runsIn?.onTaskEnd(this, error === undefined);
    this.receiver.finish(error);
    this.#owner.onFinished(this, error);
  }

  /** Lets go of everything without telling the job: for one that is refused. */
  detach(): void {
    this.#finished = true;
    this.caller?.remove(this);
    this.stopListening?.();
    this.timeout?.clear();
  }

  canFinish(probe: WaitProbe): boolean {
    // Its caller has stopped waiting, however long the model goes on.
    if (this.call.cancellation.reason) return true;
    return this.runsIn ? probe(this.runsIn) : this.#owner.canStart(this, probe);
  }
}

/** Tasks in order. */
export class TaskList<T extends Task = Task> {
  first: T | undefined;
  #last: T | undefined;
  size = 0;

  push(task: T): void {
    this.#link(task, this.#last, undefined);
  }

  unshift(task: T): void {
    this.#link(task, undefined, this.first);
  }

  remove(task: T): void {
    if (task.previous) task.previous.next = task.next;
    else this.first = task.next;
    if (task.next) task.next.previous = task.previous;
    else this.#last = task.previous;
    task.list = task.previous = task.next = undefined;
    this.size--;
  }

  *[Symbol.iterator](): Generator<T> {
    for (let task = this.first; task; task = task.next) yield task;
  }

  #link(task: T, previous: T | undefined, next: T | undefined): void {
    task.list = this;
    task.previous = previous;
    task.next = next;
    if (previous) previous.next = task;
    else this.first = task;
    if (next) next.previous = task;
    else this.#last = task;
    this.size++;
  }
}
