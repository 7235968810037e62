import { closeSync, openSync, writeSync } from "node:fs";
import { InferenceError, type LogSettingValues } from "@x/protocol";
import { describeValue, invalidArgument, messageOf, oneLine, quote } from "@x/protocol/internal";
import type { Logger } from "@x/runtime/internal";

/**
 * Triton's text format with its default or ISO 8601 timestamps, or a JSON object with `time`, `level`, `pid` and
 * `message`.
 */
export type LogFormat = "default" | "ISO8601" | "json";

/** Where a server logs, and how much. With no `logger`, `logFile` or `logStream` it logs nothing. */
export interface LogOptions {
  /** Takes each message as it is: `console`, an object with only the levels that are wanted, or one function for all. */
  readonly logger?: Partial<Logger> | ((message: string) => void) | undefined;
  /** Takes each message as a line in `logFormat`, unless there is a `logFile`. */
  readonly logStream?: { write(text: string): unknown } | undefined;
  /** A file to append such lines to. */
  readonly logFile?: string | undefined;
  readonly logFormat?: LogFormat | undefined;
  /** Debug messages are logged from 1 up. 0 by default. */
  readonly logVerbose?: number | undefined;
  readonly logInfo?: boolean | undefined;
  readonly logWarning?: boolean | undefined;
  readonly logError?: boolean | undefined;
}

const isBoolean = (value: unknown): boolean => typeof value === "boolean";
const RULES = new Map<string, readonly [expected: string, fits: (value: unknown) => boolean]>([
  ["log_info", ["a boolean", isBoolean]],
  ["log_warning", ["a boolean", isBoolean]],
  ["log_error", ["a boolean", isBoolean]],
  ["log_verbose_level", ["a whole number from 0 up", (value) => typeof value === "number" && value >>> 0 === value]],
  [
    "log_format",
    ['"default", "ISO8601" or "json"', (value) => ["default", "ISO8601", "json"].includes(value as string)],
  ],
]);
const LETTERS = { debug: "I", info: "I", warn: "W", error: "E" } as const;

/** The server's log, under the settings that clients can read and change. */
export class ServerLog implements Logger {
  readonly #options: LogOptions;
  readonly #settings: LogSettingValues;
  #descriptor: number | undefined;

  constructor(options: LogOptions) {
    this.#options = options;
    this.#settings = { log_file: options.logFile ?? "" };
    this.update({
      log_info: options.logInfo ?? true,
      log_warning: options.logWarning ?? true,
      log_error: options.logError ?? true,
      log_verbose_level: options.logVerbose ?? 0,
      log_format: options.logFormat ?? "default",
    });
    try {
      if (options.logFile) this.#descriptor = openSync(options.logFile, "a");
    } catch (cause) {
      throw invalidArgument(`cannot open the log file: ${messageOf(cause)}`, { cause });
    }
  }

  /** Whether debug messages are wanted, for a caller that would spend time making one. */
  get verbose(): boolean {
    return this.#settings["log_verbose_level"] !== 0;
  }

  /** Applies all of `changes` or none, and gives the settings then in force. */
  update(changes: LogSettingValues): LogSettingValues {
    for (const [name, value] of Object.entries(changes)) {
      if (name === "log_file") {
        throw new InferenceError("UNIMPLEMENTED", "log file location can not be updated through network protocol");
      }
      const rule = RULES.get(name);
      if (!rule) throw invalidArgument(`there is no log setting ${quote(name)}; use ${[...RULES.keys()].join(", ")}`);
      if (!rule[1](value)) throw invalidArgument(`${name} must be ${rule[0]}, but got ${describeValue(value)}`);
    }
    return { ...Object.assign(this.#settings, changes) };
  }

  debug(message: string): void {
    if (this.verbose) this.#write("debug", message);
  }

  info(message: string): void {
    if (this.#settings["log_info"]) this.#write("info", message);
  }

  warn(message: string): void {
    if (this.#settings["log_warning"]) this.#write("warn", message);
  }

  error(message: string): void {
    if (this.#settings["log_error"]) this.#write("error", message);
  }

  close(): void {
    if (this.#descriptor !== undefined) closeSync(this.#descriptor);
    this.#descriptor = undefined;
  }

  #write(level: keyof Logger, message: string): void {
    const { logger, logStream } = this.#options;
    try {
      if (typeof logger === "function") logger(message);
      else logger?.[level]?.(message);
      if (this.#descriptor !== undefined) writeSync(this.#descriptor, this.#line(level, message));
      else logStream?.write(this.#line(level, message));
    } catch {
      // A full disk or a throwing logger must not fail requests, and there is nowhere left to report it.
    }
  }

  #line(level: keyof Logger, message: string): string {
    const time = new Date().toISOString();
    if (this.#settings["log_format"] === "json")
      return `${JSON.stringify({ time, level, pid: process.pid, message })}\n`;
    const stamp =
      this.#settings["log_format"] === "ISO8601"
        ? `${time.slice(0, 19)}Z ${LETTERS[level]}`
        : `${LETTERS[level]}${time.slice(5, 7)}${time.slice(8, 10)} ${time.slice(11, 23)}000`;
    // Later lines are indented, so that no message can pass for a second entry.
    return `${stamp} ${process.pid} xinfer] ${message.split("\n").map(oneLine).join("\n  ")}\n`;
  }
}
