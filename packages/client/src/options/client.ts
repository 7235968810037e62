import type { Compression, Limits, SpanOrigin, SpanSource } from "@x/protocol";
import { invalidArgument, resolveLimits } from "@x/protocol/internal";
import type { Interceptor } from "../interceptor.js";
import type { TlsOptions } from "../transport.js";
import { checkChoice, checkDuration, checkOptionNames, isKeyed, wrongValue } from "./check.js";
import { type CheckedHeaders, checkHeaders } from "./headers.js";
import { resolveRetry, RetryBudget, type RetryPolicy } from "./retry.js";
import type { ClientOptions, ClientTarget } from "./types.js";

/** A client's options, checked and with defaults filled in. */
export interface ClientSettings {
  readonly headers: CheckedHeaders;
  /** Absent when the options say nothing of TLS. */
  readonly tls: TlsOptions | false | undefined;
  readonly timeoutMs: number | undefined;
  readonly limits: Limits;
  readonly retry: RetryPolicy;
  readonly budget: RetryBudget;
  readonly compression: Compression | undefined;
  readonly interceptors: readonly Interceptor[];
  readonly tracer: SpanSource | undefined;
  /** Absent for a transport that was given as it is. */
  readonly protocol: SpanOrigin["protocol"];
}

const NAMES: ReadonlySet<string> = new Set([
  "headers",
  "tls",
  "timeoutMs",
  "maxMessageBytes",
  "limits",
  "retry",
  "compression",
  "interceptors",
  "tracer",
  "dns",
] satisfies (keyof ClientOptions)[]);
const TLS_NAMES = new Set(["ca", "cert", "key", "servername", "rejectUnauthorized"] satisfies (keyof TlsOptions)[]);
const HOOKS = ["unary", "stream", "close"] as const;

/** Checks a client's options, among which may be some that its target's connector reads. */
export function resolveClientOptions(options: ClientOptions, target: Partial<ClientTarget> = {}): ClientSettings {
  const { optionNames: extraNames, connector } = target;
  checkOptionNames(options, extraNames ? new Set([...NAMES, ...extraNames]) : NAMES, "the client");
  const { limits = {}, maxMessageBytes, retry, tracer } = options;
  if (!isKeyed(limits)) throw wrongValue("limits", "an object", limits);
  if (tracer !== undefined && typeof tracer?.startSpan !== "function") throw wrongValue("tracer", "a Tracer", tracer);
  return {
    headers: checkHeaders(options.headers),
    tls: checkTls(options.tls),
    timeoutMs: checkDuration(options.timeoutMs, "timeoutMs"),
    limits: resolveLimits(maxMessageBytes === undefined ? limits : { ...limits, maxMessageBytes }),
    retry: resolveRetry(retry),
    budget: new RetryBudget(typeof retry === "object" ? retry.budget : undefined),
    compression: checkCompression(options.compression, "compression"),
    interceptors: checkInterceptors(options.interceptors ?? []),
    tracer,
    protocol: connector?.protocol,
  };
}

/** A compression algorithm, if one is given. */
export function checkCompression(value: unknown, name: string): Compression | undefined {
  return value === undefined || value === false ? undefined : checkChoice(value, name, ["gzip", "deflate"]);
}

function checkTls(tls: ClientOptions["tls"]): ClientSettings["tls"] {
  if (tls === undefined || tls === false) return tls;
  if (tls === true) return {};
  checkOptionNames(tls, TLS_NAMES, "tls");
  for (const name of ["ca", "cert", "key"] as const) {
    const pem = tls[name];
    const isPem = typeof pem === "string" ? pem.includes("-----BEGIN") : ArrayBuffer.isView(pem);
    // The value is not shown: it may be a private key.
    if (pem !== undefined && !isPem) {
      throw invalidArgument(`tls.${name} must be PEM text or bytes, not a path; read the file first`);
    }
  }
  if ((tls.cert === undefined) !== (tls.key === undefined)) {
    throw invalidArgument("mutual TLS needs both tls.cert and tls.key, but only one is given");
  }
  return tls;
}

function checkInterceptors(interceptors: readonly Interceptor[]): Interceptor[] {
  if (!Array.isArray(interceptors as unknown)) throw wrongValue("interceptors", "an array", interceptors);
  return interceptors.map((interceptor, index) => {
    if (isKeyed(interceptor as unknown) && HOOKS.some((hook) => typeof interceptor[hook] === "function")) {
      return interceptor;
    }
    throw wrongValue(`interceptors[${index}]`, "an object with a unary, stream or close method", interceptor);
  });
}
