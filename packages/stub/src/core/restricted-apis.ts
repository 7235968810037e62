import { createHash, timingSafeEqual } from "node:crypto";
import { InferenceError, type Operation } from "@x/protocol";
import { didYouMean, invalidArgument, isRecord, quote } from "@x/protocol/internal";
import type { AccessCheck } from "../contracts/service.js";

/** A group of operations that can be restricted, under Triton's name for it. */
export type ApiName =
  | "health"
  | "metadata"
  | "inference"
  | "shared-memory"
  | "model-config"
  | "model-repository"
  | "statistics"
  | "trace"
  | "logging";

/** Restricts some APIs to callers that send a secret header. */
export interface ApiRestriction {
  readonly apis: readonly ApiName[];
  /** The header's name. On gRPC, callers send it as `triton-grpc-protocol-<key>`. */
  readonly key: string;
  /** The secret that the header must hold. */
  readonly value: string;
}

const API_OF: Readonly<Record<Operation, ApiName>> = {
  serverLive: "health",
  serverReady: "health",
  modelReady: "health",
  serverMetadata: "metadata",
  modelMetadata: "metadata",
  infer: "inference",
  systemSharedMemoryStatus: "shared-memory",
  systemSharedMemoryRegister: "shared-memory",
  systemSharedMemoryUnregister: "shared-memory",
  cudaSharedMemoryStatus: "shared-memory",
  cudaSharedMemoryRegister: "shared-memory",
  cudaSharedMemoryUnregister: "shared-memory",
  modelConfig: "model-config",
  repositoryIndex: "model-repository",
  loadModel: "model-repository",
  unloadModel: "model-repository",
  modelStatistics: "statistics",
  traceSettings: "trace",
  logSettings: "logging",
};
const API_NAMES: ReadonlySet<string> = new Set(Object.values(API_OF));

const TRANSPORTS = {
  http: { option: "httpRestrictedApis", noun: "API", prefix: "", code: "PERMISSION_DENIED" },
  // UNAVAILABLE is what Triton answers.
  grpc: { option: "grpcRestrictedProtocols", noun: "protocol", prefix: "triton-grpc-protocol-", code: "UNAVAILABLE" },
} as const;

/** One transport's check of its callers. Refuses a restriction that no caller could meet, and never quotes a secret. */
export function restrictApis(transport: keyof typeof TRANSPORTS, restrictions: unknown = []): AccessCheck | undefined {
  const { option, noun, prefix, code } = TRANSPORTS[transport];
  if (!Array.isArray(restrictions) || !restrictions.every(isRestriction))
    throw invalidArgument(`${option} must be a list of { apis, key, value }, each with at least one API`);
  const rules = new Map<ApiName, { header: string; name: string; digest: Buffer }>();
  for (const { apis, key, value } of restrictions) {
    if (!/^[\w.-]+$/.test(key))
      throw invalidArgument(
        `the key of a restricted ${noun} is a header's name: use letters, digits, '-', '_' and '.'`,
      );
    if (!/^[!-~]([ -~]*[!-~])?$/.test(value))
      throw invalidArgument(`the value for key ${quote(key)} must be printable ASCII, with no space at either end`);
    const rule = { header: prefix + key, name: (prefix + key).toLowerCase(), digest: digestOf(value) };
    for (const api of apis) {
      if (!API_NAMES.has(api)) {
        const hint = didYouMean(String(api), API_NAMES) || `; use ${[...API_NAMES].join(", ")}`;
        throw invalidArgument(`unknown restricted ${noun.toLowerCase()} ${quote(String(api))}${hint}`);
      }
      if (rules.has(api))
        throw invalidArgument(
          `restricted ${noun.toLowerCase()} ${quote(api)} can not be specified in multiple config groups`,
        );
      rules.set(api, rule);
    }
  }
  if (rules.size === 0) return undefined;
  return (operation, header) => {
    const rule = rules.get(API_OF[operation]);
    if (!rule || timingSafeEqual(digestOf(String(header(rule.name) ?? "")), rule.digest)) return undefined;
    return new InferenceError(code, `This ${noun} is restricted, expecting header '${rule.header}'`);
  };
}

function isRestriction(given: unknown): given is ApiRestriction {
  if (!isRecord(given)) return false;
  const { apis, key, value } = given;
  return Array.isArray(apis) && apis.length > 0 && typeof key === "string" && typeof value === "string";
}

/** Digests are compared, so that the time taken does not tell the secret's length either. */
function digestOf(text: string): Buffer {
  return createHash("sha256").update(text).digest();
}
