import { Cancellation, InferenceError, type InferRequest, type InferResponse, type Span } from "@x/protocol";
import { type Job, type JobResponse, newJobTimes, type ServerCall } from "@x/runtime/internal";
import {
  asHavingRun,
  clockMs,
  getOwn,
  largeBuffers,
  quote,
  releaseMemory,
  toInferenceError,
} from "@x/protocol/internal";
import type { ServerBudget } from "../budget/server-budget.js";
import type { JobCall, Pace } from "../contracts/scheduler.js";
import type { StreamedResponse } from "../contracts/service.js";
import type { RequestTrace } from "../observability/request-trace.js";
import type { LoadedModel, ModelUser } from "../repository/loaded-model.js";
import { requestWeight, weightOf } from "../scheduling/weight.js";
import type { Receiver } from "./receivers.js";
import type { RegionAccess } from "./region-access.js";
import { shapeOutputs } from "./shape-response.js";
import { keepsTensors } from "./spent-memory.js";

/** How a request fared in the response cache. A miss has the way to store its response. */
export interface CacheLookup {
  readonly durationMs: number;
  readonly store: ((response: JobResponse) => void) | undefined;
}

/** Roughly what the server's own objects for one request take. */
const JOB_BYTES = 2048;

/** One accepted request, from validation to its last response: what schedulers and instances know as a job. */
export class RequestJob implements Job, ModelUser {
  request: InferRequest;
  readonly model: LoadedModel;
  readonly outputNames: readonly string[];
  readonly batchSize: number;
  readonly call: JobCall;
  readonly times = newJobTimes();
  regions: RegionAccess | undefined;
  trace: RequestTrace | undefined;
  cacheLookup: CacheLookup | undefined;
  readonly #receiver: Receiver;
  readonly #optionalOutputs: readonly string[] | undefined;
  readonly #takesErrors: boolean;
  readonly #budget: ServerBudget;
  readonly #startMs = clockMs();
  /** A step or a model's own call has a span inside its caller's. Any other call's span belongs to its front end. */
  readonly #ownSpan: Span | undefined;
  readonly #stopListening: () => void;
  /** The one response of a model that is not decoupled. It goes out once the statistics and the leases are settled. */
  #held: { given: JobResponse; response: InferResponse } | undefined;
  /** Writes to shared memory that are under way. */
  #writing: Promise<void> | undefined;
  /** What the request counts for in the budget. */
  #bytes = 0;
  #sent = 0;
  #lastSentMs = 0;
  #isFinished = false;

  constructor(
    model: LoadedModel,
    request: InferRequest,
    batchSize: number,
    call: ServerCall,
    receiver: Receiver,
    budget: ServerBudget,
    ownPace: Pace | undefined,
  ) {
    const requested = request.outputs && Object.keys(request.outputs);
    this.model = model;
    this.request = request;
    this.outputNames = requested?.length ? requested : model.signature.outputNames;
    this.batchSize = batchSize;
    this.#receiver = receiver;
    this.#optionalOutputs = call.optionalOutputs;
    this.#takesErrors = call.takesErrors ?? false;
    this.#budget = budget;
    this.#ownSpan = call.parent && call.span?.child(model.name, { model: model.name, version: model.version });
    // Several requests may share the caller's cancellation, and each can also be cancelled alone.
    const cancellation = new Cancellation();
    // Spelled out, because V8 gives a spread with added fields a new hidden class each time.
    const { deadlineMs, headers, parent, dropConnection, spent } = call;
    const span = this.#ownSpan ?? call.span;
    const pace = ownPace ?? (parent?.call as JobCall | undefined)?.pace;
    this.call = { cancellation, deadlineMs, headers, parent, dropConnection, spent, span, pace };
    model.acquire(this);
    this.#stopListening = call.cancellation.onCancel((reason) => this.abort(reason));
  }

  get isPending(): boolean {
    return this.times.computeStart === 0;
  }

  /** Whether the caller named this output, and cannot do without it. */
  requires(name: string): boolean {
    return getOwn(this.request.outputs, name) !== undefined && !this.#optionalOutputs?.includes(name);
  }

