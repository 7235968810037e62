import { checkOptionNames, wrongValue } from "@x/client/internal";
import { invalidArgument, isRecord, quote } from "@x/protocol/internal";
import type { ServerTlsOptions } from "../contracts/service.js";
import type { GrpcServerOptions } from "../frontends/grpc/index.js";
import type { MetricsOptions } from "../observability/model-metrics.js";
import type { TraceOptions } from "../observability/trace-settings.js";
import type { ServeOptions } from "./options.js";

type ValueRule = readonly [expected: string, fits: (value: unknown) => boolean];
/** What one option may be: a value, or a group of options of which some are required. */
type Rule = ValueRule | { readonly group: Readonly<Record<string, Rule>>; readonly required: readonly string[] };

const group = <Options>(rules: Record<keyof Options, Rule>, ...required: (keyof Options & string)[]): Rule => ({
  group: rules,
  required,
});
const whole = (least: number, most = 2 ** 31 - 1): ValueRule => [
  `a whole number from ${least} to ${most}`,
  (value) => Number.isInteger(value) && (value as number) >= least && (value as number) <= most,
];
const oneOf = (...choices: string[]): ValueRule => [
  `one of ${choices.map((choice) => `"${choice}"`).join(", ")}`,
  (value) => choices.includes(value as string),
];
const listOf = (expected: string, fits: (item: unknown) => boolean): ValueRule => [
  expected,
  (value) => Array.isArray(value) && value.every(fits),
];
const hasMethod = (value: unknown, name: string) => isRecord(value) && typeof value[name] === "function";
const isString = (value: unknown) => typeof value === "string";
const isPath = (value: unknown) =>
  value instanceof URL ? value.protocol === "file:" : isString(value) && value !== "" && !/^\w+:\/\//.test(value);
/** A Map or a promise would read as empty. */
const isKeyed = (value: unknown): value is object =>
  isRecord(value) && !(Symbol.iterator in value || value instanceof Promise);

