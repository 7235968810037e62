import { invalidArgument } from "../../errors.js";
import { checkLimit } from "../../limits.js";
import { decodeUtf8, encodeUtf8 } from "../../platform/index.js";
import { roomIn } from "../../tensor/binary.js";
import { ARRAY_TYPES, elementSize, type NumericData, type NumericDatatype } from "../../tensor/datatypes.js";
import { CONVERTERS, elementError } from "../../tensor/elements.js";
import { elementCount, formatShape } from "../../tensor/shape.js";
import { byteStringsTensor, plainValues, Tensor } from "../../tensor/tensor.js";
import type { JsonKind, JsonReader } from "../json/reader.js";
import { formatNumber } from "../json/stringify.js";
import type { DataSpan, TensorEntry } from "./entries.js";

/** Elements written at a time, which keeps the text of a large tensor off the heap. */
const BATCH = 16_384;

/** How {@link readJsonData} reads. */
export interface JsonDataOptions {
  /** Refuse what Triton refuses: FP16 and BF16, `1.0` as an integer, 0 and 1 as BOOL. Other servers reply with those. */
  readonly strict: boolean;
  readonly into?: NumericData | undefined;
}

/** Reads a tensor's `data`, flat or nested, straight into its array. */
export function readJsonData(reader: JsonReader, entry: TensorEntry, span: DataSpan, options: JsonDataOptions): Tensor {
  const { datatype, shape, subject } = entry;
  const count = elementCount(shape, subject);
  if (span.count !== count) {
    throw invalidArgument(
      `${subject} has shape ${formatShape(shape)}, which needs ${count} elements, but its 'data' has ${span.count}`,
    );
  }
  reader.offset = span.start;
  if (options.strict) {
    refuseHalfAsJson(datatype, subject);
    reader.expect("array", `the 'data' of ${subject}`);
  }
  if (datatype === "BYTES") return byteStringsTensor(shape, readStrings(reader, span, subject));
  checkLimit(reader.limits, "maxMessageBytes", count * elementSize(datatype), `${subject}, once decoded, is`);
  const data = options.into ? roomIn(options.into, datatype, count, subject) : new ARRAY_TYPES[datatype](count);
  readNumbers(reader, datatype, data, subject, options.strict);
  return new Tensor(datatype, shape, data);
}

/** Triton has no JSON form for the 16-bit floats, in either direction. */
export function refuseHalfAsJson(datatype: string, subject: string): void {
  if (datatype !== "FP16" && datatype !== "BF16") return;
  throw invalidArgument(`${subject} is ${datatype}, which is not supported via JSON; use the binary data format`);
}

/** Writes a tensor's elements as a flat JSON array, in pieces. `fix` says what to do about BYTES that are not text. */
export function writeJsonData(tensor: Tensor, subject: string, fix: string, write: (text: string) => void): void {
  const values = jsonValues(tensor, subject, fix);
  const format = tensor.datatype === "BYTES" ? JSON.stringify : tensor.datatype.includes("F") ? formatNumber : String;
  write("[");
  for (let start = 0; start < values.length; start += BATCH) {
    const end = Math.min(start + BATCH, values.length);
    const parts = new Array<string>(end - start);
    for (let index = start; index < end; index++) parts[index - start] = format(values[index] as never);
    write(start === 0 ? parts.join(",") : `,${parts.join(",")}`);
  }
  write("]");
}

function jsonValues(tensor: Tensor, subject: string, fix: string): ArrayLike<unknown> {
  try {
    return plainValues(tensor, subject);
  } catch (cause) {
    const index = Array.isArray(tensor.data) ? tensor.data.findIndex((element) => !isText(element)) : -1;
    if (index < 0) throw cause;
    throw invalidArgument(
      `the element at index ${index} of ${subject} is not UTF-8 text, so JSON cannot carry it; ${fix}`,
      { cause },
    );
  }
}

function isText(bytes: Uint8Array): boolean {
  const again = encodeUtf8(decodeUtf8(bytes));
  return again.length === bytes.length && again.every((byte, index) => byte === bytes[index]);
}

function forEachElement(reader: JsonReader, visit: (kind: JsonKind) => void): void {
  const kind = reader.peek();
  if (kind !== "array") return visit(kind);
  for (let more = reader.enter(); more; more = reader.moreElements()) forEachElement(reader, visit);
}

/** The strings in their binary form, which costs no object for each. */
function readStrings(reader: JsonReader, span: DataSpan, subject: string): Uint8Array {
  const wire = new Uint8Array(span.end - span.start + span.count * 4);
  const lengths = new DataView(wire.buffer);
  let index = 0;
  let offset = 0;
  forEachElement(reader, (kind) => {
    if (kind !== "string") throw elementError(subject, index, readValue(reader, kind), "BYTES", "it holds strings");
    const end = reader.stringInto(wire, offset + 4);
    lengths.setUint32(offset, end - offset - 4, true);
    offset = end;
    index++;
  });
  return wire.subarray(0, offset);
}

function readNumbers(
  reader: JsonReader,
  datatype: NumericDatatype,
  data: NumericData,
  subject: string,
  strict: boolean,
): void {
  const convert = CONVERTERS[datatype];
  const needsIntegers = strict && datatype.includes("INT");
  const needsBooleans = strict && datatype === "BOOL";
  const slots: Record<number, number | bigint> = data;
  let index = 0;
  forEachElement(reader, (kind) => {
    const value = readValue(reader, kind);
    let stored = convert(value);
    if (typeof stored !== "string" && kind === "number") {
      if (needsBooleans) stored = "it holds true and false";
      else if (needsIntegers && !reader.wasInteger) stored = "it holds integers, written with no point or exponent";
    }
    if (typeof stored === "string") throw elementError(subject, index, value, datatype, stored);
    slots[index++] = stored;
  });
}

/** An object is never a valid element, so an empty one stands for it in the error. */
function readValue(reader: JsonReader, kind: JsonKind): unknown {
  return kind === "object" ? {} : reader.scalar(kind);
}
