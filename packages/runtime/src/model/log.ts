import { createRequire } from "node:module";
import { dirname, sep } from "node:path";
import { pathToFileURL } from "node:url";
import { format, types } from "node:util";
import { messageOf, oneLine } from "@x/protocol/internal";
import type { Logger } from "../contracts/logger.js";

type Write = (...parts: unknown[]) => void;

/** Writes to the server's log under the instance's name. Takes what `console.log` takes; a plain call is `info`. */
export interface ModelLog extends Write, Readonly<Record<keyof Logger, Write>> {}

const FRAME = /^\s+at .*?( \{)?$/;
let machinery: readonly string[] | undefined;

/** The log of one instance. */
export function createModelLog(log: Logger, instanceName: string): ModelLog {
  const at =
    (level: keyof Logger): Write =>
    (...parts) =>
      log[level](`[${oneLine(instanceName)}] ${formatEntry(parts)}`);
  return Object.assign(at("info"), { debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") });
}

/** One line, except for an error's stack. Later lines are indented, so that no text can pass for another entry. */
function formatEntry(parts: readonly unknown[]): string {
  let text: string;
  try {
    text = format(...parts);
  } catch {
    // A model may log or throw a value that refuses to be inspected.
    return oneLine(parts.map(messageOf).join(" "));
  }
  if (!parts.some((part) => types.isNativeError(part))) return oneLine(text);
  const [first = "", ...rest] = text.split("\n");
  return rest.reduce((entry, line) => {
    const frame = FRAME.exec(line);
    // Node puts the brace that opens an error's properties at the end of its last frame.
    if (frame && isMachinery(line)) return entry + (frame[1] ?? "");
    return `${entry}\n${line.startsWith(" ") ? "" : "  "}${oneLine(line)}`;
  }, oneLine(first));
}

/** Whether a frame is in Node, the TypeScript loader or this package, and so says nothing about the model. */
function isMachinery(frame: string): boolean {
  if (!machinery) {
    const root = dirname(createRequire(import.meta.url).resolve("@x/runtime/package.json"));
    const code = ["dist", "src"].map((folder) => root + sep + folder + sep);
    machinery = [
      "node:internal/",
      `node_modules${sep}jiti${sep}`,
      ...code,
      ...code.map((path) => pathToFileURL(path).href),
    ];
  }
  return machinery.some((place) => frame.includes(place));
}
