import { statOf } from "./files.js";

/** The files that one load of a model imported, wherever they are, as they were at the time. */
export class ImportedFiles {
  readonly #startMs = Date.now();
  readonly #stamps = new Map<string, string>();

  /** Notes files that the model has just read. */
  add(files: readonly string[]): void {
    for (const file of files.filter((path) => !this.#stamps.has(path))) {
      const changedMs = statOf(file)?.ctimeMs ?? 0;
      // A file that was saved during the load may have been read before that.
      const isUncertain = changedMs >= this.#startMs && changedMs <= Date.now() + 1;
      this.#stamps.set(file, isUncertain ? "uncertain" : stampOf(file));
    }
  }

  /** Whether a new load would read something else. */
  haveChanged(): boolean {
    return [...this.#stamps].some(([file, stamp]) => stampOf(file) !== stamp);
  }
}

function stampOf(file: string): string {
  const stats = statOf(file);
  return stats ? `${stats.ino}.${stats.size}.${stats.mtimeMs}.${stats.ctimeMs}` : "missing";
}
