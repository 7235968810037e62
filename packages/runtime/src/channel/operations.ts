// A model's calls other than inference. Few models make one, so both sides load this file on first use.
import { DEFAULT_LIMITS, type RequestOf, type ResponseOf } from "@x/protocol";
import {
  type AdminOperation,
  decodeAdminRequest,
  decodeAdminResponse,
  encodeAdminRequest,
  encodeAdminResponse,
  type EncodedBody,
  isHealthOperation,
} from "@x/protocol/http";
import { setOwn } from "@x/protocol/internal";
import type { ChannelMessage } from "./messages.js";

type Request = RequestOf<AdminOperation>;
type OperationFields = Pick<ChannelMessage<"operation">, "operation" | "model" | "version" | "flag" | "parameters">;

const FILE_PREFIX = "file:";
/** These have fields of their own in the frame, so that a host needs no JSON parser for them. */
const FLAT = new Set(["repositoryIndex", "loadModel", "unloadModel"]);

/** An operation's fields, and the JSON body of one that has more to say. */
export function writeOperation(operation: AdminOperation, request: Request): [OperationFields, body: string] {
  const given = request as Partial<
    RequestOf<"loadModel"> & RequestOf<"unloadModel"> & { version: string; name: string; ready: boolean }
  >;
  const parameters: Record<string, string | Uint8Array> = given.config === undefined ? {} : { config: given.config };
  for (const [path, bytes] of Object.entries(given.files ?? {})) setOwn(parameters, FILE_PREFIX + path, bytes);
  const model = given.model ?? given.name ?? "";
  const flag = given.ready ?? given.unloadDependents ?? false;
  const body = FLAT.has(operation) ? "" : textOf(encodeAdminRequest(operation, request).body);
  return [{ operation, model, version: given.version ?? "", flag, parameters }, body];
}

export function readOperation({ operation, model, version, flag, parameters }: OperationFields, body = ""): Request {
  if (operation === "repositoryIndex") return { ready: flag };
  if (operation === "unloadModel") return { model, unloadDependents: flag };
  if (operation !== "loadModel") {
    const parts = { model, version, region: model, repository: "" };
    return decodeAdminRequest(operation as AdminOperation, parts, Buffer.from(body), DEFAULT_LIMITS);
  }
  let files: Record<string, Uint8Array> | undefined;
  for (const [name, value] of Object.entries(parameters)) {
    if (value instanceof Uint8Array) setOwn((files ??= {}), name.slice(FILE_PREFIX.length), value);
  }
  return { model, config: parameters["config"] as string | undefined, files };
}

/** An operation's result as the body that Triton's HTTP API has for it. */
export async function writeAnswer(operation: AdminOperation, response: ResponseOf<AdminOperation>): Promise<string> {
  if (isHealthOperation(operation)) return String(response === true);
  return textOf(await encodeAdminResponse<AdminOperation>(operation, response));
}

export async function readAnswer(operation: AdminOperation, json: string): Promise<ResponseOf<AdminOperation>> {
  if (isHealthOperation(operation)) return json === "true";
  return await decodeAdminResponse(operation, Buffer.from(json), DEFAULT_LIMITS);
}

function textOf(body: EncodedBody | undefined): string {
  return body ? Buffer.concat(body.chunks).toString() : "";
}
