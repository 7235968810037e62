import { InferenceError, type Tensor } from "@x/protocol";
import { clockMs, mapValues, quote, toInferenceError, withholdData } from "@x/protocol/internal";
import { type Job, type JobResponse, traceContextOf } from "../contracts/job.js";
import { type BatchRequest, type ModelRequest, plainParameters, type ResponseOptions } from "./context.js";
import { handled, misuse, modelFailure } from "./failures.js";
import type { InstanceScope } from "./instance-scope.js";

const LOAN_ENDED =
  "this input was lent to the model only until execute settled; keep tensor.clone() instead, or remove borrowInputs";
/** How long a model may keep sending before the event loop gets a turn, so that a cancel can reach it. */
const TURN_MS = 4;
const SENT = Promise.resolve();

/** One job while a model works on it: hands over its inputs, passes its responses on, and ends it exactly once. */
export class RunningRequest {
  readonly job: Job;
  readonly #scope: InstanceScope;
  #lent: Tensor[] = [];
  #ended = false;
  #failure: InferenceError | undefined;
  #rescheduled = false;
  #nextTurnMs = 0;

  constructor(job: Job, scope: InstanceScope) {
    this.job = job;
    this.#scope = scope;
  }

  /** The request as the model sees it, or nothing when it has been ended without running. */
  open(): ModelRequest | undefined {
    const { request, outputNames, batchSize, call } = this.job;
    const { server, states, definition } = this.#scope;
    try {
      call.cancellation.throwIfCancelled();
      const step = request.sequence;
      const sequence = step && { id: step.id, start: step.start, end: step.end, state: states?.open(step) ?? {} };
      const inputs = server.inline ? mapValues(request.inputs, (tensor) => tensor.clone()) : request.inputs;
      const parameters = plainParameters(request.parameters);
      if (definition.borrowInputs) this.#lent = Object.values(inputs);
      const traceContext = traceContextOf(call);
      // A copy of the names, because the job's may be every request's.
      return {
        id: request.id,
        inputs,
        parameters,
        sequence,
        outputNames: outputNames.slice(),
        batchSize,
        traceContext,
      };
    } catch (thrown) {
      this.#end(toInferenceError(thrown));
      return undefined;
    }
  }

  /** {@link open} for `executeBatch`, where each request has controls of its own. */
  openInBatch(): BatchRequest | undefined {
    const request = this.open();
    const { cancellation } = this.job.call;
    return (
      request && {
        ...request,
        get signal() {
          return cancellation.signal;
        },
        send: (outputs, options) => this.send(outputs, options),
        sendError: (error) => this.sendError(error),
        reschedule: () => this.reschedule(),
        fail: (error) => this.fail(error),
      }
    );
  }

  /** Passes one response of a decoupled model on. */
  send(value: unknown, options?: ResponseOptions): Promise<void> {
    return this.#pass(() => this.#scope.outputs.read(value, this.job, options));
  }

  /** Passes an error on as one response, which leaves the request open. */
  sendError(thrown: unknown): Promise<void> {
    return this.#pass(() => ({ outputs: {}, parameters: {}, error: modelFailure(thrown, this.#scope.context) }));
  }

  #pass(read: () => JobResponse): Promise<void> {
    const { job } = this;
    const refusal = job.call.cancellation.reason ?? this.#failure ?? this.#refuseLateSend();
    if (refusal) return handled(Promise.reject(refusal));
    try {
      if (!this.#scope.decoupled) {
        throw this.#misuse("sent or yielded a response, but is not decoupled; return it, or set decoupled: true");
      }
      const room = job.send(read());
      const turn = this.#takeTurn();
      const pause = room && turn ? turn.then(() => room) : (room ?? turn);
      return pause ? handled(this.#waitFor(pause)) : SENT;
    } catch (thrown) {
      const failure = toInferenceError(thrown);
      this.#end(failure);
      return handled(Promise.reject(failure));
    }
  }

  reschedule(): void {
    if (!this.job.reschedule) {
      throw this.#misuse("called reschedule(), which needs sequenceBatching.iterativeSequence in its config");
    }
    if (this.#ended) throw this.#failure ?? this.#misuse("called reschedule() after its request had ended");
    this.#rescheduled = true;
  }

  /** Ends the request with what the model returned for it. */
  settle(returned: unknown): void {
    if (this.#ended) return;
    const { job } = this;
    job.times.computeOutputStart = clockMs();
    try {
      job.call.cancellation.throwIfCancelled();
      if (!this.#scope.decoupled && !this.#rescheduled) {
        void job.send(this.#scope.outputs.read(returned, job));
      } else if (returned !== undefined && returned !== null) {
        throw this.#scope.decoupled
          ? this.#misuse("is decoupled, so it must not return a value; yield each response, or await context.send()")
          : this.#misuse("returned outputs for a request that it rescheduled; return them from the last iteration");
      }
      this.#end(undefined);
    } catch (thrown) {
      this.#end(toInferenceError(thrown));
    }
  }

  /** Ends the request with what the model threw. */
  fail(thrown: unknown): void {
    if (!this.#ended) this.#end(this.job.call.cancellation.reason ?? modelFailure(thrown, this.#scope.context));
  }

  /** Takes back the inputs of a model that borrows them. */
  endLoan(): void {
    for (const tensor of this.#lent) withholdData(tensor, LOAN_ENDED);
  }

  #end(failure: InferenceError | undefined): void {
    const { job } = this;
    this.#ended = true;
    this.#failure = failure;
    job.times.computeOutputStart ||= clockMs();
    this.#scope.server.onComputed?.(job);
    if (this.#rescheduled && !failure) return job.reschedule?.();
    const { sequence } = job.request;
    // An iterative sequence ends with the first execution that does not reschedule it.
    if (sequence && (sequence.end || job.reschedule)) this.#scope.states?.drop(sequence.id);
    job.finish(failure);
  }

  #takeTurn(): Promise<void> | undefined {
    const now = clockMs();
    if (now < (this.#nextTurnMs ||= now + TURN_MS)) return undefined;
    this.#nextTurnMs = now + TURN_MS;
    return new Promise((resolve) => setImmediate(resolve));
  }

  #waitFor(pause: Promise<void>): Promise<void> {
    return new Promise((resolve, reject) => {
      void pause.then(this.job.call.cancellation.onCancel(reject)).then(resolve);
    });
  }

  #refuseLateSend(): InferenceError | undefined {
    if (!this.#ended) return undefined;
    const { name, log } = this.#scope.context;
    const details = `model ${quote(name)} sent a response after its request had ended; a request ends when execute settles, so await every send`;
    log.warn(details);
    return new InferenceError("FAILED_PRECONDITION", details);
  }

  #misuse(problem: string): InferenceError {
    return misuse(this.#scope.context.name, problem);
  }
}
