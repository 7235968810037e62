import { fileURLToPath } from "node:url";
import type { LimitOptions, Limits, SpanSource } from "@x/protocol";
import { invalidArgument, resolveLimits } from "@x/protocol/internal";
import type { ServerTlsOptions } from "../contracts/service.js";
import type { ApiRestriction } from "../core/restricted-apis.js";
import type { GrpcServerOptions } from "../frontends/grpc/index.js";
import type { MetricsOptions } from "../observability/model-metrics.js";
import type { LogOptions } from "../observability/server-log.js";
import type { TraceOptions } from "../observability/trace-settings.js";
import { DEFAULT_MAX_BATCH_SIZE, type ModelControlMode, type RepositorySettings } from "../repository/settings.js";

/** Where a server listens. Each `...Address` is an interface, without a port. */
export interface ListenOptions {
  /** The interface of every port. `127.0.0.1` by default; `0.0.0.0` opens the server to the network. */
  readonly host?: string | undefined;
  readonly httpAddress?: string | undefined;
  readonly grpcAddress?: string | undefined;
  /** The HTTP interface by default. */
  readonly metricsAddress?: string | undefined;
  /** A free port by default, as for gRPC and metrics. */
  readonly httpPort?: number | undefined;
  readonly grpcPort?: number | undefined;
  readonly metricsPort?: number | undefined;
  /** On by default, as for gRPC and metrics. */
  readonly allowHttp?: boolean | undefined;
  readonly allowGrpc?: boolean | undefined;
  readonly allowMetrics?: boolean | undefined;
  /** TLS for both HTTP and gRPC. */
  readonly tls?: ServerTlsOptions | undefined;
  readonly httpTls?: ServerTlsOptions | undefined;
  readonly grpcTls?: ServerTlsOptions | undefined;
  /** Headers whose lower-case names match reach the model as string parameters. */
  readonly httpHeaderForwardPattern?: RegExp | string | undefined;
  readonly grpcHeaderForwardPattern?: RegExp | string | undefined;
  /** The origins whose pages may call over HTTP, such as `"http://localhost:5173"`, or `"*"`. None by default. */
  readonly corsOrigins?: readonly string[] | undefined;
  /** HTTP routes that only callers with a secret header may use. */
  readonly httpRestrictedApis?: readonly ApiRestriction[] | undefined;
  /** The same for gRPC methods. Each transport is restricted on its own. */
  readonly grpcRestrictedProtocols?: readonly ApiRestriction[] | undefined;
  /**
   * Sets both `limits.maxJsonBytes` and `limits.maxDecompressedBytes`, for HTTP only. If you set those limits too, they
   * take precedence.
   */
  readonly httpMaxInputBytes?: number | undefined;
  /** Keep-alive, connection age, flow control and compression. */
  readonly grpc?: GrpcServerOptions | undefined;
}

/** Options of `serve()`. Most are the `tritonserver` flag of the same name. */
export interface ServeOptions extends ListenOptions, LogOptions {
  /** One or more model repositories. Their models run in model processes. */
  readonly repository?: string | URL | readonly (string | URL)[] | undefined;
  /** Models from `defineModel`, by name. They run in this process, and hide a repository's model of the same name. */
  readonly models?: Readonly<Record<string, object>> | undefined;
  /** `none` by default. Only `explicit` lets clients load and unload models. */
  readonly modelControlMode?: ModelControlMode | undefined;
  /** In explicit mode, the repository's models to load at start; `["*"]` for all. */
  readonly loadModels?: readonly string[] | undefined;
  /** In poll mode, the time between checks of the repository for changes. 15,000 by default. */
  readonly repositoryPollMs?: number | undefined;
  /** Whether a repository that cannot be read, or a model that fails to load at start, rejects `serve()`. On by default. */
  readonly exitOnError?: boolean | undefined;
  /** Whether the server is ready only while all of its models are. On by default. */
  readonly strictReadiness?: boolean | undefined;
  /** Whether configs are completed from their models. On by default. */
  readonly autoCompleteConfig?: boolean | undefined;
  /** Prefers `configs/<name>.pbtxt` to `config.pbtxt`. */
  readonly modelConfigName?: string | undefined;
  /** Lets several repositories have a model of the same name. */
  readonly modelNamespacing?: boolean | undefined;
  /** How many model versions load at once. 4 by default. */
  readonly modelLoadConcurrency?: number | undefined;
  readonly modelLoadRetryCount?: number | undefined;
  /** The batch size of an ONNX graph that can batch and whose config gives none. 4 by default. */
  readonly defaultMaxBatchSize?: number | undefined;
  /** How long a model process may take to load its model. Ten minutes by default; 0 for no limit. */
  readonly loadTimeoutMs?: number | undefined;
  /**
   * How long a model process may stay in one execution without progress before it is killed. Ten minutes by default; 0
   * for no limit.
   */
  readonly executionTimeoutMs?: number | undefined;
  /** How long `close()` lets requests in flight go on. 3000 by default. */
  readonly exitTimeoutMs?: number | undefined;
  /** Whether `close()` also waits, within that time, for live sequences to end. */
  readonly drainSequences?: boolean | undefined;
  /** Lets clients register shared memory. */
  readonly allowClientShm?: boolean | undefined;
  /** The size of the response cache. Without it nothing is cached. */
  readonly cacheBytes?: number | undefined;
  /** The name in the server's metadata. `triton` by default, which clients test for. */
  readonly id?: string | undefined;
  readonly limits?: LimitOptions | undefined;
  readonly metrics?: MetricsOptions | undefined;
  /** Triton's trace file, or its export to OpenTelemetry. */
  readonly trace?: TraceOptions | undefined;
  /** A `Tracer`, to record the server's side of each call. */
  readonly tracer?: SpanSource | undefined;
  /** Keeps the latest requests in `server.requests`: 10,000 of them, or this many. */
  readonly record?: boolean | number | undefined;
}

/** The limits of the HTTP front end. */
export function httpLimits({ limits = {}, httpMaxInputBytes: bytes }: ServeOptions): Limits {
  const { maxJsonBytes = bytes, maxDecompressedBytes = bytes } = limits;
  return resolveLimits({ ...limits, maxJsonBytes, maxDecompressedBytes });
}

/** The part of checked options that the repository reads, with the defaults filled in. */
export function repositorySettings(options: ServeOptions): RepositorySettings {
  const { modelControlMode: mode = "none", loadModels: startupModels = [] } = options;
  if (startupModels.length > 0 && mode !== "explicit") {
    throw invalidArgument(
      "models to load at start can be named only when the model control mode is explicit; in other modes all load",
    );
  }
  if (startupModels.includes("*") && startupModels.length > 1) {
    throw invalidArgument("Wildcard model name '*' must be the ONLY startup model if specified at all");
  }
  return {
    paths: [options.repository ?? []].flat().map((path) => (typeof path === "string" ? path : fileURLToPath(path))),
    inline: { ...options.models },
    mode,
    startupModels,
    pollIntervalMs: options.repositoryPollMs ?? 15_000,
    namespacing: options.modelNamespacing ?? false,
    exitOnError: options.exitOnError ?? true,
    loadConcurrency: options.modelLoadConcurrency ?? 4,
    loadRetries: options.modelLoadRetryCount ?? 0,
    hasCache: Boolean(options.cacheBytes),
    limits: resolveLimits(options.limits),
    configName: options.modelConfigName,
    autoComplete: options.autoCompleteConfig ?? true,
    defaultMaxBatchSize: options.defaultMaxBatchSize ?? DEFAULT_MAX_BATCH_SIZE,
    tracksChanges: mode !== "none",
  };
}
