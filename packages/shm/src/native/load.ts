import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join, resolve } from "node:path";
import { InferenceError } from "@x/protocol";
import type { Addon } from "./bindings.js";

const PLATFORM = `${process.platform}-${process.arch}`;

let outcome: Addon | InferenceError | undefined;

function inPackage(path: string): string {
  return join(createRequire(import.meta.url).resolve("@x/shm/package.json"), "..", path);
}

function candidatePaths(): string[] {
  const chosen = process.env["XINFER_SHM_ADDON"];
  if (chosen) return [resolve(chosen)];
  return [`prebuilds/${PLATFORM}/xinfer-shm.node`, "build/xinfer-shm.node"]
    .map(inPackage)
    .filter((path) => existsSync(path));
}

function whyNotBuilt(): string {
  const record = inPackage("build/failure.txt");
  return existsSync(record)
    ? `building it from source failed: ${readFileSync(record, "utf8").trim()}`
    : "it was not built from source (were install scripts switched off?)";
}

/** npm 12 runs no install script that has not been approved, and says that the rebuild succeeded all the same. */
function howToBuild(): string {
  const command = `node ${JSON.stringify(inPackage("scripts/build-addon.mjs"))} --install`;
  return `On Linux or macOS, install a C compiler and run \`${command}\` (before npm 12, \`npm rebuild @x/shm\` does the same)`;
}

function load(): Addon | InferenceError {
  let cause: unknown;
  try {
    for (const path of candidatePaths()) {
      try {
        return createRequire(import.meta.url)(path) as Addon;
      } catch (error) {
        cause ??= error;
      }
    }
    const found = cause instanceof Error ? `does not load (${cause.message.split("\n")[0]})` : "has no prebuild";
    return missing(`the addon for ${PLATFORM} ${found}, and ${whyNotBuilt()}`, cause, howToBuild());
  } catch (error) {
    return missing("the package's folder cannot be found", error, "A bundler must leave @x/shm external");
  }
}

function missing(reason: string, cause: unknown, fix: string): InferenceError {
  return new InferenceError(
    "FAILED_PRECONDITION",
    `shared memory needs the native addon of @x/shm, but ${reason}. ` + fix,
    { cause },
  );
}

/** The addon, loaded on first use. Throws what is missing and how to get it. */
export function addon(): Addon {
  outcome ??= load();
  if (outcome instanceof InferenceError) throw outcome;
  return outcome;
}

/** Whether the native addon loads on this machine. It never throws. */
export function isSharedMemoryAvailable(): boolean {
  outcome ??= load();
  return !(outcome instanceof InferenceError);
}
