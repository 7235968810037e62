import type { ErrorCode, InferRequest, Tensor, Tensors } from "@x/protocol";
import { plainValues } from "@x/protocol/internal";
import type { JobTimes } from "@x/runtime/internal";

/** Where finished traces go. */
export interface TraceSink {
  /** Takes the traces of one request: its own and those of the calls made for it. Never throws. */
  write(traces: readonly RequestTrace[], logFrequency: number): void;
  close(): Promise<void>;
}

/** The W3C trace context that a request came with, if any. */
export type TraceHeaders = Readonly<Record<"traceparent" | "tracestate", string | undefined>>;

/** What the traces of a request and of the calls made for it share. */
export interface TraceGroup {
  readonly withTimestamps: boolean;
  readonly withTensors: boolean;
  readonly traceHeaders: TraceHeaders;
  readonly traces: RequestTrace[];
  unfinished: number;
  nextId(): number;
  flush(traces: readonly RequestTrace[]): void;
}

/** A tensor as Triton's trace file has it. */
export interface TracedTensor {
  readonly activity: "TENSOR_QUEUE_INPUT" | "TENSOR_BACKEND_OUTPUT";
  readonly tensor: { name: string; data: string; shape: string; dtype: string };
}

/** When a front end began to receive a request, and to send its reply. A stream has no one time for the second: 0. */
export interface WireTimes {
  readonly transport: "http" | "grpc";
  readonly operation: string;
  receiveStart: number;
  sendStart: number;
}

const WIRE_NAMES = { http: ["HTTP_RECV", "HTTP_SEND"], grpc: ["GRPC_WAITREAD", "GRPC_SEND"] } as const;

// Keeps one trace of a long stream or a large image within reason.
const MAX_TRACED_ELEMENTS = 1_000_000;

/** One sampled request, in the terms of Triton's trace file. */
export class RequestTrace {
  readonly id: number;
  readonly parentId: number | undefined;
  readonly model: string;
  readonly version: string;
  readonly requestId: string;
  readonly tensors: TracedTensor[] = [];
  errorCode: ErrorCode | undefined;
  readonly #group: TraceGroup;
  #steps: Readonly<Record<string, number>> = {};
  #wire: WireTimes | undefined;
  #sendEndMs = 0;
  #elementsLeft = MAX_TRACED_ELEMENTS;

  constructor(group: TraceGroup, request: InferRequest, version: string, parentId?: number) {
    this.#group = group;
    this.id = group.nextId();
    this.parentId = parentId;
    this.model = request.model;
    this.version = version;
    this.requestId = request.id;
    group.unfinished++;
    group.traces.push(this);
  }

  get traceHeaders(): TraceHeaders {
    return this.#group.traceHeaders;
  }

  /** Absent for a request that came through no port. */
  get wire(): WireTimes | undefined {
    return this.#wire;
  }

  /** On `clockMs()`, in order. Complete once the trace has reached its sink. */
  get timestamps(): { name: string; atMs: number }[] {
    if (!this.#group.withTimestamps) return [];
    const { REQUEST_START: startMs = 0, REQUEST_END: endMs = 0 } = this.#steps;
    let lastMs = startMs;
    const own = Object.entries(this.#steps)
      .filter(([, atMs]) => atMs)
      // A model process takes some of the times, and its clock may differ from ours by microseconds.
      .map(([name, atMs]) => ({ name, atMs: (lastMs = Math.min(Math.max(atMs, lastMs), endMs)) }));
    if (!this.#wire) return own;
    const { transport, receiveStart, sendStart } = this.#wire;
    const [receive, send] = WIRE_NAMES[transport];
    return [
      { name: `${receive}_START`, atMs: receiveStart },
      { name: `${receive}_END`, atMs: startMs },
      ...own,
      { name: "INFER_RESPONSE_COMPLETE", atMs: endMs },
      { name: `${send}_START`, atMs: sendStart || Math.min(endMs, this.#sendEndMs) },
      { name: `${send}_END`, atMs: this.#sendEndMs },
      // A caller that leaves is answered before its request ends.
    ].sort((a, b) => a.atMs - b.atMs);
  }

  /** The trace of an ensemble's step or a model's own call. */
  child(request: InferRequest, version: string): RequestTrace {
    return new RequestTrace(this.#group, request, version, this.id);
  }

  addTensors(activity: TracedTensor["activity"], tensors: Tensors): void {
    if (!this.#group.withTensors) return;
    for (const [name, tensor] of Object.entries(tensors)) {
      if (this.#elementsLeft < 0) return;
      this.#elementsLeft -= tensor.data.length;
      const data = this.#elementsLeft < 0 ? "(too large to trace)" : formatData(tensor);
      this.tensors.push({ activity, tensor: { name, data, shape: tensor.shape.join(), dtype: tensor.datatype } });
    }
  }

  /** Adds a front end's times. The trace then also waits for `closeWire`. */
  openWire(times: WireTimes): void {
    this.#wire = times;
    this.#group.unfinished++;
  }

  closeWire(endMs: number): void {
    this.#sendEndMs = endMs;
    this.#settle();
  }

  finish(startMs: number, times: JobTimes, endMs: number, errorCode?: ErrorCode): void {
    this.errorCode = errorCode;
    this.#steps = {
      REQUEST_START: startMs,
      QUEUE_START: times.queueStart,
      COMPUTE_START: times.computeStart,
      COMPUTE_INPUT_END: times.computeInputEnd,
      COMPUTE_OUTPUT_START: times.computeOutputStart,
      COMPUTE_END: times.computeEnd,
      REQUEST_END: endMs,
    };
    this.#settle();
  }

  #settle(): void {
    const group = this.#group;
    if (--group.unfinished === 0) group.flush(group.traces.splice(0));
  }
}

function formatData(tensor: Tensor): string {
  if (Array.isArray(tensor.data)) return tensor.data.map((bytes) => `"${Buffer.from(bytes).toString()}"`).join();
  return Array.from(tensor.datatype === "BOOL" ? tensor.data : plainValues(tensor)).join();
}
