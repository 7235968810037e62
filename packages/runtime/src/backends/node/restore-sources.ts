import { createHash } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, realpathSync, renameSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { messageOf, quote } from "@x/protocol/internal";
import type { Logger } from "../../contracts/logger.js";
import type { SourceFile } from "../../contracts/source.js";
import { cacheFolder } from "./cache-folder.js";

/**
 * The file to import in order to run `sources`, of which the first is the model's own. If any has changed on disk, they
 * are written to a copy of their folders, in which everything else is a link to the original. Packages and data files
 * are then found as before, by every loader.
 */
export function restoreSources(sources: readonly SourceFile[], log: Logger): string {
  const entry = sources[0]!.path;
  const kept = sources.filter(({ content }) => content.length > 0);
  const changed = kept.find(({ path, content }) => !orElse(() => readFileSync(path).equals(content), false));
  if (!changed) return entry;
  const change = `${quote(changed.path)} has changed since the model was loaded`;
  try {
    const root = copyRoot(kept);
    copyFolders(kept, root);
    log.warn(
      `${change}, so this process runs a copy of the code that was loaded; reload the model to run the new code`,
    );
    return inCopy(root, entry);
  } catch (thrown) {
    log.warn(
      `${change}, and this process runs the new code, because the old code could not be restored: ${messageOf(thrown)}`,
    );
    return entry;
  }
}

/** Named for its content, so that restarts share one copy however many there are. */
function copyRoot(sources: readonly SourceFile[]): string {
  const cache = cacheFolder();
  if (!cache) throw new Error("there is no private temporary folder; point TMPDIR at one that can be written");
  const hash = createHash("sha256");
  for (const { path, content } of sources) hash.update(`${path}\0${content.length}\0`).update(content);
  return join(cache, `sources-${hash.digest("hex").slice(0, 16)}`);
}

/** Several processes may do this at once, so each step is whole or not there. */
function copyFolders(sources: readonly SourceFile[], root: string): void {
  const folders = new Set<string>();
  for (const { path, content } of sources) {
    for (let folder = dirname(path); !folders.has(folder); folder = dirname(folder)) folders.add(folder);
    const copy = inCopy(root, path);
    mkdirSync(dirname(copy), { recursive: true });
    writeFileSync(`${copy}.${process.pid}`, content);
    renameSync(`${copy}.${process.pid}`, copy);
  }
  const copied = new Set([...folders, ...sources.map(({ path }) => path)]);
  for (const folder of folders) {
    for (const entry of orElse(() => readdirSync(folder, { withFileTypes: true }), [])) {
      const original = join(folder, entry.name);
      const real = entry.isSymbolicLink() ? orElse(() => realpathSync(original), original) : original;
      // This fails for what has been copied or linked already.
      orElse(() => symlinkSync(copied.has(real) ? inCopy(root, real) : original, inCopy(root, original)), undefined);
    }
  }
}

function inCopy(root: string, path: string): string {
  return join(root, path.replace(/^([A-Za-z]):/, "$1"));
}

function orElse<T>(attempt: () => T, fallback: T): T {
  try {
    return attempt();
  } catch {
    return fallback;
  }
}
