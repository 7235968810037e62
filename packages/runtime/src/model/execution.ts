import type { InferenceClient } from "@x/client";
import { Cancellation, InferenceError } from "@x/protocol";
import { clockMs, describeValue, isRecord, quote } from "@x/protocol/internal";
import type { Job } from "../contracts/job.js";
import { type BatchRequest, type ExecutionContext, ModelReply, type ResponseOptions } from "./context.js";
import { misuse } from "./failures.js";
import type { CallOwner, InstanceScope } from "./instance-scope.js";
import { RunningRequest } from "./running-request.js";

type Responses = AsyncIterator<unknown, unknown> | Iterator<unknown, unknown>;

/** One call of `execute` or `executeBatch`, from handing over the inputs to ending every request. */
export class ModelRun implements CallOwner {
  readonly #scope: InstanceScope;
  readonly #requests: RunningRequest[];
  #joined: Cancellation | undefined;
  #calls: Cancellation | undefined;
  #ended = false;

  constructor(jobs: readonly Job[], scope: InstanceScope) {
    this.#scope = scope;
    this.#requests = jobs.map((job) => new RunningRequest(job, scope));
  }

  /** Fires when every request has been cancelled. */
  get cancellation(): Cancellation {
    if (this.#requests.length === 1) return this.#requests[0]!.job.call.cancellation;
    if (this.#joined) return this.#joined;
    const joined = new Cancellation();
    let live = this.#requests.length;
    for (const { job } of this.#requests) job.call.cancellation.onCancel((why) => --live === 0 && joined.cancel(why));
    return (this.#joined = joined);
  }

  get deadlineMs(): number | undefined {
    const latest = this.#requests.reduce((max, { job }) => Math.max(max, job.call.deadlineMs ?? Infinity), 0);
    return latest === Infinity ? undefined : latest;
  }

  get parent(): Job {
    return (this.#requests.find(({ job }) => !job.call.cancellation.reason) ?? this.#requests[0]!).job;
  }

  get refusal(): string | undefined {
    return this.#ended ? "after its request had ended; await every call before execute settles" : undefined;
  }

  get calls(): Cancellation {
    if (this.#calls) return this.#calls;
    const calls = new Cancellation();
    this.cancellation.onCancel((reason) => calls.cancel(reason));
    return (this.#calls = calls);
  }

  /** The request that `context.send` and `context.reschedule` act on. */
  onlyRequest(action: string): RunningRequest {
    if (!this.#scope.definition.executeBatch) return this.#requests[0]!;
    throw misuse(this.#scope.context.name, `called context.${action}() in executeBatch; use request.${action}()`);
  }

  /** Never rejects. */
  async run(): Promise<void> {
    const context = new Context(this, this.#scope);
    try {
      await (this.#scope.definition.executeBatch ? this.#runList(context) : this.#runOne(context));
    } catch (thrown) {
      this.#stopCalls();
      for (const request of this.#requests) request.fail(thrown);
    }
    this.#stopCalls();
    for (const request of this.#requests) request.endLoan();
  }

  async #runOne(context: Context): Promise<void> {
    const running = this.#requests[0]!;
    const request = running.open();
    if (!request) return;
    running.job.times.computeInputEnd = clockMs();
    let returned: unknown = this.#scope.definition.execute!(request, context);
    if (isThenable(returned)) returned = await returned;
    const responses = iterate(returned);
    if (responses) returned = await sendAll(responses, running);
    this.#stopCalls();
    running.settle(returned);
  }

  async #runList(context: Context): Promise<void> {
    const live: RunningRequest[] = [];
    const requests: BatchRequest[] = [];
    for (const running of this.#requests) {
      const request = running.openInBatch();
      if (!request) continue;
      running.job.times.computeInputEnd = clockMs();
      live.push(running);
      requests.push(request);
    }
    if (live.length === 0) return;
    const returned: unknown = await this.#scope.definition.executeBatch!(requests, context);
    if (returned !== undefined && !(Array.isArray(returned) && returned.length === live.length)) {
      const found = Array.isArray(returned) ? `${returned.length} entries` : describeValue(returned);
      const problem = `must return an array with one entry for each of its ${live.length} requests, but returned ${found}`;
      throw misuse(this.#scope.context.name, problem);
    }
    const entries = (returned ?? []) as unknown[];
    await Promise.all(live.map((running, index) => settleEntry(running, entries[index])));
  }

  #stopCalls(): void {
    if (this.#ended) return;
    this.#ended = true;
    this.#calls?.cancel(this.#scope.abandoned);
  }
}

/** The reason given to calls that are still pending when their request ends. */
export function abandonedCall(model: string): InferenceError {
  return new InferenceError("CANCELLED", `the request of model ${quote(model)} ended while this call was pending`);
}

async function settleEntry(running: RunningRequest, entry: unknown): Promise<void> {
  try {
    const value = isThenable(entry) ? await entry : entry;
    if (value instanceof Error) running.fail(value);
    else running.settle(value);
  } catch (thrown) {
    running.fail(thrown);
  }
}

/** Sends what a generator yields, and gives what it returns. */
async function sendAll(responses: Responses, running: RunningRequest): Promise<unknown> {
  for (;;) {
    const { done, value } = await responses.next();
    if (done) return value;
    try {
      await running.send(value);
    } catch (thrown) {
      await responses.return?.();
      throw thrown;
    }
  }
}

function iterate(value: unknown): Responses | undefined {
  if (!isRecord(value)) return undefined;
  if (Symbol.asyncIterator in value) return (value as AsyncIterable<unknown, unknown>)[Symbol.asyncIterator]();
  return Symbol.iterator in value && "next" in value ? (value as unknown as Responses) : undefined;
}

function isThenable(value: unknown): value is PromiseLike<unknown> {
  return isRecord(value) && typeof value["then"] === "function";
}

/** The parts that cost something to make are getters, so that only a model that uses them pays. */
class Context implements ExecutionContext {
  readonly name;
  readonly version;
  readonly instanceName;
  readonly config;
  readonly modelDirectory;
  readonly versionDirectory;
  readonly log;
  readonly metrics;
  readonly respond = respond;
  readonly send = (outputs: unknown, options?: ResponseOptions) =>
    this.#execution.onlyRequest("send").send(outputs, options);
  readonly sendError = (error: unknown) => this.#execution.onlyRequest("sendError").sendError(error);
  readonly reschedule = () => this.#execution.onlyRequest("reschedule").reschedule();
  readonly #execution: ModelRun;
  readonly #scope: InstanceScope;
  #client: InferenceClient | undefined;

  constructor(execution: ModelRun, scope: InstanceScope) {
    const { context } = scope;
    this.#execution = execution;
    this.#scope = scope;
    this.name = context.name;
    this.version = context.version;
    this.instanceName = context.instanceName;
    this.config = context.config;
    this.modelDirectory = context.modelDirectory;
    this.versionDirectory = context.versionDirectory;
    this.log = context.log;
    this.metrics = context.metrics;
  }

  get signal(): AbortSignal {
    return this.#execution.cancellation.signal;
  }

  get remainingMs(): number | undefined {
    const { deadlineMs } = this.#execution;
    return deadlineMs === undefined ? undefined : Math.max(0, deadlineMs - clockMs());
  }

  get client(): InferenceClient {
    return (this.#client ??= this.#scope.server.createClient(this.name, this.#scope.server, this.#execution));
  }
}

function respond<Outputs>(outputs: Outputs, options?: ResponseOptions): ModelReply<Outputs> {
  return new ModelReply(outputs, options);
}
