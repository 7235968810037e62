import { type InferenceError, invalidArgument } from "../../errors.js";
import { fromBase64, toBase64 } from "../../platform/index.js";
import { getOwn, isRecord, mapValues } from "../../records.js";
import { describeValue, quote } from "../../text.js";

/** How one type looks in JSON, in both directions. An absent value reads as the type's default, as in protobuf. */
export interface Form<T> {
  read(json: unknown, what: string): T;
  write(value: T): unknown;
}

/** The refusal of a value of the wrong type. */
export function wrongForm(what: string, expected: string, json: unknown): InferenceError {
  return invalidArgument(
    `${what} must be ${expected}, but got ${json === undefined ? "nothing" : describeValue(json)}`,
  );
}

/** A type that JSON has too. `convert` gives nothing for a value of another type. */
export function scalar<T>(expected: string, absent: T, convert: (json: unknown) => T | undefined): Form<T> {
  return {
    read(json, what) {
      const value = json === undefined || json === null ? absent : convert(json);
      if (value === undefined) throw wrongForm(what, expected, json);
      return value;
    },
    write: (value) => value,
  };
}

/** Protobuf's JSON mapping, which some servers use, puts 64-bit integers in quotes. */
function toInteger(json: unknown): bigint | undefined {
  if (typeof json === "bigint") return json;
  const isInteger = Number.isSafeInteger(json) || (typeof json === "string" && /^-?\d{1,20}$/.test(json));
  return isInteger ? BigInt(json as number | string) : undefined;
}

function integerFrom(least: number): (json: unknown) => number | undefined {
  return (json) => {
    const value = Number(toInteger(json));
    return Number.isSafeInteger(value) && value >= least ? value : undefined;
  };
}

export const text = scalar("a string", "", (json) => (typeof json === "string" ? json : undefined));
export const flag = scalar("true or false", false, (json) => (typeof json === "boolean" ? json : undefined));
export const integer = scalar("an integer", 0, integerFrom(-Infinity));
export const size = scalar("an integer from 0 up", 0, integerFrom(0));
export const counter = scalar("an integer", 0n, toInteger);

/** Bytes, as base64. Line breaks are allowed, since NVIDIA's C++ client writes them. */
export const base64: Form<Uint8Array> = {
  read(json, what) {
    if (typeof json !== "string" || /[^\w+/=\r\n-]|=[^=\r\n]/.test(json)) throw wrongForm(what, "base64 text", json);
    return fromBase64(json);
  },
  write: toBase64,
};

/** A form that has no default. */
export function required<T>(form: Form<T>): Form<T> {
  return {
    read(json, what) {
      if (json === undefined || json === null) throw invalidArgument(`${what} is missing`);
      return form.read(json, what);
    },
    write: (value) => form.write(value),
  };
}

/** A form that is left out when it is `""`. */
export const optionalText: Form<string> = { ...text, write: (value) => value || undefined };

/** An array. */
export function list<T>(element: Form<T>): Form<T[]> {
  return {
    read(json, what) {
      if (json === undefined || json === null) return [];
      if (!Array.isArray(json)) throw wrongForm(what, "an array", json);
      return json.map((item) => element.read(item, `each of ${what}`));
    },
    write: (values) => values.map((value) => element.write(value)),
  };
}

/** An object whose keys are data. */
export function map<T>(member: Form<T>): Form<Record<string, T>> {
  return {
    read: (json, what) => mapValues(asObject(json, what), (value, key) => member.read(value, quote(key))),
    write: (values) => mapValues(values, (value) => member.write(value)),
  };
}

/** An object with known fields, which are snake_case in JSON. Unknown ones are ignored. */
export function message<T extends object>(fields: { readonly [Key in keyof T]-?: Form<T[Key]> }): Form<T> {
  const entries = Object.entries<Form<unknown>>(fields).map(([name, form]) => ({
    name,
    form,
    key: name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`),
  }));
  return {
    read(json, what) {
      const object = asObject(json, what);
      const read = entries.map(({ name, key, form }) => [name, form.read(getOwn(object, key), `'${key}'`)]);
      return Object.fromEntries(read) as T;
    },
    write: (value) =>
      Object.fromEntries(entries.map(({ name, key, form }) => [key, form.write(value[name as keyof T])])),
  };
}

/** An object as it is, or an empty one for an absent value. */
export function asObject(json: unknown, what: string): Record<string, unknown> {
  if (json === undefined || json === null) return {};
  if (!isRecord(json)) throw wrongForm(what, "an object", json);
  return json;
}
