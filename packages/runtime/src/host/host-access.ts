import type { InferenceService, InferRequest, InferResponse, Operation, RequestOf, ResponseOf } from "@x/protocol";
import { clockMs, messageOf, quote } from "@x/protocol/internal";
import type { MetricFamily, MetricLabelValues, MetricUpdate, ModelHost } from "../contracts/host.js";
import type { Job, ServerCall } from "../contracts/job.js";

/** The server as one process's model uses it: its calls and its work are added to the traces of its jobs. */
export class HostAccess implements InferenceService<ServerCall> {
  readonly #host: ModelHost;
  readonly #model: string;
  readonly #processId: number;
  readonly #refusedMetrics = new Set<string>();

  constructor(host: ModelHost, model: string, processId: number) {
    this.#host = host;
    this.#model = model;
    this.#processId = processId;
  }

  unary<Name extends Operation>(
    operation: Name,
    request: RequestOf<Name>,
    call: ServerCall,
  ): Promise<ResponseOf<Name>> {
    const { service } = this.#host;
    const trace = operation === "infer" && this.#startTrace(request as InferRequest, call);
    if (!trace) return service.unary(operation, request, call);
    const response = service.unary(operation, request, trace.call);
    response.then(trace.end, trace.end);
    return response;
  }

  inferStream(request: InferRequest, call: ServerCall): AsyncIterable<InferResponse> {
    return call.parent?.call.span ? this.#tracedStream(request, call) : this.#host.service.inferStream(request, call);
  }

  /** Adds the time that the model's own code took to a job's trace. */
  recordCompute({ call, times }: Job): void {
    if (!call.span || !times.computeInputEnd) return;
    const endMs = times.computeOutputStart || clockMs();
    call.span.record("execute", times.computeInputEnd, endMs, { model: this.#model }, this.#processId);
  }

  /** Passes a metric update on. A clash is logged once, and never fails the model's request. */
  updateMetric(update: MetricUpdate): void {
    try {
      this.#host.updateMetric(update);
    } catch (thrown) {
      const { name } = update.family;
      if (this.#refusedMetrics.has(name)) return;
      this.#refusedMetrics.add(name);
      this.#host.log.error(`model ${quote(this.#model)} cannot update metric ${quote(name)}: ${messageOf(thrown)}`);
    }
  }

  readMetric(family: MetricFamily, labels: MetricLabelValues): number {
    return this.#host.readMetric?.(family, labels) ?? 0;
  }

  async *#tracedStream(request: InferRequest, call: ServerCall): AsyncIterable<InferResponse> {
    const trace = this.#startTrace(request, call)!;
    try {
      yield* this.#host.service.inferStream(request, trace.call);
    } finally {
      trace.end();
    }
  }

  /** Puts a call under its job's span, and notes how long the model's process waited for it. */
  #startTrace({ model }: InferRequest, call: ServerCall) {
    const span = call.parent?.call.span;
    if (!span) return undefined;
    const startMs = clockMs();
    const end = (): void => span.record("call", startMs, clockMs(), { model, caller: this.#model }, this.#processId);
    return { call: { ...call, span }, end };
  }
}
