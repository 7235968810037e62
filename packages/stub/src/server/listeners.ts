import { invalidArgument, messageOf, toInferenceError } from "@x/protocol/internal";
import type { FrontEnd, FrontEndOptions, ServerService } from "../contracts/service.js";
import { forwardingHeaders } from "../core/forward-headers.js";
import { restrictApis } from "../core/restricted-apis.js";
import type { Tracing } from "../observability/tracing.js";
import type { ListenOptions } from "./options.js";

/** The three things that listen. */
export type ListenerKind = "http" | "grpc" | "metrics";

/** One port that is to be opened. */
export interface Listener {
  readonly kind: ListenerKind;
  readonly host: string;
  readonly port: number;
  readonly tls?: FrontEndOptions["tls"];
  readonly checkAccess?: FrontEndOptions["checkAccess"];
  readonly corsOrigins?: FrontEndOptions["corsOrigins"];
  readonly forwardPattern?: RegExp | undefined;
}

/** What the listeners serve. */
export interface Served
  extends Pick<FrontEndOptions, "limits" | "budget" | "log" | "tracer">, Pick<ListenOptions, "grpc"> {
  readonly httpLimits: FrontEndOptions["limits"];
  readonly service: ServerService;
  readonly tracing: Tracing;
  renderMetrics(): Promise<string>;
}

const TITLES = { http: "HTTP", grpc: "gRPC", metrics: "metrics" };
// Scripts wait for these lines of Triton's.
const STARTED = { http: "HTTPService", grpc: "GRPCInferenceService", metrics: "Metrics Service" };

/** The ports that some options ask for. Refuses two on one port. */
export function planListeners(options: ListenOptions): Listener[] {
  const { host = "127.0.0.1", httpAddress = host, grpcAddress = host, metricsAddress = httpAddress, tls } = options;
  const wanted: Listener[] = [];
  const want = (kind: ListenerKind, address: string, port = 0, rest: Partial<Listener> = {}) =>
    wanted.push({ ...rest, kind, host: address.replace(/^\[(.*)\]$/, "$1"), port });
  if (options.allowHttp ?? true) {
    want("http", httpAddress, options.httpPort, {
      tls: options.httpTls ?? tls,
      checkAccess: restrictApis("http", options.httpRestrictedApis),
      corsOrigins: options.corsOrigins,
      forwardPattern: compilePattern(options.httpHeaderForwardPattern),
    });
  }
  if (options.allowGrpc ?? true) {
    want("grpc", grpcAddress, options.grpcPort, {
      tls: options.grpcTls ?? tls,
      checkAccess: restrictApis("grpc", options.grpcRestrictedProtocols),
      forwardPattern: compilePattern(options.grpcHeaderForwardPattern),
    });
  }
  if (options.allowMetrics ?? true) want("metrics", metricsAddress, options.metricsPort);
  for (const listener of wanted) {
    const { kind, port } = listener;
    const other = wanted.find((earlier) => port !== 0 && earlier.port === port && earlier.host === listener.host);
    if (other && other !== listener)
      throw invalidArgument(
        `${TITLES[other.kind]} and ${TITLES[kind]} cannot both listen on port ${port}; give each a port of its own`,
      );
  }
  return wanted;
}

/** Loads a listener's code. That takes long enough to be worth doing while the models load. */
export async function loadListener(
  kind: ListenerKind,
): Promise<(served: Served, options: FrontEndOptions) => Promise<FrontEnd>> {
  if (kind === "metrics") {
    const { startMetricsEndpoint } = await import("../frontends/metrics.js");
    return (served, options) => startMetricsEndpoint(() => served.renderMetrics(), options);
  }
  if (kind === "http") {
    const { startHttpFrontEnd } = await import("../frontends/http/index.js");
    return ({ service, httpLimits }, options) => startHttpFrontEnd(service, { ...options, limits: httpLimits });
  }
  const { startGrpcFrontEnd } = await import("../frontends/grpc/index.js");
  return (served, options) => startGrpcFrontEnd(served.service, { ...served.grpc, ...options });
}

/** Opens a port. */
export async function listen({ kind, forwardPattern, ...own }: Listener, served: Served): Promise<FrontEnd> {
  const { host, port } = own;
  const { limits, budget, log, tracing } = served;
  const tracer = kind === "metrics" ? undefined : tracing.spansFor(kind, served.tracer);
  const start = await loadListener(kind);
  try {
    const service = forwardingHeaders(served.service, forwardPattern);
    const frontEnd = await start({ ...served, service }, { ...own, limits, budget, log, tracer });
    log.info(`Started ${STARTED[kind]} at ${frontEnd.address}`);
    return frontEnd;
  } catch (cause) {
    const error = toInferenceError(cause);
    if (!error.details.includes("EADDRINUSE")) throw error;
    const fix = `stop the process that is using it, or choose another port with --${kind}-port or ${kind}Port`;
    throw error.with({ details: `the ${TITLES[kind]} port ${port} on ${host} is already in use (EADDRINUSE); ${fix}` });
  }
}

/** Header names are matched in lower case, so Triton's prefix for a case-sensitive match changes little. */
function compilePattern(pattern: RegExp | string | undefined): RegExp | undefined {
  if (typeof pattern !== "string") return pattern;
  try {
    return pattern === ""
      ? undefined
      : new RegExp(pattern.replace(/^\(\?-?i\)/, ""), pattern.startsWith("(?-i)") ? "" : "i");
  } catch (cause) {
    throw invalidArgument(`a header forward pattern is wrong: ${messageOf(cause)}`, { cause });
  }
}
