import { readdirSync, readFileSync, readlinkSync } from "node:fs";

function readOr<T>(read: () => T, gone: T): T {
  try {
    return read();
  } catch {
    return gone;
  }
}

/** The fields of /proc/<id>/stat that follow the name. None once the process has gone. */
function status(id: number): string[] {
  return readOr(() => readFileSync(`/proc/${id}/stat`, "utf8").split(") ").at(-1)!.split(" "), []);
}

/** Whether a process is running. One that only waits to be reaped is not. */
export function isRunning(id: number): boolean {
  return (status(id)[0] ?? "Z") !== "Z";
}

/** The processes that any thread of this one has started, and not yet reaped. */
export function childrenOf(id: number): number[] {
  return readdirSync(`/proc/${id}/task`).flatMap((thread) =>
    readOr(() => readFileSync(`/proc/${id}/task/${thread}/children`, "utf8"), "")
      .split(" ")
      .filter(Boolean)
      .map(Number),
  );
}

/** What a process's open descriptors refer to. */
export function descriptorsOf(id: number): string[] {
  return readdirSync(`/proc/${id}/fd`).flatMap((name) => readOr(() => [readlinkSync(`/proc/${id}/fd/${name}`)], []));
}

/** One of the numbers in /proc/<id>/status, such as `RssAnon` in kB, or `Threads`. */
export function measureOf(id: number, name: string): number {
  return Number(new RegExp(`^${name}:\\s*(\\d+)`, "m").exec(readFileSync(`/proc/${id}/status`, "utf8"))![1]);
}
