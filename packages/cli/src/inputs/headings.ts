import { invalidArgument } from "@x/protocol/internal";

/** What spreadsheets and R write for a value that is missing. In a first row, it is still no heading. */
const MISSING = /^(n\/?a|null|none|nil|err(or)?)\b/i;

/** What a line above the first row of numbers is, if it is no row itself. */
export function headingKind(line: string, isValue: (cell: string) => boolean): "heading" | "labelled" | undefined {
  const [first = "", ...rest] = line.split(/[;\t,]/).map((cell) => cell.trim().replace(/^"|"$/g, ""));
  const isName = (cell: string): boolean =>
    /^[\p{L}_]/u.test(cell) && !MISSING.test(cell) && !isValue(cell.split(" ")[0]!);
  // pandas and R leave the cell above their row labels empty.
  if (first === "" && (rest.every(isName) || isCounting(rest))) return "labelled";
  return isName(first) && !rest.some(isValue) ? "heading" : undefined;
}

/** Refuses a first row that may be the column numbers of pandas. */
export function refuseColumnNumbers(cells: readonly string[], place: string): void {
  if (!isCounting(cells)) return;
  throw invalidArgument(
    `${place} is ${cells.slice(0, 3).join(",")}${cells.length > 3 ? ",..." : ""}, which may be data or the header that pandas writes; if it is a header, remove it, and if it is data, put a line such as "# data" above it`,
  );
}

function isCounting(cells: readonly string[]): boolean {
  return cells.every((cell, index) => cell === String(index));
}
