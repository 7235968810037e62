import { lstatSync, mkdirSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** Where compiled models are kept. Code is run from there, so a folder that another user could write is not used. */
export function cacheFolder(): string | undefined {
  const user = process.getuid?.();
  const folder = join(tmpdir(), `xinfer-models-cache-${user ?? "user"}`);
  try {
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    const { uid, mode } = lstatSync(folder);
    return user === undefined || (uid === user && (mode & 0o077) === 0) ? folder : undefined;
  } catch {
    return undefined;
  }
}
