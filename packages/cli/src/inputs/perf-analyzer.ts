import { readdir } from "node:fs/promises";
import { join } from "node:path";
import type { ModelHandle } from "@x/client";
import type { Tensors } from "@x/protocol";
import { closestMatch, getOwn, invalidArgument, isRecord, quote, setOwn } from "@x/protocol/internal";
import { note } from "../output.js";
import { fromJson } from "./json.js";
import { listTensors, targetOf } from "./targets.js";
import { readBinary, readLines } from "./value.js";

/** One step of `perf_analyzer`'s input data. */
export interface DataStep {
  readonly inputs: Tensors;
  /** The outputs that the step must give. */
  readonly expected: Tensors | undefined;
  /** The same for all steps of one sequence. Steps that are in no inner list form one sequence, across files. */
  readonly list: symbol;
  /** The inputs that came with a shape of their own, which `--shape` does not change. */
  readonly shaped: readonly string[];
}

const OUTER_LIST = Symbol("data");

/** Whether JSON is `{ "data": [...] }`. A model may have an input called "data", whose elements are then no steps. */
export function isPerfAnalyzerData(json: unknown, model: ModelHandle): json is Record<string, unknown> {
  const data = isRecord(json) ? getOwn(json, "data") : undefined;
  if (!Array.isArray(data)) return false;
  const first: unknown = data.flat()[0];
  return !model.inputs.some(({ name }) => name === "data") || (isRecord(first) && Object.hasOwn(first, "data"));
}

/** The steps of `{ "data": [...], "validation_data": [...] }`. */
export function readSteps(json: Record<string, unknown>, model: ModelHandle, subject: string): DataStep[] {
  for (const key of Object.keys(json).filter((each) => each !== "data" && each !== "validation_data")) {
    const hint = closestMatch(key, ["validation_data"]) ? "; did you mean validation_data?" : "";
    note(`note: the key ${quote(key)} of ${subject} is ignored${hint}`);
  }
  const read = (entries: unknown[], answers: unknown, list: symbol): DataStep[] => {
    if (answers !== undefined && !(Array.isArray(answers) && answers.length === entries.length))
      throw invalidArgument(`"validation_data" in ${subject} must have one entry for each entry of "data"`);
    return entries.flatMap((entry, index) => {
      const answer: unknown = answers?.[index];
      if (Array.isArray(entry) && list === OUTER_LIST) return read(entry, answer, Symbol("sequence"));
      const inputs = readTensors(entry, model, "input", subject);
      const hasShape = (value: unknown): boolean => isRecord(value) && Object.hasOwn(value, "shape");
      const shaped = Object.keys(inputs).filter((name) => hasShape(getOwn(entry as Record<string, unknown>, name)));
      return {
        inputs,
        expected: answer === undefined ? undefined : readTensors(answer, model, "output", subject),
        list,
        shaped,
      };
    });
  };
  return read(json["data"] as unknown[], getOwn(json, "validation_data"), OUTER_LIST);
}

function readTensors(entry: unknown, model: ModelHandle, kind: "input" | "output", subject: string): Tensors {
  if (!isRecord(entry))
    throw invalidArgument(`each step in ${subject} must be an object, such as {"${kind.toUpperCase()}0": [1, 2]}`);
  const tensors: Tensors = {};
  for (const [name, value] of Object.entries(entry)) {
    // genai-perf writes the model's name into each step.
    if (name === "model" && !model[`${kind}s`].some((tensor) => tensor.name === name)) continue;
    const target = targetOf(model, name, kind);
    setOwn(tensors, name, fromJson(value, target.datatype, target.subject, { hasLengths: true }));
  }
  return tensors;
}

/** A folder is one step, with a file for each tensor: raw elements, or for BYTES one on each line. */
export async function readFolder(folder: string, model: ModelHandle): Promise<DataStep> {
  const tensors = { input: {} as Tensors, output: {} as Tensors };
  for (const name of (await readdir(folder)).filter((each) => !each.startsWith("."))) {
    const kind = (["input", "output"] as const).find((each) =>
      model[`${each}s`].some((tensor) => tensor.name === name),
    );
    if (!kind) {
      const rule = `each file must have the name of an input or output, with no extension; ${listTensors(model, "input")}`;
      throw invalidArgument(
        `${quote(join(folder, name))} is not an input or output of model ${quote(model.name)}: ${rule}`,
      );
    }
    const target = targetOf(model, name, kind);
    setOwn(
      tensors[kind],
      name,
      await (target.datatype === "BYTES" ? readLines : readBinary)(`@${join(folder, name)}`, target),
    );
  }
  if (Object.keys(tensors.input).length === 0)
    throw invalidArgument(`the folder ${quote(folder)} has no file for an input; ${listTensors(model, "input")}`);
  const expected = Object.keys(tensors.output).length > 0 ? tensors.output : undefined;
  return { inputs: tensors.input, expected, list: OUTER_LIST, shaped: [] };
}

/** The requests of each sequence, in the order given. */
export function groupByList<T extends { readonly list?: symbol | undefined }>(requests: readonly T[]): T[][] {
  const groups = new Map<symbol | undefined, T[]>();
  for (const request of requests) {
    if (!groups.has(request.list)) groups.set(request.list, []);
    groups.get(request.list)!.push(request);
  }
  return [...groups.values()];
}
