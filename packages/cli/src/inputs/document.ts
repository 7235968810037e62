import { statSync } from "node:fs";
import type { ModelHandle } from "@x/client";
import type { Parameters, Tensors } from "@x/protocol";
import { closestMatch, getOwn, invalidArgument, isRecord, mapValues, quote, setOwn } from "@x/protocol/internal";
import { fileSubject, readText } from "../files.js";
import { fromJson, readJsonValues } from "./json.js";
import { isPerfAnalyzerData, readFolder, readSteps, type DataStep } from "./perf-analyzer.js";
import { targetOf } from "./targets.js";

/** A request with tensors of the model's datatypes, in the shapes that they were given. */
export interface GivenRequest extends Partial<DataStep> {
  readonly inputs: Tensors;
  readonly parameters?: Parameters | undefined;
  readonly id?: string | undefined;
  readonly outputs?: string[] | undefined;
}

const BODY_KEYS = ["inputs", "outputs", "parameters", "id"];

/**
 * Reads JSON or JSON Lines, as text or from the file that `source` names. Each value holds inputs by name, the protocol's
 * request body, a list of either, or `perf_analyzer`'s `{ data: [...] }`. A folder is read as `perf_analyzer` reads it.
 */
export async function readDocument(source: string, model: ModelHandle): Promise<GivenRequest[]> {
  const isInline = /^\s*[[{]/.test(source);
  const path = source.replace(/^@/, "");
  if (!isInline && statSync(path, { throwIfNoEntry: false })?.isDirectory()) return [await readFolder(path, model)];
  const subject = isInline ? "the input data" : fileSubject(path);
  const requests = readJsonValues(isInline ? source : await readText(path), subject, true).flatMap(
    (json): GivenRequest[] => {
      const data = isPerfAnalyzerData(json, model) ? (json["data"] as unknown[]).flat() : undefined;
      if (data && !data.some(isBody)) return readSteps(json as Record<string, unknown>, model, subject);
      return (data ?? [json].flat()).map((entry) => readEntry(entry, model, subject));
    },
  );
  if (requests.length === 0) throw invalidArgument(`${subject} holds no request`);
  return requests;
}

function readEntry(entry: unknown, model: ModelHandle, subject: string): GivenRequest {
  if (!isRecord(entry)) throw invalidArgument(`${subject} must hold an object of inputs, such as {"INPUT0": [1, 2]}`);
  const request = isBody(entry) ? readBody(entry, subject) : { inputs: entry };
  const inputs = mapValues(request.inputs, (value, name) => {
    const target = targetOf(model, name);
    return fromJson(value, target.datatype, target.subject);
  });
  return { ...request, inputs };
}

function isBody(entry: unknown): boolean {
  const listed = isRecord(entry) ? getOwn(entry, "inputs") : undefined;
  return Array.isArray(listed) && isRecord(listed[0]) && Object.hasOwn(listed[0], "name");
}

function readBody(body: Record<string, unknown>, subject: string) {
  for (const key of Object.keys(body)) {
    if (BODY_KEYS.includes(key)) continue;
    const meant = closestMatch(key, BODY_KEYS);
    throw invalidArgument(`${subject} has the unknown key ${quote(key)}${meant ? `; did you mean ${meant}?` : ""}`);
  }
  const outputs = body["outputs"] === undefined ? undefined : Object.keys(byName(body["outputs"], "output", subject));
  const { parameters, id } = body as Pick<GivenRequest, "parameters" | "id">;
  if (parameters !== undefined && !isRecord(parameters))
    throw invalidArgument(`"parameters" in ${subject} must be an object`);
  return { inputs: byName(body["inputs"], "input", subject), parameters, id, outputs };
}

function byName(list: unknown, kind: string, subject: string): Record<string, unknown> {
  const named: Record<string, unknown> = {};
  for (const entry of Array.isArray(list) ? (list as unknown[]) : [undefined]) {
    const name = isRecord(entry) ? getOwn(entry, "name") : undefined;
    if (typeof name !== "string") throw invalidArgument(`each ${kind} in ${subject} must be an object with a "name"`);
    if (Object.hasOwn(named, name)) throw invalidArgument(`${subject} has ${kind} ${quote(name)} twice`);
    const { parameters } = entry as { parameters?: object };
    // How a tensor travels is the client's choice; anything else would be dropped unseen.
    const other = Object.keys(parameters ?? {}).find((key) => key !== "binary_data");
    if (other !== undefined)
      throw invalidArgument(
        `${kind} ${quote(name)} in ${subject} has the parameter ${quote(other)}; use a flag for it`,
      );
    setOwn(named, name, entry);
  }
  return named;
}
