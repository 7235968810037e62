import { invalidArgument } from "../errors.js";
import { checkWellFormed, describeValue, quote } from "../text.js";

const BRAND = Symbol.for("xinfer.Double");

/** A number that travels as a double even when it is whole. Made by {@link double}. */
export interface Double {
  readonly value: number;
}

/** A parameter as it is sent. A whole number is sent as an integer unless it is wrapped in {@link double}. */
export type ParameterValue = string | boolean | number | bigint | Double;

/** Parameters by name. Decoded ones hold no {@link Double}, and a `bigint` only where a number would not be exact. */
export type Parameters = Record<string, ParameterValue>;

/** Marks a parameter as a double: `{ temperature: double(1) }` reaches the model as 1.0, not as the integer 1. */
export function double(value: number): Double {
  if (typeof value !== "number") throw invalidArgument(`double() takes a number, but got ${describeValue(value)}`);
  return Object.defineProperty({ value }, BRAND, { value: true });
}

/** Whether `value` was made by {@link double}. */
export function isDouble(value: unknown): value is Double {
  return typeof value === "object" && value !== null && BRAND in value;
}

/** A parameter with its wire type decided. */
export type TypedParameter =
  | { readonly type: "bool"; readonly value: boolean }
  | { readonly type: "string"; readonly value: string }
  | { readonly type: "int64"; readonly value: number | bigint }
  | { readonly type: "double"; readonly value: number };

/** Decides how a parameter travels, and refuses one that cannot travel unchanged. */
export function typeParameter(name: string, value: unknown): TypedParameter {
  if (typeof value === "boolean") return { type: "bool", value };
  if (typeof value === "string")
    return { type: "string", value: checkWellFormed(value, () => `parameter ${quote(name)}`) };
  if (isDouble(value)) return { type: "double", value: value.value };
  if (typeof value === "bigint") {
    if (BigInt.asIntN(64, value) === value) return { type: "int64", value };
    throw invalidArgument(`parameter ${quote(name)} is ${value}, which does not fit a signed 64-bit integer`);
  }
  if (typeof value === "number") {
    if (!Number.isInteger(value)) return { type: "double", value };
    if (Number.isSafeInteger(value)) return { type: "int64", value };
    throw invalidArgument(
      `parameter ${quote(name)} is ${value}, too large to be an exact number; use a bigint or double()`,
    );
  }
  throw invalidArgument(
    `parameter ${quote(name)} must be a string, boolean, number or bigint, but got ${describeValue(value)}`,
  );
}

/** A 64-bit integer as a number when that is exact. */
export function narrowInteger(value: bigint): number | bigint {
  const narrow = Number(value);
  return Number.isSafeInteger(narrow) ? narrow : value;
}
