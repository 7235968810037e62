import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { fromRoot } from "../../paths.js";
import { cacheDirectory } from "../../python/environment.js";

const SCRIPT = fromRoot("packages/triton-backend/scripts/compile.mjs");
const NATIVE = fromRoot("packages/triton-backend/native");

interface Compiler {
  readonly libraryFlags: string[];
  readonly compile: (sources: string[], output: string, flags: string[]) => void;
}

/** The flags for AddressSanitizer and UndefinedBehaviorSanitizer. */
export const SANITIZE = ["-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-D_GLIBCXX_ASSERTIONS"];

/** The backend's own files with this ending, relative to its folder of C++. */
export async function nativeFiles(ending: ".cc" | ".h"): Promise<string[]> {
  return (await readdir(NATIVE, { recursive: true })).filter((file) => file.endsWith(ending)).sort();
}

/**
 * Compiles C++ that may include the backend's headers, unless the same text has been compiled before. A name that ends in
 * `.so` gives a library. Sources are absolute, or relative to the backend's folder of C++.
 */
export async function buildNative(name: string, sources: string[], flags: string[]): Promise<string> {
  const hash = createHash("sha256").update(flags.join(" "));
  for (const file of [SCRIPT, ...(await nativeFiles(".h")), ...sources]) {
    hash.update(await readFile(resolve(NATIVE, file)));
  }
  const output = join(cacheDirectory("native", hash.digest("hex").slice(0, 16)), name);
  if (existsSync(output)) return output;
  const { compile, libraryFlags } = (await import(pathToFileURL(SCRIPT).href)) as Compiler;
  compile(sources, output, ["-Werror", ...flags, ...(name.endsWith(".so") ? libraryFlags : [])]);
  return output;
}
