import { invalidArgument } from "../errors.js";
import { encodeUtf8 } from "../platform/index.js";
import type { ModelReference } from "../service/admin.js";
import type { CallContext, Operation } from "../service/operations.js";

/** Everything that has a path. */
export type RouteName = Operation | "generate" | "generateStream";

/** What a path holds. A part that it lacks is `""`. */
export interface PathParts extends ModelReference {
  readonly region: string;
  readonly repository: string;
}

/** The route that a path leads to. */
export interface RouteMatch extends PathParts {
  readonly route: RouteName;
  readonly methods: readonly string[];
}

const GET = ["GET"];
const POST = ["POST"];
const MODEL = "/models/{model}[/versions/{version}]";

/** Each path after `/v2`, with optional parts in brackets. The first match wins, so hot and narrow ones come first. */
const ROUTES: Readonly<Record<RouteName, readonly [methods: readonly string[], template: string]>> = {
  infer: [POST, `${MODEL}/infer`],
  generate: [POST, `${MODEL}/generate`],
  generateStream: [POST, `${MODEL}/generate_stream`],
  serverLive: [GET, "/health/live"],
  serverReady: [GET, "/health/ready"],
  serverMetadata: [GET, ""],
  modelReady: [GET, `${MODEL}/ready`],
  modelConfig: [GET, `${MODEL}/config`],
  modelStatistics: [GET, "/models[/{model}][/versions/{version}]/stats"],
  modelMetadata: [GET, MODEL],
  repositoryIndex: [POST, "/repository[/{repository}]/index"],
  loadModel: [POST, "/repository[/{repository}]/models/{model}/load"],
  unloadModel: [POST, "/repository[/{repository}]/models/{model}/unload"],
  traceSettings: [[...GET, ...POST], "[/models/{model}]/trace/setting"],
  logSettings: [[...GET, ...POST], "/logging"],
  systemSharedMemoryStatus: [GET, "/systemsharedmemory[/region/{region}]/status"],
  systemSharedMemoryRegister: [POST, "/systemsharedmemory/region/{region}/register"],
  systemSharedMemoryUnregister: [POST, "/systemsharedmemory[/region/{region}]/unregister"],
  cudaSharedMemoryStatus: [GET, "/cudasharedmemory[/region/{region}]/status"],
  cudaSharedMemoryRegister: [POST, "/cudasharedmemory/region/{region}/register"],
  cudaSharedMemoryUnregister: [POST, "/cudasharedmemory[/region/{region}]/unregister"],
};

// Triton never decodes a path, so only what a segment cannot hold is escaped: "@", "+" and ":" stay as they are.
const UNSAFE_IN_SEGMENT = /[^\w\-.~!$&'()*+,;=:@]+/g;
const UNSAFE_IN_QUERY = /[^\w\-.~]+/g;
const PLACEHOLDER = /\[([^{]*)\{(\w+)\}\]|\{(\w+)\}/g;
const PLAIN_NAME = /^[\w-]+$/;
let patterns: (readonly [RouteName, RegExp])[] | undefined;

/** The path of a route. */
export function routePath(route: RouteName, parts: Partial<PathParts>): string {
  // The usual call skips the template, which costs more than encoding a small request.
  if (route === "infer" && !parts.version && PLAIN_NAME.test(parts.model ?? ""))
    return `/v2/models/${parts.model}/infer`;
  const fill = (
    _: string,
    lead: string | undefined,
    optional?: keyof PathParts,
    required?: keyof PathParts,
  ): string => {
    const value = parts[(optional ?? required)!];
    if (value) return `${lead ?? ""}${escapeSegment(value)}`;
    if (required) throw invalidArgument(`the ${required} name must not be empty`);
    return "";
  };
  const path = `/v2${ROUTES[route][1].replace(PLACEHOLDER, fill)}`;
  // Unescaped, this would fetch all models' statistics in place of the metadata of a model called "stats".
  return route === "modelMetadata" && path === "/v2/models/stats" ? "/v2/models/%73tats" : path;
}

/** A query string with its `?`, or nothing. */
export function queryString(query: CallContext["query"]): string {
  if (!query) return "";
  const escape = (text: string): string => text.replace(UNSAFE_IN_QUERY, percentEncode);
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values].flat().map((value) => `${escape(name)}=${escape(value)}`),
  );
  return pairs.length > 0 ? `?${pairs.join("&")}` : "";
}

/** The route of a request target, if it has one. Its query is ignored. */
export function matchRoute(target: string): RouteMatch | undefined {
  const queryStart = target.indexOf("?");
  const path = queryStart < 0 ? target : target.slice(0, queryStart);
  patterns ??= Object.entries(ROUTES).map(([route, [, template]]) => [route as RouteName, toPattern(template)]);
  for (const [route, pattern] of patterns) {
    const match = pattern.exec(path);
    if (!match) continue;
    const { model, version = "", region, repository } = match.groups ?? {};
    return {
      route,
      methods: ROUTES[route][0],
      model: unescapeSegment(model),
      version,
      region: unescapeSegment(region),
      repository: unescapeSegment(repository),
    };
  }
  return undefined;
}

function toPattern(template: string): RegExp {
  const source = template
    .replaceAll("[", "(?:")
    .replaceAll("]", ")?")
    .replace(/\{(\w+)\}/g, (_, name: string) => `(?<${name}>${name === "version" ? "\\d" : "[^/]"}+)`);
  // A request through a proxy may name the whole URL.
  return new RegExp(`^(?:https?://[^/]+)?/v2${source}$`);
}

function escapeSegment(name: string): string {
  return name === "." || name === ".." ? percentEncode(name) : name.replace(UNSAFE_IN_SEGMENT, percentEncode);
}

function percentEncode(text: string): string {
  return Array.from(encodeUtf8(text), (byte) => `%${byte.toString(16).toUpperCase().padStart(2, "0")}`).join("");
}

/** A segment that is not valid percent-encoding is a name as it stands, as on Triton. */
function unescapeSegment(segment = ""): string {
  try {
    return segment.includes("%") ? decodeURIComponent(segment) : segment;
  } catch {
    return segment;
  }
}
