import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { InferenceError } from "@x/protocol";

export const LIBRARY = "libtriton_node.so";

/** The folder that this package is installed in. */
export function packageFolder(): string {
  return dirname(createRequire(import.meta.url).resolve("@x/triton-backend/package.json"));
}

/** The backend's library for this machine. Throws what is missing and how to get it. */
export function findLibrary(folder: string, platform = `${process.platform}-${process.arch}`): string {
  if (!platform.startsWith("linux-")) {
    throw new InferenceError(
      "FAILED_PRECONDITION",
      `the backend runs only on Linux, and this is ${platform}. Run this command where Triton runs, ` +
        "or while building its image, as the Dockerfile of @x/triton-backend does",
    );
  }
  const found = [join(folder, "build", LIBRARY), join(folder, "prebuilds", platform, LIBRARY)].find(existsSync);
  if (found) return found;
  const record = join(folder, "build", "failure.txt");
  const reason = existsSync(record)
    ? `building it from source failed: ${readFileSync(record, "utf8").trim()}`
    : "it was not built from source (were install scripts switched off?)";
  throw new InferenceError(
    "FAILED_PRECONDITION",
    `${LIBRARY} has no prebuild for ${platform}, and ${reason}. ` +
      `Install a C++ compiler and run \`node ${JSON.stringify(join(folder, "scripts", "build-library.mjs"))} --install\` ` +
      "(before npm 12, `npm rebuild @x/triton-backend` does the same)",
  );
}
