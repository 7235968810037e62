import { InferenceError, type TraceSettingValues } from "@x/protocol";
import { invalidArgument, quote } from "@x/protocol/internal";

/** What a trace records. */
export type TraceLevel = "OFF" | "TIMESTAMPS" | "TENSORS";

/** The trace settings that can change while the server runs, for all models or for one. */
export interface ActiveTraceSettings {
  level: readonly TraceLevel[];
  /** One request in this many is traced. 0 means none. */
  rate: number;
  /** How many more requests may be traced. -1 means any number. */
  count: number;
  /** After this many traces a numbered file is written. 0 means one file, complete at shutdown. */
  logFrequency: number;
}

/** Changes to the settings. `undefined` under a key clears that setting. */
export type TraceChanges = { [Name in keyof ActiveTraceSettings]?: ActiveTraceSettings[Name] | undefined };

/** Triton-style tracing. These are the settings of `--trace-config`. */
export interface TraceOptions extends Readonly<Omit<TraceChanges, "level">> {
  readonly level?: TraceLevel | readonly TraceLevel[] | undefined;
  /** `triton` writes to `file`, and `opentelemetry` posts to `url`. */
  readonly mode?: "triton" | "opentelemetry" | undefined;
  readonly file?: string | undefined;
  /** A collector's OTLP/HTTP route for traces. By default, the one in the `OTEL_EXPORTER_OTLP_*` variables. */
  readonly url?: string | undefined;
  /** Attributes of the server, such as `service.name`. They override `OTEL_RESOURCE_ATTRIBUTES`. */
  readonly resource?: Readonly<Record<string, string>> | undefined;
  /** How many spans may wait for the collector before new ones are dropped. 2048 by default. */
  readonly maxQueueSize?: number | undefined;
  /** How many spans one post may hold. 512 by default. */
  readonly maxExportBatchSize?: number | undefined;
  /** The longest delay before a span is exported. 1000 by default. */
  readonly scheduleDelayMs?: number | undefined;
}

const NUMBERS = new Map<string, readonly [name: "rate" | "count" | "logFrequency", least: number]>([
  ["trace_rate", ["rate", 0]],
  ["trace_count", ["count", -1]],
  ["log_frequency", ["logFrequency", 0]],
]);

/** Checks settings as the wires have them. */
export function readTraceChanges(values: TraceSettingValues): TraceChanges {
  const changes: TraceChanges = {};
  for (const [key, list] of Object.entries(values)) {
    const number = NUMBERS.get(key);
    if (number) {
      changes[number[0]] = list.length > 0 ? readNumber(key, list, number[1]) : undefined;
    } else if (key === "trace_level") {
      changes.level = list.length > 0 ? readLevels(list) : undefined;
    } else if (key === "trace_file" || key === "trace_mode") {
      const subject = key === "trace_file" ? "trace file location" : "the trace mode";
      throw new InferenceError("UNIMPLEMENTED", `${subject} can not be updated through network protocol`);
    } else {
      throw invalidArgument(
        `there is no trace setting ${quote(key)}; use trace_level, ${[...NUMBERS.keys()].join(", ")}`,
      );
    }
  }
  return changes;
}

/** Settings as the wires have them. */
export function writeTraceSettings(settings: TraceChanges): TraceSettingValues {
  const values: TraceSettingValues = settings.level ? { trace_level: [...settings.level] } : {};
  for (const [key, [name]] of NUMBERS) if (settings[name] !== undefined) values[key] = [String(settings[name])];
  return values;
}

function readNumber(key: string, list: readonly string[], least: number): number {
  const text = list.join();
  if (/^-?\d{1,10}$/.test(text) && Number(text) >= least && Number(text) < 2 ** 32) return Number(text);
  throw invalidArgument(`Unable to parse '${key}', got: ${quote(text)}; it must be a whole number from ${least} up`);
}

function readLevels(list: readonly string[]): TraceLevel[] {
  const levels = (["OFF", "TIMESTAMPS", "TENSORS"] as const).filter((level) => list.includes(level));
  const unknown = list.find((level) => !levels.includes(level as TraceLevel));
  if (unknown !== undefined)
    throw invalidArgument(`unknown trace level ${quote(unknown)}; use OFF, TIMESTAMPS or TENSORS`);
  if (levels.includes("OFF") && levels.length > 1) {
    throw invalidArgument("Expect only one trace level 'OFF' is specified");
  }
  return levels;
}
