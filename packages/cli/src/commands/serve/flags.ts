import { DEFAULT_LIMITS, type Limits } from "@x/protocol";
import { oneOf, parseBoolean, wholeNumber } from "../../values.js";
import type { Draft } from "./draft.js";
import {
  applyBackendConfig,
  applyCacheConfig,
  applyMetricsConfig,
  applyTraceConfig,
  parseRestriction,
} from "./settings.js";

/** One flag: its name and value as help shows them, what it is for (`""` hides it), and what it does. */
export type Flag = readonly [usage: string, help: string, apply: (value: string, draft: Draft) => unknown];

type Options = Draft["options"];

const text = (value: string): string => value;
const count = wholeNumber(0, 2 ** 31 - 1);
const positive = wholeNumber(1, 2 ** 31 - 1);
const port = wholeNumber(0, 65_535);
const secondsAsMs = (value: string): number => wholeNumber(0, 2_000_000)(value) * 1000;

function set<Name extends keyof Options>(name: Name, parse: (value: string) => Options[Name]): Flag[2] {
  return (value, { options }) => (options[name] = parse(value));
}

function setGrpc(name: keyof Options["grpc"] & `${string}Ms`): Flag[2] {
  return (value, { options }) => (options.grpc[name] = count(value));
}

function tlsFlags(side: "http" | "grpc"): Flag[] {
  const title = side === "http" ? "HTTP" : "gRPC";
  return [
    [`${side}-use-ssl [bool]`, `serve ${title} over TLS`, (value, { tls }) => (tls[side].on = parseBoolean(value))],
    [
      `${side}-use-ssl-mutual [bool]`,
      "use TLS, and require a client certificate",
      (value, { tls }) => (tls[side].mutual = parseBoolean(value)),
    ],
    [
      `${side}-server-cert <file>`,
      "the server's certificate chain, as PEM",
      (value, { tls }) => (tls[side].cert = value),
    ],
    [`${side}-server-key <file>`, "its private key", (value, { tls }) => (tls[side].key = value)],
    [
      `${side}-root-cert <file>`,
      "the certificate authorities that sign clients' certificates",
      (value, { tls }) => (tls[side].ca = value),
    ],
  ];
}

function limitFlag(name: keyof Limits): Flag {
  const flag = name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
  return [
    `${flag} <n>`,
    `limits.${name} (${DEFAULT_LIMITS[name]})`,
    (value, { options }) => (options.limits[name] = wholeNumber(1)(value)),
  ];
}

const CLIENT_LIMITS = ["maxEventBytes", "maxStreamBufferBytes"];

/** Flags for a GPU, or for parts of Triton that this server does not have. None of them guards anything. */
const IGNORED = `
  allow-gpu-metrics pinned-memory-pool-byte-size cuda-memory-pool-byte-size cuda-virtual-address-size
  min-supported-compute-capability model-load-gpu-limit enable-peer-access host-policy rate-limit rate-limit-resource
  backend-directory repoagent-directory cache-directory buffer-manager-thread-count http-thread-count reuse-http-port
  reuse-grpc-port grpc-infer-thread-count grpc-infer-allocation-pool-size grpc-max-response-pool-size
  grpc-keepalive-permit-without-calls grpc-http2-max-pings-without-data
  grpc-http2-min-recv-ping-interval-without-data grpc-http2-max-ping-strikes allow-sagemaker allow-vertex-ai
  sagemaker-port sagemaker-thread-count vertex-ai-port vertex-ai-thread-count vertex-ai-default-model`;

