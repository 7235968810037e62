import { type InferenceError, type Shape, Tensor, type Tensors } from "@x/protocol";
import {
  asTensor,
  buildTensor,
  closestMatch,
  elementCount,
  formatShape,
  getOwn,
  invalidArgument,
  isRecord,
  joinRows,
  quote,
  setOwn,
  shapeFits,
} from "@x/protocol/internal";
import { isKeyed } from "../options/check.js";
import { checkInputRecord, inputSubject } from "../requests/inference.js";
import type { ModelDescription, TensorDescription } from "./description.js";

/**
 * What values are for: a `request` as it will travel, or rows that will be regrouped, of which there is as a rule one
 * (`sample`) or many (`rows`).
 */
export type Reading = "request" | "sample" | "rows";

/** Turns what a caller gave into the tensors that a model takes. */
export function coerceInputs(model: ModelDescription, values: unknown, reading: Reading): Tensors {
  checkInputRecord(values);
  const tensors: Tensors = {};
  for (const name of Object.keys(values)) {
    if (values[name] === undefined) continue;
    setOwn(tensors, name, coerce(model, findTensor(model, "input", name), name, values[name], reading));
  }
  for (const { name, optional, datatype, shape } of model.inputs) {
    if (optional !== false || Object.hasOwn(tensors, name)) continue;
    throw invalidArgument(`model ${quote(model.model)} needs input ${quote(name)} (${datatype} ${formatShape(shape)})`);
  }
  if (model.maxBatchSize > 0 || reading !== "request") alignRows(model, tensors, values, reading);
  return tensors;
}

/** Refuses a request with more rows than its model takes. */
export function checkBatchSize(model: ModelDescription, tensors: Tensors): Tensors {
  for (const { name, batched } of model.inputs) {
    const shape = getOwn(tensors, name)?.shape;
    if (!batched || !shape || (shape[0]! >= 1 && shape[0]! <= model.maxBatchSize)) continue;
    throw invalidArgument(
      `${inputSubject(name)} has shape ${formatShape(shape)}, but model ${quote(model.model)} takes a batch-size from 1 to ${model.maxBatchSize}; inferBatch takes any number of rows`,
    );
  }
  return tensors;
}

/** Refuses an `outputs` option that names an output the model does not have. */
export function checkOutputNames(model: ModelDescription, outputs: unknown): void {
  const names: unknown[] = Array.isArray(outputs) ? outputs : isKeyed(outputs) ? Object.keys(outputs) : [];
  for (const name of names) if (typeof name === "string") findTensor(model, "output", name);
}

/** A model's input or output. Gives nothing, and refuses nothing, when the server lists none at all. */
export function findTensor(
  model: ModelDescription,
  kind: "input" | "output",
  name: string,
): TensorDescription | undefined {
  const tensors = kind === "input" ? model.inputs : model.outputs;
  const found = tensors.find((each) => each.name === name);
  if (found || tensors.length === 0) return found;
  const names = tensors.map((each) => each.name);
  const meant = closestMatch(name, names);
  const hint = meant === undefined ? "" : `did you mean ${quote(meant)}? `;
  throw invalidArgument(
    `model ${quote(model.model)} has no ${kind} ${quote(name)}; ${hint}its ${kind}s are ${names.map(quote).join(", ")}`,
  );
}

function coerce(
  model: ModelDescription,
  wanted: TensorDescription | undefined,
  name: string,
  value: unknown,
  reading: Reading,
): Tensor {
  const subject = inputSubject(name);
  const given = isRecord(value)
    ? asTensor(value, subject)
    : buildTensor(value, { datatype: wanted?.datatype }, subject);
  if (!wanted) return given;
  if (wanted.datatype && given.datatype !== wanted.datatype) {
    throw invalidArgument(
      `${subject} is ${given.datatype}, but model ${quote(model.model)} expects ${wanted.datatype}`,
    );
  }
  if (shapeFits(given.shape, wanted.shape)) return given;
  const shape = readings(given, wanted, reading).find((each) => shapeFits(each, wanted.shape));
  if (!shape) throw shapeError(model, wanted, given.shape);
  const { datatype, sharedMemory } = given;
  return sharedMemory ? Tensor.reference(datatype, shape, sharedMemory) : new Tensor(datatype, shape, given.data);
}

/** The shapes that a value may stand for, likeliest first. Only a flat list is ever folded: nesting says what it means. */
function readings({ shape, datatype }: Tensor, wanted: TensorDescription, reading: Reading): number[][] {
  const sample = [1, ...shape];
  const column = [...shape, ...Array<number>(Math.max(0, wanted.shape.length - shape.length)).fill(1)];
  // A list of texts is many rows, where a list of numbers may well be one.
  const isTextRows = reading === "rows" && datatype === "BYTES";
  const isColumn = shape.length === 0 || wanted.shape.slice(shape.length).every((size) => size === 1);
  const shapes = isTextRows ? [column, sample] : isColumn ? [sample, column] : [sample];
  if (shape.length > 1 || wanted.shape.length === 0) return shape.length === 1 && shape[0] === 1 ? [[]] : shapes;
  const free = wanted.shape.flatMap((size, axis) => (size === -1 ? [axis] : []));
  // With two free dimensions, the first is taken for a batch of one. Anything more would be a guess.
  if (free.length > 2 || (free.length === 2 && free[0] !== 0)) return shapes;
  const folded = wanted.shape.map((size) => (size === -1 ? 1 : size));
  const count = elementCount(shape);
  const times = count / elementCount(folded);
  if (free.length > 0 && Number.isInteger(times)) folded[free.at(-1)!] = times;
  if (elementCount(folded) !== count) return shapes;
  return free.length === 2 && reading !== "rows" ? [sample, folded] : [...shapes, folded];
}

function shapeError(model: ModelDescription, wanted: TensorDescription, shape: Shape): InferenceError {
  const expected = wanted.batched
    ? `${formatShape(wanted.shape.slice(1))} for one sample, or ${formatShape(wanted.shape)} for a batch`
    : formatShape(wanted.shape);
  return invalidArgument(
    `${inputSubject(wanted.name)} has shape ${formatShape(shape)}, but model ${quote(model.model)} expects ${expected}`,
  );
}

/** Checks that all inputs have the same number of rows. One bare value, such as a temperature, stands for every row. */
function alignRows(model: ModelDescription, tensors: Tensors, values: Record<string, unknown>, reading: Reading): void {
  const names = Object.keys(tensors).filter(
    (name) => reading !== "request" || findTensor(model, "input", name)?.batched,
  );
  const isBare = (name: string): boolean => typeof values[name] !== "object";
  const leader = names.find((name) => !isBare(name));
  if (leader === undefined) return;
  const { shape } = tensors[leader]!;
  for (const name of names) {
    const tensor = tensors[name]!;
    if (tensor.shape[0] === shape[0]) continue;
    if (!isBare(name) || !shape[0]) {
      throw invalidArgument(
        `the inputs differ in batch size: ${quote(leader)} has shape ${formatShape(shape)}, but ${quote(name)} has ${formatShape(tensor.shape)}`,
      );
    }
    setOwn(tensors, name, joinRows(Array<Tensor>(shape[0]).fill(tensor), inputSubject(name)));
  }
}
