import { readFileSync } from "node:fs";

/** The resident memory of a process and its children, as a container counts it: a page that they share counts once. */
export function treeBytes(processId: number): number {
  const children = readFileSync(`/proc/${processId}/task/${processId}/children`, "utf8").split(" ").filter(Boolean);
  const own = /^Pss:\s+(\d+) kB/m.exec(readFileSync(`/proc/${processId}/smaps_rollup`, "utf8"))![1];
  return children.reduce((bytes, child) => bytes + treeBytes(Number(child)), Number(own) * 1024);
}
