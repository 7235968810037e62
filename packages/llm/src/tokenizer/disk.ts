/** What a runtime with a file system offers. `#disk` is one of two implementations, by export condition. */
export interface Disk {
  /** Those of the named files that a folder has, or nothing if there is no such folder. */
  readFolder(folder: string | URL, names: readonly string[]): Promise<Record<string, string> | undefined>;
  /** What was kept under a key, if anything. */
  readCache(key: string): Promise<string | undefined>;
  /** Keeps a text for later runs, where that is possible. */
  writeCache(key: string, text: string): Promise<void>;
  /** An environment variable, unless it is empty. */
  variable(name: string): string | undefined;
}
