import type { Tensor } from "@x/protocol";
import {
  buildTensor,
  elementCount,
  getOwn,
  invalidArgument,
  isRecord,
  joinRows,
  mapValues,
  quote,
  sliceRows,
  withShape,
} from "@x/protocol/internal";
import { isKeyed, wrongValue } from "../options/check.js";
import { inputSubject } from "../requests/inference.js";
import { findTensor } from "./coerce.js";
import type { ModelDescription, TensorDescription } from "./description.js";

/** The value that short rows are padded with. */
export type PaddingValue = number | bigint | boolean | string;

/** The option of the calls that take rows of different lengths. */
export interface PaddingOptions {
  /**
   * Pads each row at its end to the length of the longest row, or to the model's fixed length. Give one value for every
   * input that is a list of rows, or a value for each by name, such as `{ input_ids: padId, attention_mask: 0 }`.
   */
  readonly padding?: PaddingValue | Readonly<Record<string, PaddingValue | undefined>> | undefined;
}

/** One long row among many short ones can turn megabytes into gigabytes. */
const MOST_ADDED_ELEMENTS = 2 ** 27;

/** The inputs, with each list of rows that `padding` has a value for made into one tensor. */
export function padInputs(model: ModelDescription, inputs: unknown, padding: PaddingOptions["padding"]): unknown {
  if (padding === undefined || !isKeyed(inputs)) return inputs;
  if (isRecord(padding)) for (const name of Object.keys(padding)) findTensor(model, "input", name);
  return mapValues(inputs, (rows, name) => {
    const value: unknown = isRecord(padding) ? getOwn(padding, name) : padding;
    const wanted = findTensor(model, "input", name);
    return value === undefined || !areRows(rows, wanted) ? rows : padRows(rows, value, name, wanted);
  });
}

function areRows(value: unknown, wanted: TensorDescription | undefined): value is unknown[] {
  const isRow = (row: unknown) => Array.isArray(row) || (ArrayBuffer.isView(row) && wanted?.datatype !== "BYTES");
  return Array.isArray(value) && value.length > 0 && value.every(isRow);
}

function padRows(given: unknown[], value: unknown, name: string, wanted: TensorDescription | undefined): unknown {
  const subject = inputSubject(name);
  if (typeof value === "object") throw wrongValue(`the padding of ${subject}`, "one plain value", value);
  const rows = given.map((row, index) =>
    buildTensor(row, { datatype: wanted?.datatype }, `row ${index} of ${subject}`),
  );
  const longest = rows.reduce((best, row) => (row.shape[0]! > best.shape[0]! ? row : best));
  const [longestLength = 0, ...stepShape] = longest.shape;
  const fixed = wanted?.shape.length === longest.shape.length + 1 ? wanted.shape[1]! : -1;
  const length = fixed === -1 ? longestLength : fixed;
  if (longestLength > length) {
    throw invalidArgument(
      `row ${rows.indexOf(longest)} of ${subject} has ${longestLength} elements, but the model takes ${length}; truncate it first`,
    );
  }
  const step = elementCount(stepShape);
  const added = rows.reduce((total, row) => total + (length - row.shape[0]!) * step, 0);
  if (added === 0) return given;
  if (added > MOST_ADDED_ELEMENTS) {
    throw invalidArgument(
      `padding would add ${added} elements to ${subject}, and the limit is ${MOST_ADDED_ELEMENTS}; send rows of similar length together, or use inferBatchStream`,
    );
  }
  const options = { datatype: longest.datatype, shape: [length, ...stepShape] };
  const filler = buildTensor(Array<unknown>(length * step).fill(value), options, `the padding of input ${quote(name)}`);
  const parts = rows.flatMap((row): Tensor[] => [row, sliceRows(filler, row.shape[0]!, length)]);
  const joined = joinRows(
    parts.filter(({ shape }) => shape[0] !== 0),
    subject,
  );
  return withShape(joined, [rows.length, length, ...stepShape]);
}
