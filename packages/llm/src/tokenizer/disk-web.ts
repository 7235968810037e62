import type { Disk } from "./disk.js";

/** Browsers and workers have no folders, and their `fetch` has a cache of its own. */
export const disk: Disk = {
  readFolder: () => Promise.resolve(undefined),
  readCache: () => Promise.resolve(undefined),
  writeCache: () => Promise.resolve(),
  variable: () => undefined,
};
