import { invalidArgument } from "@x/protocol/internal";
import type { ApiName, ApiRestriction } from "@x/stub";
import { InvalidArgumentError } from "commander";
import { oneOf, parseBoolean, wholeNumber } from "../../values.js";
import type { Draft } from "./draft.js";

type Appliers = Readonly<Record<string, (value: string, draft: Draft) => unknown>>;

/** Takes `[scope,]name=value` apart. */
function split(text: string): { scope: string; name: string; value: string } {
  const [, scope = "", name, value] = /^(?:([^,=]*),)?([^,=]+)=(.*)$/s.exec(text) ?? [];
  if (name === undefined || value === undefined)
    throw new InvalidArgumentError("Use <setting>=<value>, or <scope>,<setting>=<value>.");
  return { scope, name, value };
}

function apply(appliers: Appliers, name: string, value: string, draft: Draft): void {
  if (!Object.hasOwn(appliers, name))
    throw new InvalidArgumentError(`Its settings are ${Object.keys(appliers).join(", ")}.`);
  appliers[name]!(value, draft);
}

/** `--backend-config`. Most settings tune parts of Triton that this server does not have. */
export function applyBackendConfig(text: string, draft: Draft): void {
  const { scope, name, value } = split(text);
  if (name === "default-max-batch-size" && (scope === "" || scope === "onnxruntime"))
    draft.options.defaultMaxBatchSize = wholeNumber()(value);
  else draft.ignored.add(`--backend-config=${scope && `${scope},`}${name}`);
}

/** `<api>,<api>:<key>=<value>`. The server checks the parts. */
export function parseRestriction(flag: string, text: string): ApiRestriction {
  const [, apis, key, value] = /^([^:=]+):([^=]+)=(.+)$/s.exec(text) ?? [];
  // Commander's own error would print the secret.
  if (apis === undefined || key === undefined || value === undefined)
    throw invalidArgument(`${flag} must be <apis>:<key>=<value>, such as model-repository,trace:admin-key=secret`);
  return { apis: apis.split(",").map((api) => api.trim() as ApiName), key, value };
}

/** `--cache-config`. */
export function applyCacheConfig(text: string, draft: Draft): void {
  const { scope, name, value } = split(text);
  if (scope !== "local" || name !== "size") throw new InvalidArgumentError("The only cache is local,size=<bytes>.");
  draft.options.cacheBytes = wholeNumber()(value);
}

const METRICS: Appliers = {
  counter_latencies: (value, { options }) => (options.metrics.counterLatencies = parseBoolean(value)),
  histogram_latencies: (value, { options }) => (options.metrics.histogramLatencies = parseBoolean(value)),
  summary_latencies: (value, { options }) => (options.metrics.summaryLatencies = parseBoolean(value)),
  summary_quantiles: (value, { options }) => (options.metrics.summaryQuantiles = value.split(",").map(parseQuantile)),
};

/** `--metrics-config`. */
export function applyMetricsConfig(text: string, draft: Draft): void {
  const { name, value } = split(text);
  apply(METRICS, name, value, draft);
}

/** Triton's `quantile:error`. The error is left to the library. */
function parseQuantile(text: string): number {
  const quantile = Number(/^([\d.]+)(:[\d.]+)?$/.exec(text.trim())?.[1]);
  if (quantile >= 0 && quantile <= 1) return quantile;
  throw new InvalidArgumentError("Use quantiles from 0 to 1, such as 0.5:0.05,0.99:0.001.");
}

const traceLevel = oneOf("OFF", "TIMESTAMPS", "TENSORS");
const TRACE: Appliers = {
  level: (value, { options: { trace } }) => (trace.level = [trace.level ?? [], traceLevel(value)].flat()),
  rate: (value, { options }) => (options.trace.rate = wholeNumber()(value)),
  count: (value, { options }) => (options.trace.count = wholeNumber(-1)(value)),
  mode: (value, { options }) => (options.trace.mode = oneOf("triton", "opentelemetry")(value)),
  "triton,file": (value, { options }) => (options.trace.file = value),
  "triton,log-frequency": (value, { options }) => (options.trace.logFrequency = wholeNumber()(value)),
  "opentelemetry,url": (value, { options }) => (options.trace.url = value),
  "opentelemetry,resource": (value, { options: { trace } }) =>
    (trace.resource = { ...trace.resource, ...parseAttribute(value) }),
  "opentelemetry,bsp_max_queue_size": (value, { options }) => (options.trace.maxQueueSize = wholeNumber(1)(value)),
  "opentelemetry,bsp_max_export_batch_size": (value, { options }) =>
    (options.trace.maxExportBatchSize = wholeNumber(1)(value)),
  "opentelemetry,bsp_schedule_delay": (value, { options }) => (options.trace.scheduleDelayMs = wholeNumber()(value)),
};

function parseAttribute(text: string): Record<string, string> {
  const [, key, value] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
  if (key === undefined || value === undefined)
    throw new InvalidArgumentError("Use opentelemetry,resource=<key>=<value>, such as service.name=search.");
  return { [key]: value };
}

/** `--trace-config`. */
export function applyTraceConfig(text: string, draft: Draft): void {
  const { scope, name, value } = split(text);
  const setting = scope ? `${scope},${name}` : name;
  if (scope === "opentelemetry" && !Object.hasOwn(TRACE, setting)) draft.ignored.add(`--trace-config=${setting}`);
  else apply(TRACE, setting, value, draft);
}
