import type { InferenceError } from "@x/protocol";
import { clockMs, deferred, largeBuffers, releaseMemory, toInferenceError, totalByteSize } from "@x/protocol/internal";
import type { HostAccess } from "./host-access.js";
import type { NextExecution } from "../contracts/instance.js";
import { type Job, traceContextOf } from "../contracts/job.js";
import { ignore } from "../model/failures.js";
import { ReceiveWindow } from "../channel/credit.js";
import type { ChannelEnd } from "../channel/endpoint.js";
import { ended, type JobMessage, type ChannelMessage } from "../channel/messages.js";

/** One execution that a model process is running. */
export interface RemoteExecution {
  readonly jobIds: readonly number[];
  readonly resolve: () => void;
  progressMs: number;
  /** How many things it is waiting for that are not its own fault: slow readers, and calls to other models. */
  waits: number;
}

interface RemoteJob {
  readonly job: Job;
  readonly execution: RemoteExecution;
  readonly window: ReceiveWindow;
  stopListening: () => void;
  ended: boolean;
}

/** An execution that has been sent, and waits in the process for the one before it. */
interface EarlyExecution {
  readonly id: number;
  readonly execution: RemoteExecution;
  readonly executed: Promise<void>;
  readonly next: NextExecution;
  readonly byteSize: number;
}

const MOST_EARLY = 4;
const MOST_EARLY_BYTES = 2 * 1024 * 1024;
/** Beside an execution that takes longer, the wait for the next one does not matter. */
const SHORT_MS = 20;

/** Notes that an execution waits for `event`, and so is not stuck meanwhile. */
export function excuse(execution: RemoteExecution, event: Promise<unknown>): void {
  const resume = (): void => {
    execution.waits--;
    execution.progressMs = clockMs();
  };
  execution.waits++;
  event.then(resume, resume);
}

/** The server's side of the jobs that one model process is running. */
export class RemoteJobs {
  readonly #link: ChannelEnd;
  readonly #host: HostAccess;
  readonly #newId: () => number;
  readonly #lastStarted: () => number | undefined;
  readonly #executions = new Map<number, RemoteExecution>();
  readonly #jobs = new Map<number, RemoteJob>();
  readonly #early: EarlyExecution[] = [];
  /** The early execution whose turn has come, if the process had not begun it at that moment. */
  #due: EarlyExecution | undefined;
  #earlyBytes = 0;
  #lastEndMs = 0;
  #wasShort = false;
  /** Whether the model process has ever completed an execution. */
  hasWorked = false;

  constructor(link: ChannelEnd, host: HostAccess, newId: () => number, lastStarted: () => number | undefined) {
    this.#link = link;
    this.#host = host;
    this.#newId = newId;
    this.#lastStarted = lastStarted;
  }

  get busy(): boolean {
    return this.#executions.size > 0;
  }

