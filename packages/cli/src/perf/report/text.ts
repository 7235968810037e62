import { oneLine } from "@x/protocol/internal";
import { counted } from "../../output.js";
import { formatTable } from "../../table.js";
import type { PerfReport } from "../results.js";
import { LOAD_TITLES, stepTableOf, tableOf } from "./columns.js";

/** What the columns mean. */
export function legendOf({ dialect }: PerfReport): string {
  return dialect
    ? "Times are in ms. TTFT is the time to the first token, and TBT the time between tokens. In and Out are the mean tokens of a request."
    : "Times are in ms. Queue, Compute and Batch are the server's own means.";
}

/** The report as a table, with its errors and warnings below. */
export function formatText(report: PerfReport): string {
  const heading = `${oneLine(`${report.model} at ${report.address}: ${describeSetup(report)}`)}\n\n`;
  const tables = [tableOf(report), stepTableOf(report)].filter((rows) => rows.length > 0);
  const table = report.levels.length === 0 ? "" : `${tables.map(formatTable).join("\n")}\n${legendOf(report)}\n`;
  return (
    heading +
    table +
    remarksOf(report)
      .map(({ kind, text }) => `${kind}: ${oneLine(text)}\n`)
      .join("")
  );
}

/** How the requests travelled, such as "gRPC stream, batch size 4". */
export function describeSetup({ protocol, streaming, sharedMemory, batchSize, version, dialect }: PerfReport): string {
  return [
    `${protocol === "grpc" ? "gRPC" : "HTTP"}${streaming ? " stream" : ""}`,
    sharedMemory !== "none" && `${sharedMemory === "cuda" ? "CUDA" : "system"} shared memory`,
    dialect ? `${dialect} dialect` : `batch size ${batchSize}`,
    version && `version ${version}`,
  ]
    .filter(Boolean)
    .join(", ");
}

/** Every failure and warning, with the loads at which it came up. */
export function remarksOf({ levels, mode, stopped }: PerfReport): { kind: "error" | "note"; text: string }[] {
  const at = (loads: unknown[]): string => `at ${LOAD_TITLES[mode].toLowerCase()} ${loads.join(", ")}`;
  const errors = levels.flatMap((level) =>
    level.errors.map(
      ({ code, count, message }) => `${counted(count, "request")} failed ${at([level[mode]])} with ${code}: ${message}`,
    ),
  );
  const notes = [...new Set(levels.flatMap((level) => level.warnings))].map(
    (warning) =>
      `${at(levels.filter((level) => level.warnings.includes(warning)).map((level) => level[mode]))}: ${warning}`,
  );
  if (stopped) notes.push(`the sweep stopped early, because ${stopped}`);
  return [
    ...errors.map((text) => ({ kind: "error" as const, text })),
    ...notes.map((text) => ({ kind: "note" as const, text })),
  ];
}
