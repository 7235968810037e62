import { InferenceError, type Span, type SpanFacts, type SpanSource } from "@x/protocol";
import { clockMs, messageOf } from "@x/protocol/internal";
import { checkCount, checkFlag, checkOptionNames, wrongValue } from "../options/check.js";
import { processId as ownProcessId, writeFile } from "../platform/index.js";
import { toTraceEvents, type TraceEvent } from "./chrome-trace.js";
import { Recorder, type TraceKey } from "./recorder.js";
import { formatTraceparent, parseTraceparent } from "./traceparent.js";

/** The options of a {@link Tracer}. */
export interface TracerOptions {
  /** How many events are kept. Beyond that, the oldest are dropped. 100,000 by default. */
  readonly maxEvents?: number | undefined;
  /** The share of calls to record, from 0 to 1. Below 1, a caller's `traceparent` decides for its call. 1 by default. */
  readonly sampleRate?: number | undefined;
  /** Whether calls carry a `traceparent` header. By default they do once this tracer has been given to `serve`. */
  readonly propagate?: boolean | undefined;
}

const OPTION_NAMES = new Set(["maxEvents", "sampleRate", "propagate"]);

class RecordedSpan implements Span {
  readonly #recorder: Recorder;
  readonly #name: string;
  readonly #trace: TraceKey;
  readonly #startMs = clockMs();
  readonly #facts: SpanFacts | undefined;
  #traceparent: string | undefined;
  #ended = false;

  constructor(recorder: Recorder, name: string, trace: TraceKey, facts: SpanFacts | undefined) {
    this.#recorder = recorder;
    this.#name = name;
    this.#trace = trace;
    this.#facts = facts;
  }

  get traceparent(): string {
    const recorder = this.#recorder;
    return (this.#traceparent ??= formatTraceparent(recorder.traceId(this.#trace), recorder.nextSpanId(), true));
  }

  child(name: string, facts?: SpanFacts): Span {
    return new RecordedSpan(this.#recorder, name, this.#trace, facts);
  }

  record(name: string, startMs: number, endMs: number, facts?: SpanFacts, processId = ownProcessId): void {
    this.#recorder.add(name, this.#trace, startMs, endMs, processId, facts);
  }

  end(facts?: SpanFacts): void {
    if (this.#ended) return;
    this.#ended = true;
    this.#recorder.add(this.#name, this.#trace, this.#startMs, clockMs(), ownProcessId, this.#facts, facts);
  }
}

/**
 * Records where the time of each call goes, across clients, a server and its model processes. It keeps numbers and
 * short strings only, so switching it on changes no result and no object's lifetime.
 * @example
 * const tracer = new Tracer();
 * const client = new GrpcClient(address, { tracer });
 * await tracer.save("trace.json");
 */
export class Tracer implements SpanSource {
  readonly #recorder: Recorder;
  readonly #sampleRate: number;
  #propagate: boolean | undefined;

  constructor(options: TracerOptions = {}) {
    checkOptionNames(options, OPTION_NAMES, "Tracer");
    const { maxEvents = 100_000, sampleRate = 1 } = options;
    if (typeof sampleRate !== "number" || !(sampleRate >= 0 && sampleRate <= 1)) {
      throw wrongValue("sampleRate", "a number from 0 to 1", sampleRate);
    }
    this.#recorder = new Recorder(checkCount(maxEvents, "maxEvents"));
    this.#sampleRate = sampleRate;
    if (options.propagate !== undefined) this.#propagate = checkFlag(options.propagate, "propagate");
  }

  /** Whether calls carry a `traceparent` header, which costs more than the rest of tracing. */
  get propagates(): boolean {
    return this.#propagate ?? false;
  }

  /** `serve` calls this, so that its side of each call joins the client's. */
  attachServer(): void {
    this.#propagate ??= true;
  }

  /** How many old events have been dropped because the buffer was full. */
  get droppedEvents(): number {
    return this.#recorder.dropped;
  }

  startSpan(name: string, facts?: SpanFacts, traceparent?: string): Span | undefined {
    const parent = parseTraceparent(traceparent);
    const rate = this.#sampleRate;
    if (rate === 0 || (rate < 1 && !(parent?.sampled ?? Math.random() < rate))) return undefined;
    const recorder = this.#recorder;
    return new RecordedSpan(recorder, name, parent?.traceId ?? recorder.nextTrace(), facts);
  }

  /** What has been recorded, in Chrome's trace format. */
  toJSON(): { traceEvents: TraceEvent[] } {
    return { traceEvents: toTraceEvents(this.#recorder.records) };
  }

  /** Writes what has been recorded to a file that Perfetto opens. Recording goes on. */
  async save(path: string | URL): Promise<void> {
    const text = JSON.stringify(this);
    await writeFile(path, text).catch((cause: unknown) => {
      throw new InferenceError("FAILED_PRECONDITION", `cannot save the trace: ${messageOf(cause)}`, { cause });
    });
  }

  /** Forgets what has been recorded. */
  clear(): void {
    this.#recorder.clear();
  }
}
