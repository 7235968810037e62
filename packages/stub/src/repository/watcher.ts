import type { Catalog, ModelLocation } from "./catalog.js";
import { fingerprint } from "./files.js";

/** What one look at the repositories has found. */
export interface Changes {
  /** New models, and those whose files are not as they were. */
  readonly changed: ModelLocation[];
  readonly removed: ModelLocation[];
}

/** Poll mode's memory of the files, as they were when each model was last loaded. */
export class RepositoryWatcher {
  /** The ids of the models whose last load failed. */
  readonly failed = new Set<string>();
  readonly #seen = new Map<string, { location: ModelLocation; fingerprint: string }>();
  readonly #hasChangedImports: (id: string) => boolean;
  #otherFolders: string | undefined;

  constructor(hasChangedImports: (id: string) => boolean) {
    this.#hasChangedImports = hasChangedImports;
  }

  /** Compares the files with the last look. */
  async look({ models, otherFolders }: Catalog): Promise<Changes> {
    const removed = [...this.#seen.values()].flatMap(({ location }) => (models.has(location.id) ? [] : [location]));
    for (const { id } of removed) {
      this.#seen.delete(id);
      this.failed.delete(id);
    }
    const retriesFailed = await this.#otherFoldersChanged(otherFolders);
    const changed: ModelLocation[] = [];
    for (const location of models.values()) {
      const { id, directory, isDuplicate } = location;
      if (directory === undefined) continue;
      const current = `${isDuplicate} ${directory} ${await fingerprint(directory)}`;
      const isStale = this.#seen.get(id)?.fingerprint !== current || this.#hasChangedImports(id);
      if (isStale || (retriesFailed && this.failed.has(id))) changed.push(location);
      this.#seen.set(id, { location, fingerprint: current });
    }
    return { changed, removed };
  }

  /** A model that imports a file which does not exist yet has no such file among its imports. */
  async #otherFoldersChanged(folders: readonly string[]): Promise<boolean> {
    const before = this.#otherFolders;
    this.#otherFolders = (await Promise.all(folders.map((folder) => fingerprint(folder))))
      .filter((text) => text !== "()")
      .join();
    return before !== undefined && before !== this.#otherFolders;
  }
}