/** Every flag of `xinfer serve`, under its heading in the help. */
export const FLAGS: Readonly<Record<string, readonly Flag[]>> = {
  Models: [
    [
      "model-repository <path>",
      "a model repository; may be repeated",
      (value, { options }) => options.repository.push(value),
    ],
    ["model-store <path>", "", (value, { options }) => options.repository.push(value)],
    [
      "model-control-mode <mode>",
      "none, explicit or poll (none)",
      set("modelControlMode", oneOf("none", "explicit", "poll")),
    ],
    [
      "load-model <name>",
      "in explicit mode, load at start; may be repeated, or be *",
      (value, { options }) => options.loadModels.push(value),
    ],
    [
      "repository-poll-secs <n>",
      "in poll mode, seconds between checks for changes (15)",
      set("repositoryPollMs", secondsAsMs),
    ],
    ["exit-on-error [bool]", "exit if a model fails to load at start (true)", set("exitOnError", parseBoolean)],
    [
      "strict-readiness [bool]",
      "report ready only while every model is ready (true)",
      set("strictReadiness", parseBoolean),
    ],
    [
      "disable-auto-complete-config",
      "use configs as written, without completing them",
      set("autoCompleteConfig", () => false),
    ],
    ["strict-model-config [bool]", "", set("autoCompleteConfig", (value) => !parseBoolean(value))],
    ["model-config-name <name>", "prefer configs/<name>.pbtxt", set("modelConfigName", text)],
    [
      "model-namespacing [bool]",
      "let repositories have models of the same name (false)",
      set("modelNamespacing", parseBoolean),
    ],
    ["model-load-thread-count <n>", "how many model versions load at once (4)", set("modelLoadConcurrency", positive)],
    ["model-load-retry-count <n>", "how many times a failed load is retried (0)", set("modelLoadRetryCount", count)],
    [
      "load-timeout-ms <n>",
      "how long a model process may take to load its model (600000)",
      set("loadTimeoutMs", count),
    ],
    [
      "execution-timeout-ms <n>",
      "how long a model process may be stuck before it is killed (600000)",
      set("executionTimeoutMs", count),
    ],
    ["backend-config <setting>", "default-max-batch-size=<n>, for ONNX graphs (4)", applyBackendConfig],
    ["cache-config <setting>", "local,size=<bytes> switches the response cache on", applyCacheConfig],
    ["response-cache-byte-size <n>", "", set("cacheBytes", wholeNumber())],
  ],
  Server: [
    ["id <name>", "the name in the server's metadata (triton)", set("id", text)],
    ["exit-timeout-secs <n>", "how long a shutdown waits for requests (30)", set("exitTimeoutMs", secondsAsMs)],
    ["allow-client-shm [bool]", "let clients register shared memory (false)", set("allowClientShm", parseBoolean)],
    [
      "host <address>",
      "the address that all ports listen on (127.0.0.1); 0.0.0.0 for all interfaces",
      set("host", text),
    ],
  ],
  HTTP: [
    ["allow-http [bool]", "serve HTTP (true)", set("allowHttp", parseBoolean)],
    ["http-port <port>", "0 picks a free one (8000)", set("httpPort", port)],
    ["http-address <address>", "the address to listen on (--host)", set("httpAddress", text)],
    [
      "http-header-forward-pattern <regex>",
      "pass matching headers to models as parameters",
      set("httpHeaderForwardPattern", text),
    ],
    [
      "http-max-input-size <bytes>",
      "the limit on JSON and on decompressed bodies",
      set("httpMaxInputBytes", wholeNumber(1)),
    ],
    [
      "http-restricted-api <apis:key=value>",
      "restrict these APIs to callers that send the header; may be repeated",
      (value, { options }) => options.httpRestrictedApis.push(parseRestriction("--http-restricted-api", value)),
    ],
    [
      "cors-origin <origin>",
      "let web pages of this origin call the server; * allows every origin; may be repeated",
      (value, { options }) => (options.corsOrigins = [...(options.corsOrigins ?? []), value]),
    ],
    ...tlsFlags("http"),
  ],
  gRPC: [
    ["allow-grpc [bool]", "serve gRPC (true)", set("allowGrpc", parseBoolean)],
    ["grpc-port <port>", "0 picks a free one (8001)", set("grpcPort", port)],
    ["grpc-address <address>", "the address to listen on (--host)", set("grpcAddress", text)],
    [
      "grpc-header-forward-pattern <regex>",
      "pass matching metadata to models as parameters",
      set("grpcHeaderForwardPattern", text),
    ],
    ["grpc-keepalive-time <ms>", "the time between pings (7200000)", setGrpc("keepAliveTimeMs")],
    ["grpc-keepalive-timeout <ms>", "how long a ping may go unanswered (20000)", setGrpc("keepAliveTimeoutMs")],
    ["grpc-max-connection-age <ms>", "ask clients to reconnect after this long", setGrpc("maxConnectionAgeMs")],
    [
      "grpc-max-connection-age-grace <ms>",
      "how long calls may continue once a connection has reached that age",
      setGrpc("maxConnectionAgeGraceMs"),
    ],
    [
      "grpc-infer-response-compression-level <level>",
      "none, low, medium or high: gzip for clients that accept it (none)",
      (value, { options }) => (options.grpc.responseCompression = oneOf("none", "low", "medium", "high")(value)),
    ],
    [
      "grpc-restricted-protocol <apis:key=value>",
      "restrict these APIs to callers that send the metadata triton-grpc-protocol-<key>",
      (value, { options }) =>
        options.grpcRestrictedProtocols.push(parseRestriction("--grpc-restricted-protocol", value)),
    ],
    ...tlsFlags("grpc"),
  ],
  "Metrics and traces": [
    ["allow-metrics [bool]", "serve Prometheus metrics (true)", set("allowMetrics", parseBoolean)],
    ["metrics-port <port>", "0 picks a free one (8002)", set("metricsPort", port)],
    ["metrics-address <address>", "the address to listen on (the same as HTTP's)", set("metricsAddress", text)],
    [
      "allow-cpu-metrics [bool]",
      "include CPU and memory metrics (true)",
      (value, { options }) => (options.metrics.cpu = parseBoolean(value)),
    ],
    [
      "metrics-interval-ms <n>",
      "the time that CPU use is averaged over (2000)",
      (value, { options }) => (options.metrics.intervalMs = positive(value)),
    ],
    [
      "metrics-config <setting>",
      "counter_latencies, histogram_latencies, summary_latencies or summary_quantiles",
      applyMetricsConfig,
    ],
    [
      "trace-config <setting>",
      "level, rate, count, mode, triton,file, triton,log-frequency, opentelemetry,url or opentelemetry,resource",
      applyTraceConfig,
    ],
    ...["level", "rate", "count", "triton,file", "triton,log-frequency"].map((name): Flag => [
      `trace-${name.replace("triton,", "")} <value>`,
      "",
      (value, draft) => applyTraceConfig(`${name}=${value}`, draft),
    ]),
  ],
  Logging: [
    [
      "log-verbose [level]",
      "1 or more logs every request (0)",
      set("logVerbose", (value) => (/^\d+$/.test(value) ? count(value) : Number(parseBoolean(value)))),
    ],
    ["log-info [bool]", "log informational messages (true)", set("logInfo", parseBoolean)],
    ["log-warning [bool]", "log warnings (true)", set("logWarning", parseBoolean)],
    ["log-error [bool]", "log errors (true)", set("logError", parseBoolean)],
    ["log-format <format>", "default, ISO8601 or json", set("logFormat", oneOf("default", "ISO8601", "json"))],
    ["log-file <file>", "log to this file instead of stderr", set("logFile", text)],
  ],
  Limits: (Object.keys(DEFAULT_LIMITS) as (keyof Limits)[])
    .filter((name) => !CLIENT_LIMITS.includes(name))
    .map(limitFlag),
  Ignored: IGNORED.trim()
    .split(/\s+/)
    .map((name) => [`${name} [value]`, "", (_, { ignored }) => ignored.add(`--${name}`)]),
};
