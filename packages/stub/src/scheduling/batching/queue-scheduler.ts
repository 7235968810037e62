import { InferenceError, type ModelQueuePolicy } from "@x/protocol";
import { clockMs, quote } from "@x/protocol/internal";
import type { Job, ModelInstance } from "@x/runtime/internal";
import type { JobCall, Scheduler, SchedulerOptions } from "../../contracts/scheduler.js";
import { Alarm, Wakeup } from "../dispatch/alarm.js";
import { closedError, queueFullError } from "../dispatch/errors.js";
import { HeldBack } from "../dispatch/held-back.js";
import { QueueBudget } from "../dispatch/queue-budget.js";
import { ResponseOrder } from "../dispatch/response-order.js";
import { Task, TaskList, type TaskOwner } from "../dispatch/task.js";
import { canAnyFinish, findDeadlock, type WaitProbe } from "../dispatch/wait-graph.js";
import { type Worker, WorkerPool } from "../dispatch/workers.js";
import { requestWeight } from "../weight.js";
import { BatchRules } from "./batch-rules.js";
import { PriorityQueue } from "./priority-queue.js";

/** One queue in front of all instances: the dynamic batcher, and without its settings the plain scheduler. */
export class QueueScheduler implements Scheduler, TaskOwner<Task> {
  readonly #model: string;
  readonly #pool: WorkerPool;
  readonly #queue: PriorityQueue;
  readonly #budget: QueueBudget;
  readonly #rules: BatchRules | undefined;
  readonly #order: ResponseOrder | undefined;
  readonly #wakeup = new Wakeup(() => this.#dispatch());
  readonly #heldBack = new HeldBack<Task>({
    onHold: (task) => this.#queue.holdBack(task),
    onRelease: (tasks) => {
      for (const task of tasks.toReversed()) if (task.list) this.#queue.release(task);
      this.#wake();
    },
  });
  /** Tasks that an instance has taken before their turn. They still count as waiting. */
  readonly #early = new TaskList();
  /** Whether requests run strictly as they arrive: no priority, timeout or batch can change what runs next. */
  readonly #isInArrivalOrder: boolean;
  #closed = false;

  constructor(options: SchedulerOptions) {
    const { name, maxBatchSize, dynamicBatching, modelTransactionPolicy } = options.config;
    this.#model = name;
    this.#pool = new WorkerPool(options, { onFree: () => this.#wake(), onLoss: () => this.#failHopeless() });
    this.#isInArrivalOrder = !dynamicBatching;
    this.#queue = new PriorityQueue(dynamicBatching);
    this.#budget = new QueueBudget(name, options.limits);
    if (dynamicBatching && maxBatchSize > 0) this.#rules = new BatchRules(maxBatchSize, dynamicBatching);
    if (dynamicBatching?.preserveOrdering) this.#order = new ResponseOrder(modelTransactionPolicy?.decoupled === true);
  }

  enqueue(job: Job): void {
    if (this.#closed) throw closedError(this.#model);
    job.call.cancellation.throwIfCancelled();
    const worker = this.#budget.count === 0 && !this.#order ? this.#pool.findFree() : undefined;
    if (worker && !(this.#rules && worker.layout.batches) && !(job.call as JobCall).pace?.holdBack()) {
      this.#pool.activity.begin();
      this.#pool.run(worker, [new Task(job, this)]);
    } else {
      this.#add(job);
      this.#wake();
    }
  }

  setInstances(instances: readonly ModelInstance[]): Promise<void> {
    return this.#pool.replace(instances);
  }

  hasSequence(): boolean {
    return false;
  }

  idle(): Promise<void> {
    return this.#pool.activity.idle();
  }

  close(): void {
    this.#closed = true;
    for (const task of this.#queue.all()) this.#fail(task, closedError(this.#model));
    this.#pool.close();
  }

  canStart(_task: Task, probe: WaitProbe): boolean {
    return canAnyFinish(this.#pool.workers, probe);
  }

  onFinished(): void {
    this.#pool.activity.end();
  }

  #add(job: Job): void {
    const policy = this.#queue.policyOf(job.request);
    const bytes = requestWeight(job.request);
    if (this.#refusal(job, policy, bytes)) {
      // What only waits for the end of this turn of the event loop is no reason to refuse.
      this.#dispatch();
      const refusal = this.#refusal(job, policy, bytes);
      if (refusal) throw refusal;
    }
    const task = new Task(job, this);
    const deadlock = task.caller?.isInModel ? findDeadlock(task, this.#model) : undefined;
    if (deadlock) {
      task.detach();
      throw deadlock;
    }
    task.queuedAtMs = clockMs();
    task.queuedBytes = bytes;
    this.#pool.activity.begin();
    // A call back into this model goes first: requests that got ahead of it could take every slot and call in turn.
    this.#insert(task, task.caller?.isWithin(this.#model) === true);
    if (policy?.defaultTimeoutMicroseconds) this.#setTimeout(task, policy);
  }

  #insert(task: Task, goesFirst: boolean): void {
    this.#budget.add(task.queuedBytes);
    this.#queue.add(task, goesFirst);
    task.stopListening = task.call.cancellation.onCancel((reason) => this.#fail(task, reason));
  }

  #refusal(job: Job, policy: ModelQueuePolicy | undefined, bytes: number): InferenceError | undefined {
    const maxQueueSize = policy?.maxQueueSize ?? 0;
    if (maxQueueSize > 0 && this.#queue.sizeAt(job.request) >= maxQueueSize) {
      return queueFullError(this.#model, `its max_queue_size is ${maxQueueSize}; retry later`);
    }
    const count = (maxQueueSize > 0 ? 0 : this.#budget.count - this.#queue.heldBackCount) + (this.#order?.size ?? 0);
    return this.#pool.outage() ?? this.#budget.refusal(bytes, count);
  }

  #setTimeout(task: Task, policy: ModelQueuePolicy): void {
    const ownMs = (policy.allowTimeoutOverride && task.request.queueTimeoutMs) || Infinity;
    const timeoutMs = Math.min(policy.defaultTimeoutMicroseconds / 1000, ownMs);
    task.timeout = new Alarm(() => {
      if (policy.timeoutAction === "DELAY") {
        this.#queue.delay(task);
        this.#wakeup.soon();
      } else {
        const details = `Request timeout expired after ${timeoutMs} ms in the queue of model ${quote(this.#model)}`;
        this.#fail(task, new InferenceError("UNAVAILABLE", details));
      }
    });
    task.timeout.set(task.queuedAtMs + timeoutMs);
  }

  /** Starts what is ready. Requests that arrive in one turn of the event loop share a batch, even with no delay. */
  #wake(): void {
    this.#dispatch(true);
  }

  #dispatch(moreMayCome = false): void {
    for (let first = this.#queue.first; first; first = this.#queue.first) {
      const worker = this.#pool.findFree();
      if (!worker) return this.#sendEarly();
      const rules = worker.layout.batches ? this.#rules : undefined;
      if (rules && moreMayCome && this.#queue.rows < rules.largestPreferred) return this.#wakeup.soon();
      const batch = rules ? rules.form(this.#queue, worker.layout) : [first];
      if (typeof batch === "number") return this.#wakeup.at(batch, rules!.delayMs);
      // An inline model that computes without pause holds the timers up.
      if (batch.some((task) => task.timeout?.catchUp()) || this.#heldBack.takeFrom(batch)) continue;
      for (const task of batch) {
        this.#remove(task);
        this.#order?.add(task);
      }
      this.#pool.run(worker, batch);
    }
  }

  /** With several instances, a task could end up waiting for a slow one while another is free. */
  #sendEarly(): void {
    const worker = this.#isInArrivalOrder ? this.#pool.soleWorker : undefined;
    if (!worker) return;
    for (let task = this.#queue.first; task; task = this.#queue.first) {
      if (task.pace?.holdBack() || !this.#offer(worker, task)) return;
      this.#queue.remove(task);
      this.#early.push(task);
    }
  }

  #offer(worker: Worker, task: Task): boolean {
    return worker.instance.executeNext!(task, {
      onStart: (executed, startMs) => {
        if (task.list) this.#remove(task);
        this.#pool.adopt(worker, task, executed, startMs);
      },
      onReturn: () => {
        if (task.finished) return;
        if (task.list) this.#remove(task);
        task.runsIn = undefined;
        task.times.computeStart = 0;
        const { reason } = task.call.cancellation;
        if (reason || this.#closed) return task.finish(reason ?? closedError(this.#model));
        this.#insert(task, true);
        this.#wakeup.soon();
      },
    });
  }

  #remove(task: Task): void {
    if (task.list === this.#early) this.#early.remove(task);
    else this.#queue.remove(task);
    this.#budget.remove(task.queuedBytes);
    task.timeout?.clear();
    task.stopListening?.();
    task.stopListening = undefined;
    if (this.#budget.count === 0) this.#wakeup.clear();
  }

  #fail(task: Task, error: InferenceError): void {
    if (!task.list) return;
    this.#remove(task);
    task.finish(error);
    // Those behind it may now make a preferred batch.
    if (this.#budget.count > 0) this.#wakeup.soon();
  }

  #failHopeless(): void {
    const outage = this.#pool.outage();
    for (const task of this.#queue.all()) {
      const error = outage ?? (task.caller?.isInModel ? findDeadlock(task, this.#model) : undefined);
      if (error) this.#fail(task, error);
    }
  }
}
