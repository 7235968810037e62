import type { InferenceError } from "@x/protocol";
import { isRecord } from "@x/protocol/internal";
import { decodeError, type ErrorReply, type HealthOperation, readErrorMessage, type RouteName } from "@x/protocol/http";

/** What every server of the protocol has. The rest are Triton's extensions. */
const CORE_ROUTES: ReadonlySet<RouteName> = new Set([
  "serverLive",
  "serverReady",
  "modelReady",
  "serverMetadata",
  "modelMetadata",
  "infer",
]);
/** How Triton, the web framework of MLServer and KServe, and OpenVINO Model Server say that a path has no route. */
const NO_SUCH_ROUTE = /^(Not Found|Method Not Allowed|Invalid request URL)$/;
/** MLServer and KServe have no statistics, and take the path for all models' for the metadata of one. */
const NO_MODEL_CALLED_STATS = /^Model (with name )?stats (not found|does not exist)/;
/** Triton gives a 500 for a generate input whose values do not suit its datatype, where gRPC's check blames the caller. */
const BAD_GENERATE_INPUT = /^(Converting keyword: 'parameters': )?Unable to parse ('data'|JSON bytes array)/;
const UNHEALTHY_STATUSES: ReadonlySet<number> = new Set([400, 503]);

/** The error of a reply to `route`. A route that the server lacks is UNIMPLEMENTED, as it is over gRPC. */
export function refusalError(reply: ErrorReply, route: RouteName, address: string): InferenceError {
  const error = decodeError(reply, address);
  if (route.startsWith("generate") && BAD_GENERATE_INPUT.test(error.details))
    return error.with({ code: "INVALID_ARGUMENT" });
  const takenForModel = route === "modelStatistics" && NO_MODEL_CALLED_STATS.test(error.details);
  if (!takenForModel && !lacksRoute(reply)) return error;
  const start = `${address} has no route for ${route} (HTTP ${reply.status}: ${error.details})`;
  return CORE_ROUTES.has(route)
    ? error.with({ details: `${start}; check the address's path prefix, and that a version is a number` })
    : error.with({ code: "UNIMPLEMENTED", details: `${start}; this server may not offer it` });
}

/** The answer in a health reply. A reply that is not the server's own is an error, never "false". */
export function readHealth(reply: ErrorReply, operation: HealthOperation, address: string): boolean {
  const { status, text } = reply;
  const body = text.trim() === "" ? {} : parseObject(text);
  if (body && status === 200) return body["live"] !== false && body["ready"] !== false;
  // Newer servers call an unknown model "not found", where older ones call it "not ready".
  const isNo = UNHEALTHY_STATUSES.has(status) || (status === 404 && operation === "modelReady");
  if (body && isNo && !lacksRoute(reply)) return false;
  throw refusalError(reply, operation, address);
}

/** Whether a server has refused a body for its form alone, before any model saw it. */
export function refusesBinary({ status, text }: ErrorReply): boolean {
  return status === 415 || (status === 422 && readErrorMessage(text)?.fromFramework === true);
}

function lacksRoute({ text }: ErrorReply): boolean {
  return NO_SUCH_ROUTE.test(readErrorMessage(text)?.message ?? "");
}

function parseObject(text: string): Record<string, unknown> | undefined {
  try {
    const body: unknown = JSON.parse(text);
    return isRecord(body) ? body : undefined;
  } catch {
    return undefined;
  }
}
