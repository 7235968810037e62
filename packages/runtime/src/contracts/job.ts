import type { CallContext, InferenceError, InferRequest, Parameters, Tensors } from "@x/protocol";

/** The W3C trace headers of a request. A model passes them on to continue the trace. */
export type TraceContext = { readonly traceparent: string; readonly tracestate?: string };

/** A call as the server sees it. */
export interface ServerCall extends CallContext {
  /** The job on whose behalf this call is made, for a model's own call or an ensemble's step. */
  readonly parent?: Job | undefined;
  /** Outputs that the request names, but that its model may leave out. An ensemble sets this for its steps. */
  readonly optionalOutputs?: readonly string[] | undefined;
  /** The W3C trace headers for the model to see, when they are not those of `span` or `headers`. */
  readonly traceContext?: TraceContext | undefined;
  /** Whether the caller can take a decoupled model's error as one response. For any other, it ends the request. */
  readonly takesErrors?: boolean | undefined;
  /** Cuts the caller's connection, for an injected fault. Absent where there is no socket. */
  readonly dropConnection?: (() => void) | undefined;
  /**
   * Given by a caller whose inputs share their memory with nothing else. The core frees the large ones, and on
   * success lists here the memory of the outputs that it does not keep, for the caller to free once it has sent them.
   */
  readonly spent?: ArrayBufferLike[] | undefined;
}

/** The trace that a call is part of: its own span's, its caller's, or that of the job that it is made for. */
export function traceContextOf(call: ServerCall): TraceContext | undefined {
  if (call.traceContext) return call.traceContext;
  const inherited = call.parent && traceContextOf(call.parent.call);
  const traceparent = call.span?.traceparent || call.headers?.["traceparent"];
  if (!traceparent) return inherited;
  const tracestate = call.headers?.["tracestate"] ?? inherited?.tracestate;
  return tracestate ? { traceparent, tracestate } : { traceparent };
}

/** One response of a model. Its tensors belong to the receiver: the model can no longer change them. */
export interface JobResponse {
  readonly outputs: Tensors;
  readonly parameters: Parameters;
  /** From a decoupled model: an error in place of outputs, which does not end the request. */
  readonly error?: InferenceError | undefined;
}

/** When a job passed each step, on `clockMs()`; 0 until it has. */
export interface JobTimes {
  queueStart: number;
  /** Set by the scheduler, when the job leaves the queue. */
  computeStart: number;
  /** Set by the instance, when the model's own code starts. */
  computeInputEnd: number;
  /** Set by the instance, when the model's own code has ended. */
  computeOutputStart: number;
  /** Set by the scheduler, before it passes `finish` on. */
  computeEnd: number;
}

/** The times of a job that has passed no step. */
export function newJobTimes(): JobTimes {
  return { queueStart: 0, computeStart: 0, computeInputEnd: 0, computeOutputStart: 0, computeEnd: 0 };
}

/** One request on its way through a scheduler to an instance. Schedulers may wrap a job, or join several into one. */
export interface Job {
  /** Validated, with inputs in ordinary memory that the server owns, in the shapes that the model sees. */
  readonly request: InferRequest;
  /** The outputs that are wanted. */
  readonly outputNames: readonly string[];
  /** The first dimension for a batching model, and otherwise 1. */
  readonly batchSize: number;
  readonly call: ServerCall;
  readonly times: JobTimes;
  /** The jobs that this one stands for, when it is a joined batch. */
  readonly members?: readonly Job[] | undefined;
  /**
   * Passes a response on. Throws when the outputs are wrong, and the sender then finishes the job with that error.
   * Returns a promise, which never rejects, when the reader is behind: the model waits for it.
   */
  send(response: JobResponse): Promise<void> | undefined;
  /** Called once the inputs have been copied to a model process. It frees those that nothing else can still read. */
  releaseInputs?(): void;
  /** Set when `send` has copied the outputs by the time that it returns, so that they may be views of a batch's. */
  readonly copiesOutputs?: boolean | undefined;
  /** Ends the job. Only the first call counts, and it never throws. */
  finish(error?: InferenceError): void;
  /** On iterative sequences: called in place of `finish`, to put the request back in the queue. */
  readonly reschedule?: (() => void) | undefined;
}
