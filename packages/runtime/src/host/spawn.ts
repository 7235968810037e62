import { type ChildProcess, spawn } from "node:child_process";
import { createRequire } from "node:module";
import { isSharedMemoryAvailable, Mapping } from "@x/shm/mapping";
import { MODEL_PROCESS_FLAGS } from "../channel/launch.js";
import { POOL_BYTES, TensorPool } from "../channel/tensor-pool.js";

const ENTRY = createRequire(import.meta.url).resolve("@x/runtime/process");
/** What a debugger, a test runner, a watcher or a cluster sets for its own children. */
const PARENT_VARIABLES = [
  "NODE_CHANNEL_FD",
  "NODE_TEST_CONTEXT",
  "NODE_UNIQUE_ID",
  "VSCODE_INSPECTOR_OPTIONS",
  "WATCH_REPORT_DEPENDENCIES",
];
const PARENT_OPTIONS =
  /(?<=^|\s)--(?:inspect|debug-port|test|watch)[\w-]*(?:=(?:"[^"]*"|\S*)|\s+(?!-)(?:"[^"]*"|\S+))?/g;

/** The server's environment, without what would make a model process open an inspector or act as a test. */
export function modelEnvironment(server: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const environment = { ...server };
  for (const name of PARENT_VARIABLES) delete environment[name];
  environment["NODE_OPTIONS"] &&= environment["NODE_OPTIONS"].replace(PARENT_OPTIONS, "").trim();
  return environment;
}

/** Starts a model process, with a pool where shared memory can be had. */
export function spawnModelProcess(): { child: ChildProcess; pool: TensorPool | undefined } {
  const mapping = createMapping();
  try {
    const child = spawn(
      process.execPath,
      [...MODEL_PROCESS_FLAGS, ENTRY, String(process.pid), mapping ? "pool" : "socket"],
      {
        // The channel has a descriptor of its own, so nothing that a model prints can reach it.
        stdio: ["ignore", "inherit", "pipe", "pipe", mapping?.descriptor ?? "ignore"],
        env: modelEnvironment(process.env),
        windowsHide: true,
      },
    );
    return { child, pool: mapping && new TensorPool(mapping, "host") };
  } catch (thrown) {
    mapping?.close();
    throw thrown;
  }
}

function createMapping(): Mapping | undefined {
  try {
    return isSharedMemoryAvailable() ? Mapping.sealed(POOL_BYTES) : undefined;
  } catch {
    // A limit on address space, say. The socket carries every tensor then.
    return undefined;
  }
}
