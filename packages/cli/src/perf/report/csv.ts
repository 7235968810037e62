import { oneLine } from "@x/protocol/internal";
import type { PerfReport } from "../results.js";
import { columnsOf } from "./columns.js";

/** One row for each step. The columns depend only on the mode and on whether tokens are measured, so that runs can be joined. */
export function formatCsv(report: PerfReport): string {
  const { model, version, protocol, streaming, sharedMemory, batchSize, levels } = report;
  const columns = columnsOf(report);
  const setup = {
    model: textCell(model),
    version: textCell(version),
    protocol,
    streaming,
    shared_memory: sharedMemory,
    batch_size: batchSize,
  };
  const rows = levels.map((level) => [
    ...Object.values(setup),
    ...columns.map(({ read }) => read(level)).map((value) => (value === undefined ? "" : Number(value.toFixed(4)))),
  ]);
  const headings = [...Object.keys(setup), ...columns.map(({ key }) => key)];
  return [headings, ...rows].map((row) => `${row.join(",")}\n`).join("");
}

/** A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first. */
function textCell(text: string): string {
  const cell = oneLine(text).replace(/^\s*[=+\-@]/, "'$&");
  return /^[\w.-]*$/.test(cell) ? cell : `"${cell.replaceAll('"', '""')}"`;
}
