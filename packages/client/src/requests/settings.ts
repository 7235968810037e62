import type { LogSettingValues, TraceSettingValues } from "@x/protocol";
import { setOwn } from "@x/protocol/internal";
import { checkChoice, checkCount, checkFlag, checkOptionNames, isKeyed, wrongValue } from "../options/check.js";

/** What the server traces. `OFF` cannot be combined with another level. */
export type TraceLevel = "OFF" | "TIMESTAMPS" | "TENSORS";

/** The server's own tracing. Settings of a particular trace mode appear under their names in camelCase. */
export interface TraceSettings {
  traceLevel: TraceLevel[];
  /** One request in this many is traced. */
  traceRate?: number;
  /** How many more are traced, or -1 for no limit. */
  traceCount?: number;
  /** How many traces go to each file. */
  logFrequency?: number;
  traceFile?: string;
  /** `triton` or `opentelemetry`. */
  traceMode?: string;
  [other: string]: string | number | string[] | undefined;
}

/** The trace settings to change. `null` clears one, so that a model follows the global setting again. */
export interface TraceSettingsUpdate {
  readonly traceLevel?: TraceLevel | readonly TraceLevel[] | null | undefined;
  readonly traceRate?: number | null | undefined;
  readonly traceCount?: number | null | undefined;
  readonly logFrequency?: number | null | undefined;
  /** Only old versions of Triton let this change. */
  readonly traceFile?: string | null | undefined;
}

/** The server's logging. */
export interface LogSettings {
  logInfo: boolean;
  logWarning: boolean;
  logError: boolean;
  logVerboseLevel: number;
  /** `default` or `ISO8601`. xinfer's own server also has `json`. */
  logFormat: string;
  /** Only old versions of Triton let this change. */
  logFile: string;
}

/** The log settings to change. */
export type LogSettingsUpdate = { readonly [Name in keyof LogSettings]?: LogSettings[Name] | undefined };

/** The least value of each trace setting that is a number. */
const TRACE_NUMBERS = new Map([
  ["traceRate", 0],
  ["traceCount", -1],
  ["logFrequency", 0],
]);
const TRACE_LEVELS: readonly TraceLevel[] = ["OFF", "TIMESTAMPS", "TENSORS"];
const TRACE_NAMES = new Set(["traceLevel", ...TRACE_NUMBERS.keys(), "traceFile"]);
const LOG_FLAGS = new Set(["logInfo", "logWarning", "logError"]);
const LOG_NAMES = new Set([...LOG_FLAGS, "logVerboseLevel", "logFormat", "logFile"]);

/** Checks changes to the trace settings, and spells them as the wires do. */
export function writeTraceSettings(update: TraceSettingsUpdate): TraceSettingValues {
  return writeSettings(update, TRACE_NAMES, "updateTraceSettings", (value, name) => {
    if (value === null) return [];
    if (name === "traceLevel") return [value].flat().map((level) => checkChoice(level, name, TRACE_LEVELS));
    const least = TRACE_NUMBERS.get(name);
    if (least === undefined) return [checkText(value, name)];
    // The wires have these as strings, and so do programs that came from Python.
    return [
      String(checkCount(typeof value === "string" && /^-?\d+$/.test(value) ? Number(value) : value, name, least)),
    ];
  });
}

/** Trace settings as the client gives them. */
export function readTraceSettings(values: TraceSettingValues): TraceSettings {
  const settings: TraceSettings = { traceLevel: [] };
  for (const [key, list] of Object.entries(values)) {
    const name = camelCase(key);
    const [only] = list;
    if (name === "traceLevel" || list.length > 1) setOwn(settings, name, list);
    else if (only !== undefined) setOwn(settings, name, TRACE_NUMBERS.has(name) ? Number(only) : only);
  }
  return settings;
}

/** Checks changes to the log settings, and spells them as the wires do. */
export function writeLogSettings(update: LogSettingsUpdate): LogSettingValues {
  return writeSettings(update, LOG_NAMES, "updateLogSettings", (value, name) => {
    if (LOG_FLAGS.has(name)) return checkFlag(value, name);
    if (name === "logVerboseLevel") return checkCount(value, name, 0);
    return name === "logFormat" ? checkChoice(value, name, ["default", "ISO8601", "json"]) : checkText(value, name);
  });
}

/** Log settings as the client gives them. */
export function readLogSettings(values: LogSettingValues): LogSettings {
  return camelCaseKeys(values) as unknown as LogSettings;
}

function writeSettings<Value>(
  update: unknown,
  known: ReadonlySet<string>,
  method: string,
  write: (value: unknown, name: string) => Value,
): Record<string, Value> {
  if (!isKeyed(update)) throw wrongValue(`the settings of ${method}`, "an object", update);
  const given = camelCaseKeys(update);
  checkOptionNames(given, known, method);
  const entries = Object.entries(given).filter(([, value]) => value !== undefined);
  return Object.fromEntries(entries.map(([name, value]) => [snakeCase(name), write(value, name)]));
}

function checkText(value: unknown, name: string): string {
  if (typeof value === "string") return value;
  throw wrongValue(name, "a string", value);
}

function camelCaseKeys(record: Readonly<Record<string, unknown>>): Record<string, unknown> {
  return Object.fromEntries(Object.entries(record).map(([key, value]) => [camelCase(key), value]));
}

function camelCase(key: string): string {
  return key.replace(/(?<=[a-z\d])_([a-z])/g, (_, letter: string) => letter.toUpperCase());
}

function snakeCase(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
}
