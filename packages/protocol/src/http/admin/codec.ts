import type { ModelConfig } from "../../config/types.js";
import { InferenceError, invalidArgument } from "../../errors.js";
import { checkLimit, type Limits } from "../../limits.js";
import type { ModelReference } from "../../service/admin.js";
import type { Operation, RequestOf, ResponseOf } from "../../service/operations.js";
import { type EncodedBody, jsonBody } from "../body.js";
import { parseJson } from "../json/parse.js";
import { stringifyJson } from "../json/stringify.js";
import { type PathParts, routePath } from "../routes.js";
import { type Form, required } from "./forms.js";
import * as payloads from "./payloads.js";

/** The operations whose answer is the status of the reply. */
export type HealthOperation = "serverLive" | "serverReady" | "modelReady";
/** The operations whose request and reply are plain JSON. */
export type AdminOperation = Exclude<Operation, "infer">;

/** An admin request, ready to be sent. One without a body is a GET. */
export interface EncodedAdminRequest {
  readonly path: string;
  readonly body?: EncodedBody | undefined;
}

interface Codec<Request, Response> {
  /** What the request puts in the path, and its JSON if it is a POST. */
  write(request: Request): [parts: Partial<PathParts>, json?: unknown];
  read(parts: PathParts, json: unknown): Request;
  /** Absent when the reply has no body. */
  readonly reply?: Form<Response> | (() => Promise<Form<Response>>);
}

const BODY = "the request";
const ofServer = { write: (): [Partial<PathParts>] => [{}], read: () => ({}) };
const ofModel = {
  write: (request: ModelReference): [ModelReference] => [request],
  read: ({ model, version }: PathParts) => ({ model, version }),
};
const regionStatus = {
  write: ({ name }: { name: string }): [Partial<PathParts>] => [{ region: name }],
  read: ({ region }: PathParts) => ({ name: region }),
};
const unregister: Codec<{ name: string }, void> = { ...regionStatus, write: ({ name }) => [{ region: name }, {}] };

const CODECS: { readonly [Name in AdminOperation]: Codec<RequestOf<Name>, ResponseOf<Name>> } = {
  serverLive: ofServer,
  serverReady: ofServer,
  modelReady: ofModel,
  serverMetadata: { ...ofServer, reply: payloads.serverMetadata },
  modelMetadata: { ...ofModel, reply: payloads.modelMetadata },
  modelConfig: { ...ofModel, reply: loadConfigForm },
  modelStatistics: { ...ofModel, reply: payloads.statistics },
  repositoryIndex: {
    // MLServer needs a body, and takes `"ready": false` to mean only the models that are not ready.
    write: (request) => [{}, request.ready ? payloads.indexRequest.write(request) : {}],
    read: (_, json) => payloads.indexRequest.read(json, BODY),
    reply: payloads.index,
  },
  loadModel: {
    write: (request) => [{ model: request.model }, payloads.loadRequest.write(request)],
    read: (parts, json) => ({ model: modelInRepository(parts), ...payloads.loadRequest.read(json, BODY) }),
  },
  unloadModel: {
    write: (request) => [{ model: request.model }, payloads.unloadRequest.write({ parameters: request })],
    read: (parts, json) => ({ model: modelInRepository(parts), ...payloads.unloadRequest.read(json, BODY).parameters }),
  },
  traceSettings: {
    write: ({ model, settings }) => [{ model }, isEmpty(settings) ? undefined : payloads.traceSettings.write(settings)],
    read: ({ model }, json) => ({ model, settings: payloads.traceSettings.read(json, BODY) }),
    reply: payloads.traceSettings,
  },
  logSettings: {
    write: ({ settings }) => [{}, isEmpty(settings) ? undefined : settings],
    read: (_, json) => ({ settings: payloads.logSettings.read(json, BODY) }),
    reply: payloads.logSettings,
  },
  systemSharedMemoryStatus: { ...regionStatus, reply: payloads.systemRegions },
  systemSharedMemoryRegister: register(payloads.systemRegistration),
  systemSharedMemoryUnregister: unregister,
  cudaSharedMemoryStatus: { ...regionStatus, reply: payloads.cudaRegions },
  cudaSharedMemoryRegister: register(payloads.cudaRegistration),
  cudaSharedMemoryUnregister: unregister,
};

/** Whether an operation is answered by the status alone. */
export function isHealthOperation(operation: string): operation is HealthOperation {
  return operation === "serverLive" || operation === "serverReady" || operation === "modelReady";
}

/** The path and body of an admin request. */
export function encodeAdminRequest<Name extends AdminOperation>(
  operation: Name,
  request: RequestOf<Name>,
): EncodedAdminRequest {
  const [parts, json] = CODECS[operation].write(request);
  return { path: routePath(operation, parts), body: json === undefined ? undefined : jsonBody(stringifyJson(json)) };
}

/** The request that a path and a body, which may be empty, stand for. */
export function decodeAdminRequest<Name extends AdminOperation>(
  operation: Name,
  parts: PathParts,
  body: Uint8Array,
  limits: Limits,
): RequestOf<Name> {
  const codec: Codec<RequestOf<Name>, ResponseOf<Name>> = CODECS[operation];
  const isIgnored = body.length === 0 || operation.endsWith("Unregister");
  return codec.read(parts, isIgnored ? undefined : parseJson(body, { limits }));
}

/** The body of a reply to an admin request, if it has one. */
export async function encodeAdminResponse<Name extends AdminOperation>(
  operation: Name,
  response: ResponseOf<Name>,
): Promise<EncodedBody | undefined> {
  const form = await replyForm(operation);
  return form && jsonBody(stringifyJson(form.write(response)));
}

/** The result in a successful reply to an admin request. */
export async function decodeAdminResponse<Name extends Exclude<AdminOperation, HealthOperation>>(
  operation: Name,
  body: Uint8Array,
  limits: Limits,
): Promise<ResponseOf<Name>> {
  if (operation === "modelConfig") checkLimit(limits, "maxConfigBytes", body.length, "the model config is");
  const form = await replyForm(operation);
  // Even a reply that carries nothing is parsed, so that a proxy's page is never taken for success.
  const json = body.length > 0 ? parseJson(body, { limits }) : undefined;
  if (form && json === undefined) throw invalidArgument("the reply is empty");
  return (form && required(form).read(json, "the reply")) as ResponseOf<Name>;
}

async function replyForm<Name extends AdminOperation>(operation: Name): Promise<Form<ResponseOf<Name>> | undefined> {
  const { reply }: Codec<RequestOf<Name>, ResponseOf<Name>> = CODECS[operation];
  return typeof reply === "function" ? await reply() : reply;
}

/** Most programs never ask for a config. */
async function loadConfigForm(): Promise<Form<ModelConfig>> {
  const { modelConfigFromJson, modelConfigToJson } = await import("../../config/json.js");
  return {
    read: (json) => modelConfigFromJson(json, { ignoreUnknownFields: true }),
    write: (config) => modelConfigToJson(config),
  };
}

function register<Fields>(form: Form<Fields>): Codec<Fields & { name: string }, void> {
  return {
    write: (request) => [{ region: request.name }, form.write(request)],
    read: ({ region }, json) => ({ name: region, ...form.read(json, BODY) }),
  };
}

function modelInRepository({ model, repository }: PathParts): string {
  if (repository) throw new InferenceError("UNIMPLEMENTED", "'repository_name' specification is not supported");
  return model;
}

function isEmpty(settings: object): boolean {
  return Object.keys(settings).length === 0;
}
