// Builds this platform's prebuild or, with --install, a local library if the package has no prebuild for it.
// A failure is recorded for `xinfer backend install` to explain, and fails nothing else.
import { existsSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { compileBackend, failurePath, localBuildPath, prebuildPath } from "./compile.mjs";

/**
 * @param {string} output
 * @returns {void}
 */
function build(output) {
  // Triton loads backends like this one only on Linux.
  if (process.platform !== "linux") return;
  try {
    compileBackend(output);
  } catch (error) {
    const reason = error instanceof Error ? error.message : String(error);
    console.warn(`@x/triton-backend: libtriton_node.so was not built, so models cannot run inside Triton: ${reason}`);
    rmSync(output, { force: true });
    mkdirSync(dirname(failurePath), { recursive: true });
    // The file is an input of the turbo task, and the time makes it differ, so a failure is never served from cache.
    writeFileSync(failurePath, `${reason} [${new Date().toISOString()}]\n`);
  }
}

if (!process.argv.includes("--install")) build(prebuildPath);
else if (!existsSync(prebuildPath)) build(localBuildPath);
