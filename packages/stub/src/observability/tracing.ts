import { parseTraceparent } from "@x/client/internal";
import type { InferRequest, SpanSource, TraceSettingValues } from "@x/protocol";
import type { Logger, ServerCall } from "@x/runtime/internal";
import { RequestTrace, type TraceGroup, type TraceSink, type WireTimes } from "./request-trace.js";
import { TraceFile } from "./trace-file.js";
import { readTraceChanges, type TraceOptions, type ActiveTraceSettings, writeTraceSettings } from "./trace-settings.js";
import { WireSpan } from "./wire-span.js";

/** One model's overrides, or the global settings, with the number of requests seen under them. */
interface Scope<Settings> {
  readonly settings: Settings;
  seen: number;
}

/** Decides which requests are traced, under the settings that clients can read and change. */
export class Tracing {
  readonly #options: TraceOptions;
  readonly #log: Logger;
  readonly #initial: ActiveTraceSettings = { level: ["OFF"], rate: 1000, count: -1, logFrequency: 0 };
  readonly #global: Scope<ActiveTraceSettings> = { settings: { ...this.#initial }, seen: 0 };
  readonly #models = new Map<string, Scope<Partial<ActiveTraceSettings>>>();
  readonly #byCall = new WeakMap<ServerCall, RequestTrace>();
  #sink: TraceSink | undefined;
  #lastId = 0;

  constructor(options: TraceOptions, log: Logger) {
    const { level, mode, file } = (this.#options = options);
    this.#log = log;
    if (mode !== "opentelemetry" && file) this.#sink = new TraceFile(file, log);
    this.update("", writeTraceSettings({ ...options, level: level && [level].flat() }));
    Object.assign(this.#initial, this.#global.settings);
  }

  /** Loads OpenTelemetry's SDK if it is to be used, which takes too long to do for every server. */
  async open(): Promise<void> {
    if (this.#options.mode !== "opentelemetry") return;
    const { OtlpSink } = await import("./trace-otlp.js");
    this.#sink = new OtlpSink(this.#options, this.#log);
  }

  /** Applies all of `values` or none, to one model or to all (`""`), and gives the settings then in force. */
  update(model: string, values: TraceSettingValues): TraceSettingValues {
    const changes = readTraceChanges(values);
    const { mode = "triton", file = "", url = defaultCollector() } = this.#options;
    if (mode === "triton" && !file && changes.level && changes.level[0] !== "OFF") {
      this.#log.warn(
        "Nothing is traced: the server has no trace file. Start it with --trace-config triton,file=<path>",
      );
    }
    const scope = model ? (this.#models.get(model) ?? { settings: {}, seen: 0 }) : this.#global;
    for (const name of Object.keys(changes) as (keyof ActiveTraceSettings)[]) {
      const value = changes[name] ?? (model ? undefined : this.#initial[name]);
      if (value === undefined) delete (scope.settings as Partial<ActiveTraceSettings>)[name];
      else Object.assign(scope.settings, { [name]: value });
      scope.seen = 0;
    }
    if (model && Object.keys(scope.settings).length > 0) this.#models.set(model, scope);
    else this.#models.delete(model);
    const { log_frequency = [], ...common } = writeTraceSettings({ ...this.#global.settings, ...scope.settings });
    return {
      ...common,
      ...(mode === "triton" ? { log_frequency, trace_file: [file] } : { url: [url] }),
      trace_mode: [mode],
    };
  }

  /** The tracer for a front end: the server's own, which is also read for timestamps if there is a place for them. */
  spansFor(transport: WireTimes["transport"], tracer: SpanSource | undefined): SpanSource | undefined {
    if (!this.#sink && !tracer) return undefined;
    return {
      startSpan: (name, facts, traceparent, origin) => {
        const span = tracer?.startSpan(name, facts, traceparent, { ...origin, side: "server", protocol: transport });
        return this.#sink ? new WireSpan(transport, name, span) : span;
      },
    };
  }

  /** Starts a request's trace, if it is sampled or is made for a request that is. */
  start(request: InferRequest, version: string, call: ServerCall): RequestTrace | undefined {
    if (!this.#sink) return undefined;
    const trace = call.parent
      ? this.#byCall.get(call.parent.call)?.child(request, version)
      : this.#sample(request, version, call, this.#sink);
    if (trace) this.#byCall.set(call, trace);
    return trace;
  }

  async close(): Promise<void> {
    await this.#sink?.close();
  }

  #sample(request: InferRequest, version: string, { headers }: ServerCall, sink: TraceSink): RequestTrace | undefined {
    const own = this.#models.get(request.model);
    const { level, rate, count, logFrequency } = { ...this.#global.settings, ...own?.settings };
    if (level[0] === "OFF") return undefined;
    const traceparent = headers?.["traceparent"];
    if (rate !== 0 && count !== 0 && ++(own ?? this.#global).seen % rate === 0) {
      if (count > 0) (own?.settings.count === undefined ? this.#global : own).settings.count = count - 1;
    } else if (this.#options.mode !== "opentelemetry" || !parseTraceparent(traceparent)?.sampled) {
      // A caller's sampled trace would have a hole in it, so rate and count do not apply to its requests.
      return undefined;
    }
    const group: TraceGroup = {
      withTimestamps: level.includes("TIMESTAMPS"),
      withTensors: level.includes("TENSORS"),
      traceHeaders: { traceparent, tracestate: headers?.["tracestate"] },
      traces: [],
      unfinished: 0,
      nextId: () => ++this.#lastId,
      flush: (traces) => sink.write(traces, logFrequency),
    };
    return new RequestTrace(group, request, version);
  }
}

/** Where the exporter posts when it is given no `url`, for the settings that clients read. */
function defaultCollector(): string {
  const { OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: route, OTEL_EXPORTER_OTLP_ENDPOINT: base } = process.env;
  return route || `${(base || "http://localhost:4318").replace(/\/$/, "")}/v1/traces`;
}
