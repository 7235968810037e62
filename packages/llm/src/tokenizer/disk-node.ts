import { createHash, randomUUID } from "node:crypto";
import { mkdir, readFile, rename, rm, stat, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { invalidArgument, messageOf, quote } from "@x/protocol/internal";
import { decodeText } from "@x/protocol/internal/text";
import type { Disk } from "./disk.js";

/** Node's file system. */
export const disk: Disk = {
  async readFolder(location, names) {
    const path = typeof location === "string" ? location.replace(/^~(?=[/\\])/, homedir) : fileURLToPath(location);
    const found = await stat(path).catch(() => undefined);
    if (!found) return undefined;
    // People also name the tokenizer.json itself.
    const folder = found.isDirectory() ? path : dirname(path);
    const files: Record<string, string> = {};
    for (const name of names) {
      const file = join(folder, name);
      const bytes = await readFile(file).catch((cause: NodeJS.ErrnoException) => {
        if (cause.code === "ENOENT" || cause.code === "ENOTDIR") return undefined;
        throw invalidArgument(`cannot read ${quote(file)}: ${messageOf(cause)}`, { cause });
      });
      if (bytes) files[name] = decodeText(bytes, file);
    }
    return files;
  },

  readCache: (key) => readFile(cachePath(key), "utf8").catch(() => undefined),

  async writeCache(key, text) {
    const path = cachePath(key);
    const draft = `${path}.${randomUUID()}`;
    try {
      await mkdir(dirname(path), { recursive: true });
      await writeFile(draft, text, { mode: 0o600 });
      await rename(draft, path);
    } catch {
      // A read-only file system only costs the next run a download.
      await rm(draft, { force: true }).catch(() => undefined);
    }
  },

  variable: (name) => process.env[name] || undefined,
};

function cachePath(key: string): string {
  const hubHome =
    disk.variable("HF_HOME") ?? join(disk.variable("XDG_CACHE_HOME") ?? join(homedir(), ".cache"), "huggingface");
  return join(hubHome, "xinfer", `${createHash("sha256").update(key).digest("hex").slice(0, 32)}.json`);
}
