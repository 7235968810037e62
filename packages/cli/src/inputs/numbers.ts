import { invalidArgument, narrowInteger, quote } from "@x/protocol/internal";
import { note } from "../output.js";
import { headingKind, refuseColumnNumbers } from "./headings.js";

type Value = number | bigint | boolean;

const BLANK = /^[\s,;]*$/;
const DECIMAL = /^[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i;
const WORDS = new Map<string, Value>([
  ["true", true],
  ["false", false],
  ["nan", Number.NaN],
  ["inf", Infinity],
  ["-inf", -Infinity],
  ["infinity", Infinity],
  ["-infinity", -Infinity],
]);

/**
 * Numbers as `numpy.savetxt`, pandas and spreadsheets write them: a row on each line, split by semicolons, tabs, commas or
 * blanks. One row or one column is a flat list. Only a file may have a title and a header.
 */
export function readNumbers(text: string, subject: string, isFile: boolean): Value[] | Value[][] {
  // A spreadsheet's #DIV/0! is no comment.
  const lines = text.split("\n").map((line) => (/^\s*#(\s|$)/.test(line) ? undefined : line));
  const placeOf = (index: number): string => (lines.length > 1 ? `line ${index + 1} of ${subject}` : subject);
  const kindOf = (line: string | undefined) =>
    line === undefined || BLANK.test(line)
      ? "blank"
      : isFile && headingKind(line, (cell) => parseValue(cell) !== undefined);
  const start = Math.max(
    0,
    lines.findIndex((line) => !kindOf(line)),
  );
  const headerAt = lines.slice(0, start).findLastIndex((line) => kindOf(line) !== "blank");
  const hasLabels = kindOf(lines[headerAt]) === "labelled";
  // One separator for the whole table, so that a decimal comma is an error and not two numbers.
  const separator = [";", "\t", ","].find((mark) =>
    lines.some((line, index) => index >= start && line?.includes(mark)),
  );
  const split = (line: string): string[] => {
    const cells = separator ? line.split(separator) : line.trim().split(/\s+/);
    if (cells.at(-1)!.trim() === "") cells.pop();
    return cells.slice(hasLabels ? 1 : 0).map((cell) => cell.trim().replace(/^"(.*)"$/, "$1"));
  };

  const rows: Value[][] = [];
  let gap: string | undefined;
  for (const [index, line] of lines.entries()) {
    if (line === undefined || index < start) continue;
    const place = placeOf(index);
    if (BLANK.test(line)) {
      gap = place;
      continue;
    }
    if (gap && rows[0]?.length === 1) throw invalidArgument(`${gap} is empty, so the column lacks a value`);
    gap = undefined;
    const row = split(line).map((cell) => readNumber(cell, place));
    if (rows[0] && row.length !== rows[0].length)
      throw invalidArgument(`${place} has ${row.length} values, but the first row has ${rows[0].length}`);
    rows.push(row);
  }
  if (rows.length === 0) throw invalidArgument(`${subject} has no values`);

  const first = split(lines[start]!);
  const isUnderHeader =
    lines.slice(0, start).includes(undefined) ||
    (headerAt >= 0 && split(lines[headerAt]!).filter(Boolean).length === first.length);
  if (
    headerAt >= 0 &&
    separator &&
    lines[start]!.trim().endsWith(separator) &&
    split(lines[headerAt]!).length === first.length + 1
  )
    throw invalidArgument(`${placeOf(headerAt)} names a last column that has no values; fill it in, or remove it`);
  if (isFile && rows.length > 1 && !isUnderHeader) {
    // A column of whole numbers often starts with 0. Among fractions, pandas would have written 0.0.
    const isPlainColumn = first.length === 1 && !lines.slice(start + 1).some((line) => line?.includes("."));
    if (!isPlainColumn && (separator || first.length === 1)) refuseColumnNumbers(first, placeOf(start));
    if (isPlainColumn && first[0] === "0")
      note(`note: ${placeOf(start)} is read as the value 0; if it is the header that pandas writes, remove it`);
  }
  if (headerAt >= 0)
    note(`note: ${placeOf(headerAt)} is read as a header${hasLabels ? ", and the first column as row labels" : ""}`);
  return rows.length === 1 || rows[0]!.length === 1 ? rows.flat() : rows;
}

function parseValue(cell: string): Value | undefined {
  if (/^[+-]?[1-9]\d*$/.test(cell)) return narrowInteger(BigInt(cell));
  return DECIMAL.test(cell) && Number.isFinite(Number(cell)) ? Number(cell) : WORDS.get(cell.toLowerCase());
}

function readNumber(cell: string, place: string): Value {
  const value = parseValue(cell.replaceAll("\u2212", "-"));
  if (value !== undefined) return value;
  throw invalidArgument(
    `${place} has ${cell === "" ? "an empty cell" : quote(cell)} where a number belongs; separate numbers with commas or blanks, use a decimal point, and start any heading with "# "`,
  );
}
