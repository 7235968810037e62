import { InferenceError } from "../errors.js";
import { getOwn, isRecord, setOwn } from "../records.js";
import { closestMatch, describeValue, quote } from "../text.js";
import { type EnumType, type Field, type MessageType, messageType } from "./fields.js";
import type { ConfigPath } from "./locate.js";
import type { ModelConfig, ModelConfigInit } from "./types.js";

/** How strictly a config is read. */
export interface ReadOptions {
  /** For a config from a server, which may be newer than this package: skips unknown fields and enum values. */
  readonly ignoreUnknownFields?: boolean | undefined;
}

/** A config field with a name or value that the schema does not allow. */
export class ConfigFieldError extends InferenceError {
  readonly path: ConfigPath;

  constructor(path: ConfigPath, problem: string) {
    const name = path
      .map((step) => (typeof step === "number" ? `[${step}]` : `.${step}`))
      .join("")
      .slice(1);
    super(
      "INVALID_ARGUMENT",
      `${path.length > 0 ? `model config field ${quote(name)}` : "the model config"} ${problem}`,
    );
    this.path = path;
  }
}

/** Checks a config that a program wrote, and fills in the defaults. Messages that are not set have no key. */
export function createModelConfig(init: ModelConfigInit = {}): ModelConfig {
  return modelConfigFromJson(init);
}

/** Reads a parsed JSON config: keys in snake_case or camelCase, integers quoted or not, enums by name or number. */
export function modelConfigFromJson(json: unknown, options: ReadOptions = {}): ModelConfig {
  return readMessage(messageType(), json, [], options) as unknown as ModelConfig;
}

// Model metadata spells these differently, and people carry its names over.
const METADATA_NAMES: Readonly<Record<string, string>> = { datatype: "data_type", shape: "dims", type: "data_type" };

/** The "did you mean" part of a message about an unknown field. */
export function suggestField(
  name: string,
  message: { readonly fields: readonly Pick<Field, "name" | "localName">[] },
  spelling: "name" | "localName",
): string {
  const meant =
    message.fields.find((field) => field.name === getOwn(METADATA_NAMES, name))?.[spelling] ??
    closestMatch(
      name,
      message.fields.map((field) => field[spelling]),
    );
  if (meant) return `did you mean ${meant}?`;
  return message.fields.length > 0
    ? `the fields here are ${message.fields.map((field) => field[spelling]).join(", ")}`
    : "it has no fields";
}

/** The "did you mean" part of a message about an unknown enum value. */
export function suggestEnumValue(name: string, type: EnumType): string {
  const names = type.values.map((value) => value.name);
  const spelling = name.toUpperCase().replace("BYTES", "STRING").replace("FLOAT", "FP");
  const meant = names.find((known) => known.endsWith(`_${spelling}`)) ?? closestMatch(spelling, names);
  return meant ? `did you mean ${meant}?` : `use one of ${names.join(", ")}`;
}

function readMessage(
  type: MessageType,
  json: unknown,
  path: ConfigPath,
  options: ReadOptions,
): Record<string, unknown> {
  if (!isRecord(json)) throw new ConfigFieldError(path, `must be an object, but got ${describeValue(json)}`);
  const given = new Map<Field, unknown>();
  for (const [key, value] of Object.entries(json)) {
    const field = type.fields.find(({ name, localName }) => key === name || key === localName);
    if (!field) {
      if (options.ignoreUnknownFields) continue;
      const spelling = /[A-Z]/.test(key) ? "localName" : "name";
      throw new ConfigFieldError([...path, key], `does not exist; ${suggestField(key, type, spelling)}`);
    }
    if (value === undefined || value === null) continue;
    const rival = type.fields.find((other) => given.has(other) && excludes(field, other));
    if (rival)
      throw new ConfigFieldError([...path, key], `cannot be set together with ${rival.name}; keep one of them`);
    given.set(field, value);
  }
  const message: Record<string, unknown> = {};
  for (const field of type.fields) {
    if (!given.has(field) && (field.kind === "oneof" || (field.message && !field.kind))) continue;
    message[field.localName] = readField(field, given.get(field), [...path, field.name], options);
  }
  return message;
}

