import { Worker } from "node:worker_threads";
import { dieWithParent } from "@x/shm/mapping";

const POLL_MS = 250;
const WATCH = `
  const { workerData: hostId } = require("node:worker_threads");
  setInterval(() => process.ppid === hostId || process.kill(process.pid, "SIGKILL"), ${POLL_MS});
`;

/** Ends this process when its host has gone, even while the model blocks the thread that would see the socket close. */
export function exitWithHost(hostId: number): void {
  if (dieWithParent()) {
    if (process.ppid !== hostId) process.exit(0);
    return;
  }
  // A thread costs start-up time and memory, so it is only the fallback.
  new Worker(WATCH, { eval: true, workerData: hostId, execArgv: [], env: {} }).unref();
}
