import { readdirSync, readFileSync } from "node:fs";

/** A process and all of its descendants. */
function family(pid: number): number[] {
  const children = readdirSync(`/proc/${pid}/task`).flatMap((thread) =>
    readFileSync(`/proc/${pid}/task/${thread}/children`, "utf8").split(" ").filter(Boolean),
  );
  return [pid, ...children.flatMap((child) => family(Number(child)))];
}

const sum = (values: readonly number[]): number => values.reduce((total, value) => total + value, 0);

/** The user and system time that the live threads of a process and its descendants have had, in microseconds. */
export function cpuMicroseconds(pid: number): number {
  const threads = family(pid).flatMap((each) =>
    readdirSync(`/proc/${each}/task`).map((thread) => `/proc/${each}/task/${thread}`),
  );
  return sum(threads.map((thread) => Number.parseInt(readFileSync(`${thread}/schedstat`, "utf8")))) / 1000;
}

/** The resident memory of a process and its descendants, in MB. */
export function residentMb(pid: number): number {
  return (
    sum(family(pid).map((each) => Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${each}/status`, "utf8"))![1]))) /
    1024
  );
}

/** One core for the canned server, and another for the client that is measured. */
export function cores(): { server: number; client: number } {
  const list = /Cpus_allowed_list:\s*(\S+)/.exec(readFileSync("/proc/self/status", "utf8"))![1]!;
  const ends = list.split(/[,-]/).map(Number);
  if (ends.length < 2) throw new Error("the benchmark needs two cores");
  return { server: ends[0]!, client: ends.at(-1)! };
}
