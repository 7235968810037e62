import { Cancellation, type InferenceError, type InferRequest, type Tensors } from "@x/protocol";
import { totalByteSize } from "@x/protocol/internal";
import { SendWindow, type WindowTotal } from "../channel/credit.js";
import type { ChannelEnd } from "../channel/endpoint.js";
import type { JobMessage } from "../channel/messages.js";
import { type Job, type JobResponse, newJobTimes, type ServerCall, type TraceContext } from "../contracts/job.js";

const NO_STATES: Tensors = {};
/** Shared by all the jobs of this process, so that many slow readers cannot each have a full window waiting. */
const OUTSTANDING: WindowTotal = { weight: 0 };

/** A job of the host's, as the runner in a model process sees it. */
export class ReceivedJob implements Job {
  readonly id: number;
  readonly request: InferRequest;
  readonly outputNames: readonly string[];
  readonly batchSize: number;
  readonly call: ServerCall;
  readonly times = newJobTimes();
  readonly reschedule: (() => void) | undefined;
  readonly copiesOutputs = true;
  readonly window = new SendWindow(OUTSTANDING);
  readonly #link: ChannelEnd;
  readonly #decoupled: boolean;
  #hasEnded = false;

  constructor(message: JobMessage, link: ChannelEnd, decoupled: boolean) {
    const traceContext = message.trace ? readTrace(message.trace) : undefined;
    this.id = message.id;
    this.request = message.request;
    this.outputNames = message.outputNames;
    this.batchSize = message.batchSize;
    this.call = { cancellation: new Cancellation(), deadlineMs: message.deadlineMs, traceContext };
    this.reschedule = message.reschedulable ? () => this.#end(undefined, true) : undefined;
    this.#link = link;
    this.#decoupled = decoupled;
  }

  send({ outputs, parameters, error }: JobResponse, states = NO_STATES): Promise<void> | undefined {
    this.#link.send({ type: "response", id: this.id, error, model: "", version: "", parameters, outputs, states });
    if (!this.#decoupled) return undefined;
    this.#link.flushPromptly();
    return this.window.spend(totalByteSize(outputs));
  }

  finish(error?: InferenceError): void {
    this.#end(error, false);
  }

  #end(error: InferenceError | undefined, rescheduled: boolean): void {
    if (this.#hasEnded) return;
    this.#hasEnded = true;
    const { computeInputEnd: startMs, computeOutputStart: endMs } = this.times;
    this.#link.send({ type: "end", id: this.id, error, rescheduled, startMs, endMs });
    this.window.open();
  }
}

/** A trace is never worth a request, so text that is not a context counts as none. */
function readTrace(json: string): TraceContext | undefined {
  try {
    const { traceparent, tracestate } = JSON.parse(json) as Partial<TraceContext>;
    if (!traceparent) return undefined;
    return tracestate ? { traceparent, tracestate } : { traceparent };
  } catch {
    return undefined;
  }
}
