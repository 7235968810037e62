import {
  type Attributes,
  type Context,
  context,
  createTraceState,
  isSpanContextValid,
  type Span as ApiSpan,
  SpanKind,
  SpanStatusCode,
  trace,
  TraceFlags,
  type Tracer as ApiTracer,
} from "@opentelemetry/api";
import type { Span, SpanFacts, SpanSource } from "@x/protocol";
import { clockMs, conventionalAttributes } from "@x/protocol/internal";
import { checkOptionNames } from "../options/check.js";
import { formatTraceparent, parseTraceparent } from "./traceparent.js";

/** The options of {@link openTelemetry}. */
export interface OpenTelemetryOptions {
  /** By default, one from the global provider. */
  readonly tracer?: ApiTracer | undefined;
  /** The kind of each call's top span. By default `SpanKind.CLIENT` in a client and `SpanKind.SERVER` in a server. */
  readonly kind?: SpanKind | undefined;
}

const OPTION_NAMES = new Set(["tracer", "kind"]);

/**
 * Reports each call as an OpenTelemetry span under the active one, and sends its trace context to the server.
 * @example new GrpcClient(address, { tracer: openTelemetry() });
 */
export function openTelemetry(options: OpenTelemetryOptions = {}): SpanSource {
  checkOptionNames(options, OPTION_NAMES, "openTelemetry");
  const { tracer = trace.getTracer("xinfer"), kind } = options;
  return {
    startSpan(name, facts, traceparent, { side, protocol, tracestate } = {}) {
      const epochOffsetMs = Date.now() - clockMs();
      const settings = {
        kind: kind ?? (side === "server" ? SpanKind.SERVER : SpanKind.CLIENT),
        attributes: toAttributes(facts),
        startTime: epochOffsetMs + clockMs(),
      };
      const span = tracer.startSpan(name, settings, parentContext(traceparent, tracestate));
      // A span that is not sampled still carries its decision to the server. One without an SDK has nothing to carry.
      if (!isSpanContextValid(span.spanContext())) return undefined;
      return bridge(tracer, span, epochOffsetMs, (outcome) => conventionalAttributes(name, { ...outcome, protocol }));
    },
  };
}

function parentContext(traceparent: string | undefined, tracestate: string | undefined): Context {
  const parent = parseTraceparent(traceparent);
  if (!parent) return context.active();
  const { traceId, spanId, sampled } = parent;
  const traceFlags = sampled ? TraceFlags.SAMPLED : TraceFlags.NONE;
  const state = tracestate ? { traceState: createTraceState(tracestate) } : {};
  return trace.setSpanContext(context.active(), { traceId, spanId, traceFlags, isRemote: true, ...state });
}

function bridge(
  tracer: ApiTracer,
  span: ApiSpan,
  epochOffsetMs: number,
  describeEnd?: (outcome: { code: string; address: string }) => Attributes,
): Span {
  const { traceId, spanId, traceFlags, traceState } = span.spanContext();
  const inside = trace.setSpan(context.active(), span);
  const start = (name: string, startMs: number, attributes: Attributes): ApiSpan =>
    tracer.startSpan(name, { attributes, startTime: epochOffsetMs + startMs }, inside);
  return {
    traceparent: formatTraceparent(traceId, spanId, (traceFlags & TraceFlags.SAMPLED) !== 0),
    tracestate: traceState?.serialize(),
    child: (name, facts) => bridge(tracer, start(name, clockMs(), toAttributes(facts)), epochOffsetMs),
    record(name, startMs, endMs, facts, processId) {
      if (!span.isRecording()) return;
      const attributes = toAttributes(facts);
      if (processId !== undefined) attributes["process.pid"] = processId;
      start(name, startMs, attributes).end(epochOffsetMs + endMs);
    },
    end(facts) {
      const code = String(facts?.["error"] ?? facts?.["code"] ?? "OK");
      span.setAttributes({
        ...toAttributes(facts),
        ...describeEnd?.({ code, address: String(facts?.["address"] ?? "") }),
      });
      if (code !== "OK") span.setStatus({ code: SpanStatusCode.ERROR, message: code });
      span.end(epochOffsetMs + clockMs());
    },
  };
}

function toAttributes(facts: SpanFacts = {}): Attributes {
  return Object.fromEntries(Object.entries(facts).map(([name, value]) => [`xinfer.${name}`, value]));
}