/** Whether two fields cannot both be set: they are one field in two spellings, or belong to one oneof. */
function excludes(field: Field, other: Field): boolean {
  return field === other || (field.kind === "oneof" && other.kind === "oneof" && field.detail === other.detail);
}

function readField(field: Field, json: unknown, path: ConfigPath, options: ReadOptions): unknown {
  if (field.kind === "list") {
    if (json === undefined) return [];
    if (!Array.isArray(json)) throw new ConfigFieldError(path, `must be an array, but got ${describeValue(json)}`);
    return Array.from(json, (item, index) => readValue(field, item, [...path, index], options));
  }
  if (field.kind === "map") {
    if (json === undefined) return {};
    if (!isRecord(json)) throw new ConfigFieldError(path, `must be an object, but got ${describeValue(json)}`);
    const map: Record<string, unknown> = {};
    // Sorted, because protobuf gives a map's entries in no fixed order.
    for (const key of Object.keys(json).sort()) {
      const at = [...path, key];
      if (json[key] !== undefined)
        setOwn(map, String(readScalar(field.detail!, key, at)), readValue(field, json[key], at, options));
    }
    return map;
  }
  if (json !== undefined) return readValue(field, json, path, options);
  if (field.enum) return field.enum.values[0]!.name;
  return field.scalar === "string" ? "" : field.scalar === "bool" ? false : 0;
}

function readValue(field: Field, json: unknown, path: ConfigPath, options: ReadOptions): unknown {
  if (field.message) return readMessage(field.message, json, path, options);
  if (!field.enum) return readScalar(field.scalar!, json, path);
  const wanted = typeof json === "string" ? json.toUpperCase() : json;
  const known = field.enum.values.find(({ name, number }) => wanted === name || wanted === number);
  if (known) return known.name;
  if (options.ignoreUnknownFields) return "UNRECOGNIZED";
  throw new ConfigFieldError(
    path,
    `cannot be ${describeValue(json)}; ${suggestEnumValue(typeof json === "string" ? json : "", field.enum)}`,
  );
}

const INTEGER_RANGES = new Map<string, readonly [number, number]>([
  ["int32", [-(2 ** 31), 2 ** 31 - 1]],
  ["uint32", [0, 2 ** 32 - 1]],
  // The config's 64-bit fields are numbers, so a larger value is refused and not rounded.
  ["int64", [Number.MIN_SAFE_INTEGER, Number.MAX_SAFE_INTEGER]],
  ["uint64", [0, Number.MAX_SAFE_INTEGER]],
]);
const NUMERAL = /^(-?(\d+(\.\d+)?([eE][+-]?\d+)?|Infinity)|NaN)$/;

function readScalar(type: string, json: unknown, path: ConfigPath): string | boolean | number {
  const refuse = (expected: string): never => {
    throw new ConfigFieldError(path, `must be ${expected}, but got ${describeValue(json)}`);
  };
  if (type === "string") return typeof json === "string" ? json : refuse("a string");
  if (type === "bool") return typeof json === "boolean" ? json : refuse("true or false");
  const isNumeric =
    typeof json === "number" || typeof json === "bigint" || (typeof json === "string" && NUMERAL.test(json));
  const number = isNumeric ? Number(json) : refuse("a number");
  const range = INTEGER_RANGES.get(type);
  if (!range) return type === "float" ? shortestFloat(number) : number;
  const [min, max] = range;
  return Number.isInteger(number) && number >= min && number <= max
    ? number
    : refuse(`a whole number from ${min} to ${max}`);
}

/** The shortest decimal of the same FP32, so that 0.1 reads as 0.1 whether it came as text or as four bytes. */
function shortestFloat(value: number): number {
  const float = Math.fround(value);
  for (let digits = 1; digits < 9; digits++) {
    const short = Number(float.toPrecision(digits));
    if (Object.is(Math.fround(short), float)) return short;
  }
  return Number.isFinite(float) && float !== 0 ? Number(float.toPrecision(9)) : float;
}