const BOOLEAN: Rule = ["true or false", (value) => typeof value === "boolean"];
const STRING: Rule = ["a string", isString];
/** For a value that holds secrets, which an error here would quote. */
const CHECKED_WHERE_USED: Rule = ["", () => true];
const PORT = whole(0, 65_535);
const HOST: Rule = [
  "a name or an IP address without a port",
  (value) => isString(value) && /^[^/]+$/.test(value) && !/^([^:]*|\[.*\]):\d+$/.test(value),
];
const PATTERN: Rule = ["a regular expression", (value) => isString(value) || value instanceof RegExp];
const PEM: Rule = [
  "the contents of a PEM file",
  (value) => value instanceof Uint8Array || (isString(value) && value.includes("-----BEGIN")),
];
const TLS = group<ServerTlsOptions>({ cert: PEM, key: PEM, ca: PEM, requireClientCertificate: BOOLEAN }, "cert", "key");
const METRICS = group<MetricsOptions>({
  counterLatencies: BOOLEAN,
  histogramLatencies: BOOLEAN,
  summaryLatencies: BOOLEAN,
  summaryQuantiles: listOf(
    "a list of numbers from 0 to 1",
    (item) => typeof item === "number" && item >= 0 && item <= 1,
  ),
  cpu: BOOLEAN,
  intervalMs: whole(1),
});
const TRACE = group<TraceOptions>({
  level: ["a level or a list of levels", (value) => [value].flat().every(isString)],
  rate: whole(0, 2 ** 32 - 1),
  count: whole(-1),
  logFrequency: whole(0, 2 ** 32 - 1),
  mode: oneOf("triton", "opentelemetry"),
  file: STRING,
  url: ["an http or https URL", (value) => isString(value) && /^https?:\/\//.test(value) && URL.canParse(value)],
  resource: ["an object of strings", (value) => isKeyed(value) && Object.values(value).every(isString)],
  maxQueueSize: whole(1),
  maxExportBatchSize: whole(1),
  scheduleDelayMs: whole(0),
});
const GRPC = group<GrpcServerOptions>({
  keepAliveTimeMs: whole(0),
  keepAliveTimeoutMs: whole(0),
  maxConnectionAgeMs: whole(0),
  maxConnectionAgeGraceMs: whole(0),
  flowControlWindowBytes: whole(65_535),
  responseCompression: oneOf("none", "low", "medium", "high"),
});

const RULES: Readonly<Record<keyof ServeOptions, Rule>> = {
  repository: ["the path of a local folder, or a list of them", (value) => [value].flat().every(isPath)],
  models: ["an object of models by name", (value) => isKeyed(value) && !Object.hasOwn(value, "")],
  modelControlMode: oneOf("none", "explicit", "poll"),
  loadModels: listOf("a list of names", isString),
  repositoryPollMs: whole(0),
  exitOnError: BOOLEAN,
  strictReadiness: BOOLEAN,
  autoCompleteConfig: BOOLEAN,
  modelConfigName: ["a name without slashes", (value) => typeof value === "string" && /^[^/\\]+$/.test(value)],
  modelNamespacing: BOOLEAN,
  modelLoadConcurrency: whole(1),
  modelLoadRetryCount: whole(0),
  defaultMaxBatchSize: whole(0),
  loadTimeoutMs: whole(0),
  executionTimeoutMs: whole(0),
  exitTimeoutMs: whole(0),
  drainSequences: BOOLEAN,
  allowClientShm: BOOLEAN,
  cacheBytes: whole(0, Number.MAX_SAFE_INTEGER),
  id: STRING,
  limits: ["an object", isKeyed],
  metrics: METRICS,
  trace: TRACE,
  tracer: ["a Tracer", (value) => hasMethod(value, "startSpan")],
  record: ["true, false or a number of requests", (value) => typeof value === "boolean" || whole(1)[1](value)],
  host: HOST,
  httpAddress: HOST,
  grpcAddress: HOST,
  metricsAddress: HOST,
  httpPort: PORT,
  grpcPort: PORT,
  metricsPort: PORT,
  allowHttp: BOOLEAN,
  allowGrpc: BOOLEAN,
  allowMetrics: BOOLEAN,
  tls: TLS,
  httpTls: TLS,
  grpcTls: TLS,
  httpHeaderForwardPattern: PATTERN,
  grpcHeaderForwardPattern: PATTERN,
  corsOrigins: listOf("a list of origins", isString),
  httpRestrictedApis: CHECKED_WHERE_USED,
  grpcRestrictedProtocols: CHECKED_WHERE_USED,
  httpMaxInputBytes: whole(1, Number.MAX_SAFE_INTEGER),
  grpc: GRPC,
  logger: [
    "a function, or an object such as console with some of debug, info, warn and error",
    (value) => typeof value === "function" || ["debug", "info", "warn", "error"].some((name) => hasMethod(value, name)),
  ],
  logStream: ["a stream, such as process.stderr", (value) => hasMethod(value, "write")],
  logFile: STRING,
  logFormat: oneOf("default", "ISO8601", "json"),
  logVerbose: whole(0),
  logInfo: BOOLEAN,
  logWarning: BOOLEAN,
  logError: BOOLEAN,
};

/** Names that no spelling check would connect with the right option. */
const OTHER_NAMES = { modelRepository: "repository", controlMode: "modelControlMode", port: "httpPort or grpcPort" };

/** Refuses an option that does not exist, at any depth, and a value that cannot be meant. */
export function checkOptions(options: ServeOptions): void {
  for (const [name, meant] of Object.entries(OTHER_NAMES)) {
    if (isRecord(options) && options[name] !== undefined)
      throw invalidArgument(`serve() has no option ${quote(name)}; did you mean ${meant}?`);
  }
  check(options, group<ServeOptions>(RULES), "");
}

function check(value: unknown, rule: Rule, path: string): void {
  if (!("group" in rule)) {
    const [expected, fits] = rule;
    if (fits(value)) return;
    // An error is often logged, and a key must not be.
    throw path.endsWith(".key") ? invalidArgument(`${path} must be ${expected}`) : wrongValue(path, expected, value);
  }
  checkOptionNames(value, new Set(Object.keys(rule.group)), path || "serve()");
  for (const [name, inner] of Object.entries(rule.group)) {
    const given = (value as Record<string, unknown>)[name];
    if (given !== undefined || rule.required.includes(name)) check(given, inner, path ? `${path}.${name}` : name);
  }
}