  /** Resolves when the model process has finished the execution, or has died. */
  execute(jobs: readonly Job[]): Promise<void> {
    const id = this.#newId();
    const messages = jobs.map((job) => describeJob(this.#newId(), job));
    try {
      this.#link.send({ type: "execute", id, jobs: messages });
    } catch (thrown) {
      for (const job of jobs) job.finish(toInferenceError(thrown));
      return Promise.resolve();
    }
    return new Promise((resolve) => {
      const execution = { jobIds: messages.map((message) => message.id), resolve, progressMs: clockMs(), waits: 0 };
      this.#executions.set(id, execution);
      jobs.forEach((job, index) => this.#track(execution.jobIds[index]!, job, execution));
      // An idle model process can start while the server is still answering the previous request.
      if (this.#executions.size === 1) this.#link.flush();
      // The outputs can then be read into the same memory, while it is warm.
      for (const job of jobs) job.releaseInputs?.();
    });
  }

  /** Sends a job to run after the one execution that is running, and after those that were sent before it. */
  executeNext(job: Job, next: NextExecution): boolean {
    if (!this.#wasShort || this.#executions.size !== 1 || this.#early.length >= MOST_EARLY) return false;
    const byteSize = totalByteSize(job.request.inputs);
    if (this.#earlyBytes + byteSize > MOST_EARLY_BYTES) return false;
    const id = this.#newId();
    const message = describeJob(this.#newId(), job);
    try {
      this.#link.send({ type: "execute", id, jobs: [message] });
    } catch {
      // It fails in the same way in its turn.
      return false;
    }
    const { promise: executed, resolve } = deferred();
    const execution = { jobIds: [message.id], resolve, progressMs: clockMs(), waits: 0 };
    this.#early.push({ id, execution, executed, next, byteSize });
    this.#earlyBytes += byteSize;
    this.#track(message.id, job, execution);
    return true;
  }

  /** A job stays known until its execution is over, since the model may still make calls for it. */
  find(id: number): { readonly job: Job; readonly execution: RemoteExecution } | undefined {
    return this.#jobs.get(id);
  }

  /** When the execution that has been silent for longest last made progress, leaving out those that wait. */
  oldestProgressMs(): number {
    let oldest = Infinity;
    for (const { waits, progressMs } of this.#executions.values())
      if (waits === 0) oldest = Math.min(oldest, progressMs);
    return oldest;
  }

  onResponse(response: ChannelMessage<"response">): void {
    const { id } = response;
    const remote = this.#jobs.get(id);
    if (!remote || remote.ended) return;
    remote.execution.progressMs = clockMs();
    const byteSize = totalByteSize(response.outputs);
    try {
      const room = remote.job.send(response);
      // Each member of a batch has been given a copy of its rows.
      if ((remote.job.members?.length ?? 0) > 1) largeBuffers(response.outputs).forEach(releaseMemory);
      if (room)
        excuse(
          remote.execution,
          room.then(() => this.#credit(id, remote, byteSize)),
        );
      else this.#credit(id, remote, byteSize);
    } catch (thrown) {
      const error = toInferenceError(thrown);
      this.#link.send({ type: "cancel", id, error });
      this.onEnd(ended(id, error));
    }
  }

  onEnd({ id, error, rescheduled, startMs, endMs }: ChannelMessage<"end">): void {
    const remote = this.#jobs.get(id);
    if (!remote || remote.ended) return;
    const { job } = remote;
    remote.ended = true;
    remote.stopListening();
    job.times.computeInputEnd = startMs || job.times.computeStart;
    job.times.computeOutputStart = endMs || clockMs();
    if (endMs > 0) {
      this.#lastEndMs = endMs;
      this.#wasShort = endMs - startMs < SHORT_MS;
    }
    this.#host.recordCompute(job);
    if (rescheduled && job.reschedule) job.reschedule();
    else job.finish(error);
  }

  onExecuted(id: number): void {
    const execution = this.#executions.get(id);
    if (!execution) return;
    this.hasWorked = true;
    this.#due = undefined;
    this.#executions.delete(id);
    for (const jobId of execution.jobIds) this.#jobs.delete(jobId);
    execution.resolve();
    this.#startEarly();
  }

  /** Fails what the dead process had begun, and returns the rest. The messages that told of a start may have been lost. */
  failAll(error: InferenceError): void {
    const lastStarted = this.#lastStarted();
    const begun = this.#early.findIndex(({ id }) => id === lastStarted) + 1;
    const unbegun = this.#early.splice(begun).reverse();
    if (this.#due && !this.#hasBegun(this.#due)) unbegun.push(this.#due);
    for (const { execution, next } of unbegun) {
      const jobId = execution.jobIds[0]!;
      this.#jobs.get(jobId)!.stopListening();
      this.#jobs.delete(jobId);
      next.onReturn();
    }
    while (this.#early.length > 0) this.#startEarly();
    for (const id of this.#jobs.keys()) this.onEnd(ended(id, error));
    for (const { resolve } of this.#executions.values()) resolve();
    this.#jobs.clear();
    this.#executions.clear();
  }

  #startEarly(): void {
    const early = this.#early.shift();
    if (!early) return;
    const { id, execution, executed, next, byteSize } = early;
    const startMs = Math.max(execution.progressMs, this.#lastEndMs);
    this.#earlyBytes -= byteSize;
    execution.progressMs = clockMs();
    this.#executions.set(id, execution);
    // A job keeps its inputs while it could be returned, and sent again.
    if (this.#hasBegun(early)) this.#jobs.get(execution.jobIds[0]!)!.job.releaseInputs?.();
    else this.#due = early;
    next.onStart(executed, startMs);
  }

  /** For an execution that has left the line of early ones. */
  #hasBegun(early: EarlyExecution): boolean {
    const lastStarted = this.#lastStarted();
    return lastStarted === early.id || this.#early.some(({ id }) => id === lastStarted);
  }

  #track(id: number, job: Job, execution: RemoteExecution): void {
    const remote: RemoteJob = { job, execution, window: new ReceiveWindow(), stopListening: ignore, ended: false };
    this.#jobs.set(id, remote);
    remote.stopListening = job.call.cancellation.onCancel((error) => this.#link.send({ type: "cancel", id, error }));
  }

  #credit(id: number, remote: RemoteJob, byteSize: number): void {
    const weight = remote.window.consume(byteSize);
    if (weight > 0 && !remote.ended) this.#link.send({ type: "credit", id, weight });
  }
}

function describeJob(id: number, job: Job): JobMessage {
  const { request, outputNames, batchSize, call } = job;
  const trace = traceContextOf(call);
  return {
    id,
    request,
    outputNames,
    deadlineMs: call.deadlineMs,
    trace: trace ? JSON.stringify(trace) : "",
    batchSize,
    reschedulable: job.reschedule !== undefined,
  };
}
