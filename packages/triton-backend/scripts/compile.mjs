// Compiles the C++ in native/. It needs a compiler and nothing else: no headers of Triton's, no build system.
import { spawnSync } from "node:child_process";
import { mkdirSync, readdirSync, renameSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

export const packageRoot = fileURLToPath(new URL("..", import.meta.url));
const native = join(packageRoot, "native");

// src/library.ts looks in these three places.
export const prebuildPath = join(packageRoot, "prebuilds", `${process.platform}-${process.arch}`, "libtriton_node.so");
export const localBuildPath = join(packageRoot, "build", "libtriton_node.so");
export const failurePath = join(packageRoot, "build", "failure.txt");

/** What makes the output a backend. nodelete: Triton may answer a model's call after it has closed the library. */
export const libraryFlags = ["-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-z,nodelete,-z,defs"];

/**
 * Builds a program or a library, or throws the compiler's complaint. `CXX` names the compiler.
 * @param {string[]} sources Absolute, or relative to native/.
 * @param {string} output
 * @param {string[]} flags
 * @returns {void}
 */
export function compile(sources, output, flags) {
  const [compiler = "c++", ...compilerFlags] = (process.env["CXX"] || "c++").trim().split(/\s+/);
  // Renamed into place, because overwriting a library crashes the processes that have it loaded.
  const draft = `${output}.${process.pid}.tmp`;
  mkdirSync(dirname(output), { recursive: true });
  // As one unit, so that the standard headers are read once, which is most of the work.
  const unit = [...sources.flatMap((source) => ["-include", source]), "-x", "c++", "/dev/null"];
  const options = [...compilerFlags, "-std=c++17", "-Wall", "-Wextra", "-pthread", "-I.", ...flags];
  const { error, status, stderr } = spawnSync(compiler, [...options, ...unit, "-o", draft], {
    cwd: native,
    encoding: "utf8",
  });
  if (error) throw new Error(`the C++ compiler "${compiler}" could not be run (${error.message})`);
  if (status !== 0) throw new Error(`the C++ compiler "${compiler}" failed\n${stderr}`.trim());
  renameSync(draft, output);
}

/**
 * Builds libtriton_node.so.
 * @param {string} output
 * @param {string[]} [flags]
 * @returns {void}
 */
export function compileBackend(output, flags = ["-O2", "-s"]) {
  const sources = readdirSync(native, { recursive: true, encoding: "utf8" }).filter((name) => name.endsWith(".cc"));
  compile(sources.sort(), output, [...libraryFlags, ...flags]);
}