  /** The caller's list of memory to free, unless something else may still hold this request's tensors. */
  get #spent(): ArrayBufferLike[] | undefined {
    return this.regions || this.trace || keepsTensors(this.model.config) ? undefined : this.call.spent;
  }

  releaseInputs(): void {
    if (this.#spent) largeBuffers(this.request.inputs).forEach(releaseMemory);
  }

  /** Counts the request until it ends, or throws if it does not fit. Part of a request under way always fits. */
  enterBudget(): void {
    let bytes = JOB_BYTES + requestWeight(this.request);
    if (this.regions)
      for (const input of Object.values(this.request.inputs)) bytes += input.sharedMemory?.byteSize ?? 0;
    const refusal = this.call.parent ? undefined : this.#budget.refuseRequest(bytes, 0);
    if (refusal) throw refusal;
    this.#budget.bytes += this.#bytes = bytes;
  }

  /** Fails the caller now, and tells the scheduler and the model to stop. They still finish the job. */
  abort(error: InferenceError): void {
    this.#receiver.abort(error);
    if (!this.#isFinished) this.call.cancellation.cancel(error);
    // Nobody waits for this job now, so a model that ignores its signal holds up no shutdown.
    this.model.release(this);
  }

  send(given: JobResponse): Promise<void> | undefined {
    if (this.#isFinished || this.call.cancellation.reason) return undefined;
    const { model } = this;
    if (given.error && !this.#takesErrors) throw given.error;
    if (this.#held)
      throw new InferenceError(
        "INTERNAL",
        `model ${quote(model.name)} cannot send more than one response, since it is not decoupled`,
      );
    const receivedMs = model.signature.decoupled ? clockMs() : 0;
    const outputs = shapeOutputs(model, given.outputs, this);
    const response = {
      model: model.name,
      version: model.version,
      id: this.request.id,
      parameters: given.parameters,
      outputs,
    };
    this.trace?.addTensors("TENSOR_BACKEND_OUTPUT", given.outputs);
    if (this.regions) this.#write(this.regions, response);
    if (!model.signature.decoupled) {
      this.#held = { given, response };
      return undefined;
    }
    const { error } = given;
    const sent: StreamedResponse = error ? { ...response, error } : response;
    const bytes = weightOf(response.outputs, response.parameters) + (error?.details.length ?? 0);
    const refusal = this.#budget.refuseReply(bytes, this.#bytes);
    if (refusal) throw refusal;
    this.#recordResponse(receivedMs, error);
    if (!this.#writing) return this.#receiver.push(sent, bytes);
    return this.#writing.then(() => this.#receiver.push(sent, bytes));
  }

  finish(error?: InferenceError): void {
    if (this.#isFinished) return;
    this.#isFinished = true;
    if (this.#writing) void this.#writing.then(() => this.#end(error));
    else this.#end(error);
  }

  #write(regions: RegionAccess, { outputs }: InferResponse): void {
    const writing = this.#writing ? this.#writing.then(() => regions.write(outputs)) : regions.write(outputs);
    this.#writing = writing?.catch((thrown: unknown) => {
      const error = toInferenceError(thrown);
      this.#receiver.abort(error);
      this.call.cancellation.cancel(error);
    });
  }

  #recordResponse(receivedMs: number, error?: InferenceError): void {
    const { stats } = this.model;
    const nowMs = clockMs();
    if (this.#sent === 0 && !error) stats.observer?.("first_response", nowMs - this.#startMs);
    const sinceMs = this.#lastSentMs || this.times.computeStart || this.#startMs;
    stats.recordResponse(this.#sent++, receivedMs - sinceMs, nowMs - receivedMs, error);
    this.#lastSentMs = nowMs;
  }

  #end(reported: InferenceError | undefined): void {
    const { model } = this;
    const held = this.#held;
    let error =
      this.call.cancellation.reason ?? (reported && !this.isPending ? asHavingRun(reported, model.name) : reported);
    if (!error && !held && !model.signature.decoupled)
      error = new InferenceError("INTERNAL", `model ${quote(model.name)} gave no response`);
    this.#held = undefined;
    this.#budget.bytes -= this.#bytes;
    const bytes = held && !error ? weightOf(held.response.outputs, held.response.parameters) : 0;
    if (bytes > 0) error = this.#budget.refuseReply(bytes, 0);
    this.#stopListening();
    this.regions?.release();
    this.#observe(error, held?.given);
    if (held && !error) {
      this.releaseInputs();
      this.#spent?.push(...largeBuffers(held.given.outputs));
      void this.#receiver.push(held.response, bytes);
    }
    this.#receiver.end(error);
    model.release(this);
  }

  #observe(error: InferenceError | undefined, given: JobResponse | undefined): void {
    const { model, times, cacheLookup } = this;
    const { stats } = model;
    const endMs = clockMs();
    if (error) {
      stats.recordFailure(error, endMs - this.#startMs, !this.isPending);
      if (model.signature.decoupled && !this.isPending) this.#recordResponse(endMs, error);
    } else if (cacheLookup && !cacheLookup.store) {
      stats.recordCacheHit(endMs - this.#startMs, cacheLookup.durationMs);
    } else {
      stats.recordSuccess(this.batchSize, this.#startMs, endMs, times);
      if (given) cacheLookup?.store?.(given);
      if (cacheLookup) stats.requests.cacheMiss.add(cacheLookup.durationMs + clockMs() - endMs);
    }
    this.trace?.finish(this.#startMs, times, endMs, error?.code);
    const { span } = this.call;
    if (!span) return;
    const facts = { model: model.name, version: model.version, batchSize: this.batchSize };
    if (times.queueStart) span.record("queue", times.queueStart, times.computeStart || endMs, facts);
    if (times.computeStart) span.record("compute", times.computeStart, times.computeEnd || endMs, facts);
    this.#ownSpan?.end(error && { error: error.code });
  }
}
