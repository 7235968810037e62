import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { copyFile, mkdir, readdir, rename, rm, writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { dirname, join, relative, resolve } from "node:path";
import { promisify } from "node:util";
import { InferenceError } from "@x/protocol";
import { MODEL_PROCESS_FLAGS } from "@x/runtime/host";
import { isSharedMemoryAvailable } from "@x/shm/mapping";
import { copyPackages } from "./copy-packages.js";
import { findLibrary, LIBRARY, packageFolder } from "./library.js";

/** Tells the library how to start a model process, and marks a folder as ours. */
const MANIFEST = "backend.json";

/** How {@link installBackend} fills the folder. */
export interface InstallOptions {
  /** Adds the running Node binary, for a machine or an image that has none. */
  readonly withNode?: boolean | undefined;
}

/** What {@link installBackend} wrote. */
export interface InstalledBackend {
  /** The absolute path of the `node` folder. */
  readonly directory: string;
  /** Limitations of this installation, each with how to fix it. */
  readonly warnings: readonly string[];
}

/**
 * Writes the folder `node` into Triton's backend directory. It needs nothing from the project that installed it. An
 * earlier installation is replaced only once the new one is complete.
 */
export async function installBackend(backends: string, options: InstallOptions = {}): Promise<InstalledBackend> {
  const library = findLibrary(packageFolder());
  const directory = resolve(backends, "node");
  await checkReplaceable(directory);
  const draft = join(dirname(directory), `.node-${randomUUID()}`);
  await mkdir(draft, { recursive: true });
  try {
    const warnings = await fill(draft, library);
    if (options.withNode) warnings.push(...(await addNode(join(draft, "bin", "node"))));
    if (existsSync(directory)) await rename(directory, `${draft}.old`).catch(removeIfInLowerLayer(directory));
    await rename(draft, directory);
    return { directory, warnings };
  } finally {
    await Promise.all([draft, `${draft}.old`].map((path) => rm(path, { recursive: true, force: true })));
  }
}

/** A folder that came with a container's image cannot be renamed. */
function removeIfInLowerLayer(directory: string): (error: NodeJS.ErrnoException) => Promise<void> {
  return (error) => (error.code === "EXDEV" ? rm(directory, { recursive: true }) : Promise.reject(error));
}

async function checkReplaceable(directory: string): Promise<void> {
  const names = existsSync(directory) ? await readdir(directory) : [];
  if (names.length === 0 || names.includes(MANIFEST) || names.includes(LIBRARY)) return;
  throw new InferenceError(
    "ALREADY_EXISTS",
    `${directory} exists and is not an installation of this backend. Name Triton's backend directory, ` +
      "such as /opt/tritonserver/backends, or move that folder away",
  );
}

async function fill(folder: string, library: string): Promise<string[]> {
  await copyFile(library, join(folder, LIBRARY));
  await copyPackages("@x/runtime", packageFolder(), folder);
  const require = createRequire(import.meta.url);
  const runtime = dirname(require.resolve("@x/runtime/package.json"));
  const entry = join("node_modules/@x/runtime", relative(runtime, require.resolve("@x/runtime/process")));
  const pool = isSharedMemoryAvailable();
  await writeFile(join(folder, MANIFEST), `${JSON.stringify({ entry, flags: MODEL_PROCESS_FLAGS, pool }, null, 2)}\n`);
  const script = join(dirname(require.resolve("@x/shm/package.json")), "scripts", "build-addon.mjs");
  const slower =
    "the addon of @x/shm does not load, so large tensors will cross a socket, which is slower; " +
    `install a C compiler, run \`node ${JSON.stringify(script)} --install\`, and install the backend again`;
  return pool ? [] : [slower];
}

async function addNode(copy: string): Promise<string[]> {
  const advice = "use a build from nodejs.org or the `node` Docker image";
  await mkdir(dirname(copy));
  await copyFile(process.execPath, copy);
  const { stdout } = await promisify(execFile)(copy, ["--version"]).catch(() => ({ stdout: "" }));
  if (stdout.trim() !== process.version) {
    throw new InferenceError("FAILED_PRECONDITION", `a copy of ${process.execPath} does not run as Node; ${advice}`);
  }
  const isLinked = Object.entries(process.config.variables).some(([key, on]) => key.startsWith("node_shared") && on);
  return isLinked ? [`this Node needs shared libraries that another machine may lack; ${advice}`] : [];
}
