import { InferenceError } from "@x/protocol";
import { invalidArgument, isRecord, messageOf, quote, setOwn } from "@x/protocol/internal";

/** Request headers, which are metadata on gRPC. One whose value is `undefined` is left out. */
export type HeaderValues =
  | Readonly<Record<string, string | number | undefined>>
  | Iterable<readonly [name: string, value: string]>;

/** Headers, or a function that gives them for each attempt. */
export type HeaderSource = HeaderValues | (() => HeaderValues | undefined | Promise<HeaderValues | undefined>);

/** Checked headers, with names in lower case. */
export type HeaderRecord = Readonly<Record<string, string>>;

/** Checked headers, or a function whose result is still to be checked. */
export type CheckedHeaders = HeaderRecord | Exclude<HeaderSource, HeaderValues> | undefined;

const NAME = /^[\w!#$%&'*+.^`|~-]+$/;
const VALUE = /^[\t\x20-\x7e]*$/;
const FRAMING = new Set(["content-length", "content-encoding", "transfer-encoding", "inference-header-content-length"]);

/** Checks headers. No message here shows a value, or a name that is not one, since either may be a secret. */
export function checkHeaders(source: HeaderSource | undefined): CheckedHeaders {
  return typeof source === "function" ? source : toRecord(source);
}

/** Both sets of headers, with `over` winning. */
export function mergeHeaders(
  under: HeaderRecord | undefined,
  over: HeaderRecord | undefined,
): HeaderRecord | undefined {
  return under && over ? { ...under, ...over } : (under ?? over);
}

/** Asks a header function, if `source` is one. */
export async function resolveHeaders(source: CheckedHeaders): Promise<HeaderRecord | undefined> {
  if (typeof source !== "function") return source;
  let values: HeaderValues | undefined;
  try {
    values = await source();
  } catch (cause) {
    throw new InferenceError("UNAUTHENTICATED", `the headers function failed: ${messageOf(cause)}`, { cause });
  }
  return toRecord(values);
}

function toRecord(values: HeaderValues | undefined): HeaderRecord | undefined {
  if (values === undefined) return undefined;
  if (!isRecord(values) && !Array.isArray(values)) {
    throw invalidArgument("headers must be an object of names and values, or a function that gives one");
  }
  if (values instanceof Promise) throw invalidArgument("headers is a promise; await it, or pass an async function");
  const headers: Record<string, string> = {};
  for (const entry of (Symbol.iterator in values ? values : Object.entries(values)) as Iterable<unknown>) {
    const [name, value] = Array.isArray(entry) ? (entry as unknown[]) : [];
    if (typeof name !== "string" || !NAME.test(name)) {
      throw invalidArgument("a header name must be letters, digits and dashes, without a colon or a space");
    }
    if (value === undefined) continue;
    const text = typeof value === "number" ? String(value) : value;
    if (typeof text !== "string" || !VALUE.test(text)) {
      throw invalidArgument(`header ${quote(name)} must be a string of printable ASCII, with no line break`);
    }
    const key = name.toLowerCase();
    if (FRAMING.has(key)) throw invalidArgument(`header ${quote(name)} is set by the transport; leave it out`);
    setOwn(headers, key, text);
  }
  return headers;
}
