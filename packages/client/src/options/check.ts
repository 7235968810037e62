import type { InferenceError } from "@x/protocol";
import { closestMatch, describeValue, invalidArgument, isRecord, quote } from "@x/protocol/internal";

/** Names that people bring from the Python client, which no spelling check would connect with ours. */
const OTHER_NAMES = new Map([
  ["timeout", "timeoutMs"],
  ["clienttimeout", "timeoutMs"],
  ["deadline", "timeoutMs"],
  ["modelversion", "version"],
  ["requestid", "id"],
  ["sequenceid", "sequence"],
  ["sequencestart", "sequence"],
  ["sequenceend", "sequence"],
  ["queryparams", "query"],
  ["classcount", "classification"],
  ["compressionalgorithm", "compression"],
  ["ssl", "tls"],
  ["abortsignal", "signal"],
  ["retries", "retry"],
  ["attempts", "maxAttempts"],
  ["metadata", "headers"],
  ["networktimeout", "timeoutMs"],
  ["streamtimeout", "timeoutMs"],
  ["connectiontimeout", "connectTimeoutMs"],
  ["concurrency", "maxConnections"],
  ["requestcompressionalgorithm", "compression"],
  ["responsecompressionalgorithm", "responseCompression"],
  ["rootcertificates", "ca"],
  ["privatekey", "key"],
  ["certificatechain", "cert"],
  ["keepaliveoptions", "keepAlive"],
  ["channelargs", "channelOptions"],
  ["creds", "credentials"],
  ["verbose", "interceptors: [logging()]"],
  ["auth", "interceptors: [basicAuth(username, password)]"],
]);

/** The refusal of one value. */
export function wrongValue(name: string, expected: string, value: unknown): InferenceError {
  return invalidArgument(`${name} must be ${expected}, but got ${describeValue(value)}`);
}

/** Whether `value` holds its entries as keys, unlike a Map, a promise or a signal, which would read as empty. */
export function isKeyed(value: unknown): value is Record<string, unknown> {
  return isRecord(value) && !(Symbol.iterator in value || value instanceof Promise || value instanceof AbortSignal);
}

/** Refuses options that are not an object, or that have a name outside `known`: an ignored option is a hidden fault. */
export function checkOptionNames(options: unknown, known: ReadonlySet<string>, owner: string): void {
  // It may be a token that was meant for a header, so it is not shown.
  if (typeof options === "string") throw invalidArgument(`the options of ${owner} must be an object, but got a string`);
  if (!isKeyed(options)) throw wrongValue(`the options of ${owner}`, "an object", options);
  for (const name in options) {
    if (known.has(name) || options[name] === undefined) continue;
    const other = OTHER_NAMES.get(name.replaceAll("_", "").toLowerCase());
    const meant = other !== undefined && known.has(other.split(":")[0]!) ? other : closestMatch(name, known);
    const fix = meant ? `did you mean ${meant}?` : `it takes ${[...known].join(", ")}`;
    throw invalidArgument(`${owner} has no option ${quote(name)}; ${fix}`);
  }
}

/** A time in milliseconds, if one is given. */
export function checkDuration(value: unknown, name: string): number | undefined {
  if (value === undefined || (typeof value === "number" && value >= 0)) return value;
  throw wrongValue(name, "a number of milliseconds from 0 up", value);
}

/** A whole number of at least `least`. */
export function checkCount(value: unknown, name: string, least = 1): number {
  if (typeof value === "number" && Number.isSafeInteger(value) && value >= least) return value;
  throw wrongValue(name, `a whole number from ${least} up`, value);
}

/** A boolean, which is false if it is not given. */
export function checkFlag(value: unknown, name: string): boolean {
  if (value === undefined || typeof value === "boolean") return value ?? false;
  throw wrongValue(name, "true or false", value);
}

/** A string that is not empty. */
export function checkName(value: unknown, name: string): string {
  if (typeof value === "string" && value !== "") return value;
  throw wrongValue(name, "a string that is not empty", value);
}

/** One of a few strings. */
export function checkChoice<Choice extends string>(value: unknown, name: string, choices: readonly Choice[]): Choice {
  if (choices.includes(value as Choice)) return value as Choice;
  throw wrongValue(name, `one of ${choices.map((choice) => `"${choice}"`).join(", ")}`, value);
}

/** Refuses anything but a function or nothing. */
export function checkCallback(value: unknown, name: string): void {
  if (value !== undefined && typeof value !== "function") throw wrongValue(name, "a function", value);
}

/** Refuses anything that `for await` cannot read, and a string, which it would read letter by letter. */
export function checkIterable(value: unknown, name: string, expected: string): void {
  if (typeof value === "object" && value && (Symbol.asyncIterator in value || Symbol.iterator in value)) return;
  throw wrongValue(name, expected, value);
}
