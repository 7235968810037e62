import { Cancellation, type Span } from "@x/protocol";
import { type ServerCall, type TraceContext, traceContextOf } from "../contracts/job.js";

/** One call that stands for several. */
export interface JoinedCall {
  readonly call: ServerCall;
  readonly stopListening: () => void;
}

/** Joins calls: cancelled when all of them are, with the latest deadline, and traced into each trace. */
export function joinCalls(calls: readonly ServerCall[]): JoinedCall {
  const cancellation = new Cancellation();
  const spans: Span[] = [];
  let traceContext: TraceContext | undefined;
  let wanted = calls.length;
  let deadlineMs = 0;
  const removers = calls.map((call) => {
    deadlineMs = Math.max(deadlineMs, call.deadlineMs ?? Infinity);
    traceContext ??= traceContextOf(call);
    if (call.span) spans.push(call.span);
    return call.cancellation.onCancel((reason) => {
      if (--wanted === 0) cancellation.cancel(reason);
    });
  });
  return {
    call: {
      cancellation,
      traceContext,
      deadlineMs: deadlineMs === Infinity ? undefined : deadlineMs,
      span: spans.length > 1 ? joinSpans(spans) : spans[0],
    },
    stopListening: () => removers.forEach((remove) => remove()),
  };
}

function joinSpans(spans: readonly Span[]): Span {
  return {
    traceparent: spans[0]!.traceparent,
    child: (name, facts) => joinSpans(spans.map((span) => span.child(name, facts))),
    record: (...step) => spans.forEach((span) => span.record(...step)),
    end: (facts) => spans.forEach((span) => span.end(facts)),
  };
}
