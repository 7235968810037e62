/** Facts about a span. Numbers and short strings only: a trace must never keep a tensor or a request alive. */
export type SpanFacts = Readonly<Record<string, string | number | boolean>>;

/** A timed part of a traced call. Times are on `clockMs()`. */
export interface Span {
  /** This span as a W3C `traceparent` header, which carries the trace to the server. */
  readonly traceparent: string;
  /** The W3C `tracestate` header that goes with it, if there is one. */
  readonly tracestate?: string | undefined;
  /** Starts a span inside this one. */
  child(name: string, facts?: SpanFacts): Span;
  /** Adds a finished step, such as "encode", "network", "queue", "compute" or "decode", in this or another process. */
  record(name: string, startMs: number, endMs: number, facts?: SpanFacts, processId?: number): void;
  /** Ends the span. */
  end(facts?: SpanFacts): void;
}

/** Where a call's top span starts. */
export interface SpanOrigin {
  readonly side?: "client" | "server" | undefined;
  /** Absent for a call that crosses no socket. */
  readonly protocol?: "http" | "grpc" | undefined;
  /** The W3C `tracestate` header that came with the caller's `traceparent`. */
  readonly tracestate?: string | undefined;
}

/** Where spans start. `Tracer` is one. */
export interface SpanSource {
  /** Starts a call's top span, under a caller's `traceparent` if given. Returns nothing for a call not sampled. */
  startSpan(name: string, facts?: SpanFacts, traceparent?: string, origin?: SpanOrigin): Span | undefined;
  /** `false` while nobody would read a `traceparent` header, so that clients need not send one. */
  readonly propagates?: boolean;
  /** Called by a server that records into this source, and so reads that header. */
  attachServer?(): void;
}
