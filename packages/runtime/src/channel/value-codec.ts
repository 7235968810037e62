import { double, InferenceError, isDouble, type ParameterValue } from "@x/protocol";
import { setOwn, STATUS_NAMES } from "@x/protocol/internal";
import { brokenFrame, type FieldReader } from "./frame-reader.js";
import type { FieldWriter } from "./frame-writer.js";

const TAG = { absent: 0, false: 1, true: 2, int64: 3, uint64: 4, double: 5, text: 6, bytes: 7 } as const;
const LARGEST_INT64 = 2n ** 63n - 1n;

type Value = ParameterValue | Uint8Array | undefined;

/** Writes a value with its kind. */
export function writeValue(writer: FieldWriter, value: Value): void {
  if (value === undefined) return writer.u8(TAG.absent);
  if (typeof value === "boolean") return writer.u8(value ? TAG.true : TAG.false);
  if (typeof value === "string") {
    writer.u8(TAG.text);
    writer.text(value);
  } else if (typeof value === "bigint" || (typeof value === "number" && Number.isSafeInteger(value))) {
    writer.u8(value > LARGEST_INT64 ? TAG.uint64 : TAG.int64);
    writer.int64(value);
  } else if (typeof value === "number" || isDouble(value)) {
    writer.u8(TAG.double);
    writer.f64(typeof value === "number" ? value : value.value);
  } else {
    writer.u8(TAG.bytes);
    writer.bytes(value);
  }
}

/** Writes a sequence's id, a priority or a timeout, whose integers are unsigned. */
export function writeUnsigned(writer: FieldWriter, value: number | bigint | string | undefined): void {
  if (value === undefined || typeof value === "string") return writeValue(writer, value);
  writer.u8(TAG.uint64);
  writer.int64(value);
}

/** An integer is a number where that is exact, and a whole double stays marked as a double. */
export function readValue(reader: FieldReader): Value {
  const tag = reader.u8();
  switch (tag) {
    case TAG.absent:
      return undefined;
    case TAG.false:
    case TAG.true:
      return tag === TAG.true;
    case TAG.int64:
    case TAG.uint64:
      return reader.int64(tag === TAG.int64);
    case TAG.double: {
      const value = reader.f64();
      return Number.isInteger(value) ? double(value) : value;
    }
    case TAG.text:
      return reader.text();
    case TAG.bytes:
      return reader.block().slice();
    default:
      throw brokenFrame(`no value has tag ${tag}`);
  }
}

export function readParameter(reader: FieldReader): ParameterValue {
  const value = readValue(reader);
  if (value === undefined || value instanceof Uint8Array) throw brokenFrame("a parameter has no usable value");
  return value;
}

export function readUnsigned(reader: FieldReader): number | bigint | string | undefined {
  const value = readValue(reader);
  if (value === undefined || typeof value === "string" || typeof value === "bigint") return value;
  if (typeof value === "number" && Number.isInteger(value)) return value;
  throw brokenFrame("an id or a count is not an integer");
}

/** Reads one of `choices` by its index. `what` names it in the error. */
export function readChoice<T>(reader: FieldReader, choices: readonly (T | undefined)[], what: string): T {
  const choice = choices[reader.u8()];
  if (choice === undefined) throw brokenFrame(`it has no known ${what}`);
  return choice;
}

export function writeList<T>(writer: FieldWriter, items: readonly T[], write: (item: T) => void): void {
  writer.u32(items.length);
  for (const item of items) write(item);
}

/** The list grows as it is read, so a count that lies runs into the frame's end and allocates nothing. */
export function readList<T>(reader: FieldReader, read: () => T): T[] {
  const items: T[] = [];
  for (let count = reader.u32(); count > 0; count--) items.push(read());
  return items;
}

export function writeRecord<T>(
  writer: FieldWriter,
  record: Readonly<Record<string, T>>,
  write: (writer: FieldWriter, value: T) => void,
): void {
  const names = Object.keys(record);
  writer.u32(names.length);
  for (const name of names) {
    writer.text(name);
    write(writer, record[name] as T);
  }
}

export function readRecord<T>(reader: FieldReader, read: (reader: FieldReader) => T): Record<string, T> {
  const record: Record<string, T> = {};
  for (let count = reader.u32(); count > 0; count--) setOwn(record, reader.text(), read(reader));
  return record;
}

export function writeError(writer: FieldWriter, error: InferenceError | undefined): void {
  writer.u8(error ? STATUS_NAMES.indexOf(error.code) : 0);
  if (error) writer.text(error.details);
}

export function readError(reader: FieldReader): InferenceError | undefined {
  const code = readChoice(reader, STATUS_NAMES, "error code");
  return code === "OK" ? undefined : new InferenceError(code, reader.text(), { delivery: "answered" });
}
