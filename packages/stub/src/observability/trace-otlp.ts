import {
  type Context,
  defaultTextMapGetter,
  ROOT_CONTEXT,
  SpanKind,
  SpanStatusCode,
  trace as traceApi,
  type Tracer,
} from "@opentelemetry/api";
import { ExportResultCode, getNumberFromEnv, W3CTraceContextPropagator } from "@opentelemetry/core";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { defaultResource, detectResources, envDetector, resourceFromAttributes } from "@opentelemetry/resources";
import {
  AlwaysOnSampler,
  BasicTracerProvider,
  BatchSpanProcessor,
  type SpanExporter,
} from "@opentelemetry/sdk-trace-base";
import { clockMs, conventionalAttributes, messageOf } from "@x/protocol/internal";
import type { Logger } from "@x/runtime/internal";
import type { RequestTrace, TraceSink } from "./request-trace.js";
import type { TraceOptions } from "./trace-settings.js";

const SCHEDULE_DELAY_MS = 1000;
// A shutdown waits this long for a collector that is down.
const EXPORT_TIMEOUT_MS = 3000;

/** Sends traces to an OpenTelemetry collector. Registers nothing globally, so the program's own SDK is left alone. */
export class OtlpSink implements TraceSink {
  readonly #provider: BasicTracerProvider;
  readonly #tracer: Tracer;
  readonly #propagator = new W3CTraceContextPropagator();

  constructor(options: TraceOptions, log: Logger) {
    const exporter = new OTLPTraceExporter({
      ...(options.url !== undefined && { url: options.url }),
      timeoutMillis:
        getNumberFromEnv("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT") ??
        getNumberFromEnv("OTEL_EXPORTER_OTLP_TIMEOUT") ??
        EXPORT_TIMEOUT_MS,
    });
    const { maxQueueSize, maxExportBatchSize, scheduleDelayMs } = options;
    const processor = new BatchSpanProcessor(loggingFailures(exporter, log), {
      ...(maxQueueSize !== undefined && { maxQueueSize }),
      ...(maxExportBatchSize !== undefined && { maxExportBatchSize }),
      scheduledDelayMillis: scheduleDelayMs ?? getNumberFromEnv("OTEL_BSP_SCHEDULE_DELAY") ?? SCHEDULE_DELAY_MS,
    });
    const resource = defaultResource()
      .merge(resourceFromAttributes({ "service.name": "xinfer" }))
      .merge(detectResources({ detectors: [envDetector] }))
      .merge(resourceFromAttributes({ ...options.resource }));
    // The server's trace settings have already picked these requests.
    this.#provider = new BasicTracerProvider({ resource, sampler: new AlwaysOnSampler(), spanProcessors: [processor] });
    this.#tracer = this.#provider.getTracer("xinfer");
  }

  write(traces: readonly RequestTrace[]): void {
    const caller = this.#propagator.extract(ROOT_CONTEXT, traces[0]?.traceHeaders ?? {}, defaultTextMapGetter);
    const contexts = new Map<number | undefined, Context>();
    const epochMs = Date.now() - clockMs();
    for (const trace of traces) {
      const { id, parentId, model, timestamps, errorCode } = trace;
      if (timestamps.length === 0) continue;
      const parent = contexts.get(parentId) ?? caller;
      const kind = parentId === undefined ? SpanKind.SERVER : SpanKind.INTERNAL;
      const startTime = epochMs + timestamps[0]!.atMs;
      const span = this.#tracer.startSpan(model, { kind, startTime, attributes: attributesOf(trace) }, parent);
      for (const { name, atMs } of timestamps) span.addEvent(name, epochMs + atMs);
      if (errorCode) span.setStatus({ code: SpanStatusCode.ERROR, message: errorCode });
      span.end(epochMs + timestamps.at(-1)!.atMs);
      contexts.set(id, traceApi.setSpan(parent, span));
    }
  }

  async close(): Promise<void> {
    // A last export that fails has been logged.
    await this.#provider.shutdown().catch(() => undefined);
  }
}

function attributesOf({ model, version, requestId, errorCode, wire }: RequestTrace) {
  return {
    "triton.model_name": model,
    "triton.model_version": version,
    ...(requestId && { "triton.request_id": requestId }),
    ...conventionalAttributes(wire?.operation ?? "", { protocol: wire?.transport, code: errorCode ?? "OK" }),
  };
}

/** The SDK reports a failed export only to its global diagnostics, which are off unless the program sets them up. */
function loggingFailures(exporter: SpanExporter, log: Logger): SpanExporter {
  return {
    export: (spans, done) =>
      exporter.export(spans, (result) => {
        if (result.code !== ExportResultCode.SUCCESS)
          log.error(`Could not export ${spans.length} spans: ${messageOf(result.error)}`);
        done(result);
      }),
    shutdown: () => exporter.shutdown(),
  };
}
