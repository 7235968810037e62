import { type Datatype, DEFAULT_LIMITS, isDouble, type Shape, type Tensor } from "@x/protocol";
import { buildTensor, checkDatatype, getOwn, invalidArgument, isRecord, messageOf } from "@x/protocol/internal";
import { parseJson } from "@x/protocol/http";
import { note } from "../output.js";
import { fromRawBytes, splitByLengths } from "./raw.js";

/** A user's own file may be as long as memory allows. */
const LIMITS = { ...DEFAULT_LIMITS, maxJsonValues: Number.MAX_SAFE_INTEGER };
const BASE64 = /^[A-Za-z\d+/]*={0,2}$/;

/** Exact JSON, with the name of its source in any error. */
export function readJson(text: string, subject: string, markDoubles = false): unknown {
  try {
    return parseJson(text, { limits: LIMITS, markDoubles });
  } catch (cause) {
    throw invalidArgument(`${subject} is not valid JSON: ${messageOf(cause)}`, { cause });
  }
}

/** The one value of a JSON text, or the value on each line of JSON Lines. */
export function readJsonValues(text: string, subject: string, markDoubles = false): unknown[] {
  try {
    return [readJson(text, subject, markDoubles)];
  } catch (error) {
    const lines = [...text.split("\n").entries()].filter(([, line]) => line.trim() !== "");
    // The first line of a document that is spread over several is never whole.
    if (lines.length < 2 || !/^\s*(\{.*\}|\[.*\]|[^[{\s].*)\s*$/s.test(lines[0]![1])) throw error;
    return lines.map(([index, line]) => readJson(line, `line ${index + 1} of ${subject}`, markDoubles));
  }
}

/**
 * One tensor: plain values, `{ datatype, shape, data }` as the protocol has it, or `{ content, shape }` and `{ b64 }`
 * as `perf_analyzer` has them. `wanted` is the model's datatype, if that is known. With `hasLengths`, the `b64` of a
 * whole BYTES tensor holds each element after its 4-byte length.
 */
export function fromJson(
  value: unknown,
  wanted: Datatype | undefined,
  subject: string,
  { hasLengths = false } = {},
): Tensor {
  const spec = isRecord(value) && !isDouble(value) ? value : { data: value };
  const declared = getOwn(spec, "datatype");
  const datatype = declared === undefined ? wanted : checkDatatype(declared, subject);
  const shape = toValues(getOwn(spec, "shape"), subject) as Shape | undefined;
  const data = Object.hasOwn(spec, "b64") ? spec : (getOwn(spec, "data") ?? getOwn(spec, "content"));
  if (data === undefined)
    throw invalidArgument(
      `${subject} must be a value, an array, or an object with "data" and "shape"; give inputs by name with --input-data`,
    );
  const values = toValues(data, subject);
  if (!(values instanceof Uint8Array)) return buildTensor(values, { datatype, shape }, subject);
  if (hasLengths && datatype === "BYTES") {
    const elements = splitByLengths(values);
    if (elements) return buildTensor(elements, { datatype, shape }, subject);
    note(`note: the "b64" of ${subject} lacks the 4-byte lengths that perf_analyzer needs, and is sent as one element`);
  }
  const raw = fromRawBytes(values, datatype, subject);
  return buildTensor(raw.data, { datatype: raw.datatype, shape: shape ?? raw.shape }, subject);
}

function toValues(value: unknown, subject: string): unknown {
  if (Array.isArray(value)) return value.map((element) => toValues(element, subject));
  if (isDouble(value)) return value.value;
  const wrapped = isRecord(value) ? getOwn(value, "b64") : undefined;
  if (wrapped === undefined) return value;
  const encoded = typeof wrapped === "string" ? wrapped.replace(/[\r\n]/g, "") : undefined;
  if (encoded === undefined || !BASE64.test(encoded) || encoded.length % 4 === 1)
    throw invalidArgument(`${subject} has a "b64" that is not base64`);
  return Buffer.from(encoded, "base64");
}
