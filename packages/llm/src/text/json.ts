import { invalidArgument, messageOf } from "@x/protocol/internal";

/** A caller's value as JSON. One that has no JSON form is refused under the name `subject`. */
export function toJson(value: unknown, subject: string): string {
  try {
    return JSON.stringify(value, (_, each: unknown) => {
      if (typeof each === "number" && !Number.isFinite(each)) throw new Error(`it holds ${each}`);
      return each;
    });
  } catch (cause) {
    throw invalidArgument(`${subject} cannot be written as JSON: ${messageOf(cause).split("\n")[0]}`, { cause });
  }
}

/** A string, or a number with its fraction and exponent. An open string matches too, which keeps the time linear. */
const LITERALS = /"[^"\\]*(?:\\[^][^"\\]*)*"?|-?\d[\d.eE+-]*/g;

/** JSON in which each number that `JSON.parse` would spoil, such as a 64-bit id, is a string of the same digits. */
export function quoteUnsafeNumbers(json: string): string {
  return json.replace(LITERALS, (literal) => {
    const value = Number(literal);
    const isSpoilt = /^-?\d+$/.test(literal) ? !Number.isSafeInteger(value) : Math.abs(value) === Infinity;
    return isSpoilt ? `"${literal}"` : literal;
  });
}
