import type { ApiRestriction, ServeOptions } from "@x/stub";
import type { GatewayFlags } from "../../gateway/flags.js";

type Writable<T> = { -readonly [Key in keyof T]: T[Key] };
type Group<Name extends keyof ServeOptions> = Writable<NonNullable<ServeOptions[Name]>>;

/** One front end's TLS flags. */
export interface TlsFlags {
  on?: boolean;
  mutual?: boolean;
  cert?: string;
  key?: string;
  ca?: string;
}

/** What the flags have said so far. */
export interface Draft {
  readonly options: Writable<ServeOptions> & {
    repository: string[];
    loadModels: string[];
    httpRestrictedApis: ApiRestriction[];
    grpcRestrictedProtocols: ApiRestriction[];
    limits: Group<"limits">;
    metrics: Group<"metrics">;
    trace: Group<"trace">;
    grpc: Group<"grpc">;
  };
  readonly tls: { readonly http: TlsFlags; readonly grpc: TlsFlags };
  readonly openai: GatewayFlags & { port?: number; address?: string };
  /** The flags and settings that were accepted and do nothing here. */
  readonly ignored: Set<string>;
}

/** The command's defaults, where they are `tritonserver`'s and not those of `serve()`. */
export function createDraft(): Draft {
  return {
    options: {
      httpPort: 8000,
      grpcPort: 8001,
      metricsPort: 8002,
      exitTimeoutMs: 30_000,
      drainSequences: true,
      repository: [],
      loadModels: [],
      httpRestrictedApis: [],
      grpcRestrictedProtocols: [],
      limits: {},
      metrics: {},
      trace: {},
      grpc: {},
    },
    tls: { http: {}, grpc: {} },
    openai: {},
    ignored: new Set(),
  };
}
