import {
  checkWellFormed,
  datatypeOfArray,
  describeValue,
  getOwn,
  invalidArgument,
  isDouble,
  isRecord,
  mapValues,
  quote,
} from "@x/protocol/internal";
import { DEFAULT_LIMITS } from "@x/protocol";

/**
 * Refuses what no model can take, whether a key turns out to name an input or a parameter, and gives the body as JSON
 * would carry it. Triton answers these with a 500 on HTTP, so the check cannot be left to the server.
 */
export function checkGenerateBody(body: Record<string, unknown>): Record<string, unknown> {
  const id = getOwn(body, "id");
  if (id !== undefined && typeof id !== "string") {
    throw invalidArgument(`"id" must be a string, but got ${describeValue(id)}`);
  }
  return mapValues(body, (value, name) => {
    if (name !== "parameters" || value === undefined) return checkMember(value, name);
    if (isRecord(value) && !isDouble(value) && !(Symbol.iterator in value)) return mapValues(value, checkMember);
    throw invalidArgument(`"parameters" must be an object, but got ${describeValue(value)}`);
  });
}

function checkMember(value: unknown, name: string): unknown {
  return value === undefined ? value : checkValue(value, name, 0);
}

function checkValue(value: unknown, name: string, depth: number): unknown {
  if (typeof value === "string") return checkWellFormed(value, () => `${quote(name)} of a generate request`);
  if (typeof value === "number" || typeof value === "boolean" || typeof value === "bigint") return value;
  if (isDouble(value) || datatypeOfArray(value)) return value;
  if (depth < DEFAULT_LIMITS.maxJsonDepth) {
    if (Array.isArray(value)) return Array.from(value, (element) => checkValue(element, name, depth + 1));
    if (hasJsonForm(value)) return checkValue(value.toJSON(), name, depth + 1);
  }
  const fix = depth > 0 ? "" : value === null ? "; leave it out" : isRecord(value) ? "; send JSON as a string" : "";
  throw invalidArgument(
    `${quote(name)} of a generate request must be a string, a number, a boolean or an array of them, but ${depth > 0 ? "holds" : "got"} ${describeValue(value)}${fix}`,
  );
}

function hasJsonForm(value: unknown): value is { toJSON(): unknown } {
  return isRecord(value) && typeof value["toJSON"] === "function";
}
