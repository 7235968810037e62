import { checkLimit, DEFAULT_LIMITS, type Limits } from "../../limits.js";
import { encodeUtf8 } from "../../platform/index.js";
import { setOwn } from "../../records.js";
import { double } from "../../service/parameters.js";
import { JsonReader } from "./reader.js";

/** How {@link parseJson} reads. */
export interface ParseJsonOptions {
  readonly limits?: Limits | undefined;
  /** Give a whole number that is written as `1.0` or `1e3` as `double(...)`, so that it stays a double as a parameter. */
  readonly markDoubles?: boolean | undefined;
}

/**
 * `JSON.parse` without its losses: an integer that a number cannot hold exactly is a bigint (up to 20 digits), and bare
 * `NaN`, `Infinity` and `-Infinity` are those values. Any fault is an `InferenceError`.
 */
export function parseJson(json: string | Uint8Array, options: ParseJsonOptions = {}): unknown {
  const { limits = DEFAULT_LIMITS, markDoubles = false } = options;
  const bytes = typeof json === "string" ? encodeUtf8(json) : json;
  // Counted first, since the values up to the limit could already fill a small heap. Each takes two bytes or more.
  if (bytes.length > limits.maxJsonValues * 2) countValues(new JsonReader(bytes, limits), 0);
  const reader = new JsonReader(bytes, limits);

  const read = (): unknown => {
    const kind = reader.peek();
    if (kind === "array") {
      const elements: unknown[] = [];
      for (let more = reader.enter(); more; more = reader.moreElements()) elements.push(read());
      return elements;
    }
    if (kind === "object") {
      const members: Record<string, unknown> = {};
      for (let more = reader.enter(), size = 1; more; more = reader.moreMembers(), size++) {
        // In this protocol, keys that are data name tensors or parameters. A huge object costs far more than its text.
        if (size > limits.maxTensors) {
          checkLimit(
            limits,
            "maxParameters",
            size - limits.maxTensors,
            "the number of keys in one JSON object, beyond limits.maxTensors, is at least",
          );
        }
        setOwn(members, reader.key(), read());
      }
      return members;
    }
    const value = reader.scalar(kind);
    return markDoubles && Number.isInteger(value) && !reader.wasInteger ? double(value as number) : value;
  };

  const value = read();
  reader.end();
  return value;
}

/** Passes over a value, and gives `before` plus the number of values in it. */
function countValues(reader: JsonReader, before: number): number {
  let count = before + 1;
  checkLimit(reader.limits, "maxJsonValues", count, "the number of values in the JSON is at least");
  const kind = reader.peek();
  if (kind === "array") {
    for (let more = reader.enter(); more; more = reader.moreElements()) count = countValues(reader, count);
  } else if (kind === "object") {
    for (let more = reader.enter(); more; more = reader.moreMembers()) {
      reader.key();
      count = countValues(reader, count);
    }
  } else reader.skip();
  return count;
}
