import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fromRoot } from "../paths.js";

/** The parts of a package.json that the release tools read. */
export interface Manifest {
  readonly name: string;
  readonly version: string;
  readonly files: readonly string[];
  readonly main?: string;
  readonly exports: Readonly<Record<string, string | { readonly types: string; readonly default: string }>>;
  readonly dependencies?: Readonly<Record<string, string>>;
  readonly bin?: Readonly<Record<string, string>>;
}

/** One published package. */
export interface Package {
  /** The folder's name: `http` for `@x/http`. */
  readonly shortName: string;
  readonly directory: string;
  readonly manifest: Manifest;
}

/** One importable module of a package. */
export interface EntryPoint {
  /** What follows the package's name in an import: empty, or such as `/config`. */
  readonly subpath: string;
  readonly types: string;
  readonly code: string;
}

/** Reads the package.json in a folder. */
export function readManifest(directory: string): Manifest {
  return JSON.parse(readFileSync(join(directory, "package.json"), "utf8")) as Manifest;
}

/** Every published package. */
export function listPackages(root = fromRoot()): Package[] {
  return readdirSync(join(root, "packages")).map((shortName) => {
    const directory = join(root, "packages", shortName);
    return { shortName, directory, manifest: readManifest(directory) };
  });
}

/** The modules in a package's `exports`. */
export function entryPoints({ manifest }: Package): EntryPoint[] {
  return Object.entries(manifest.exports).flatMap(([key, target]) =>
    typeof target === "string" ? [] : [{ subpath: key.slice(1), types: target.types, code: target.default }],
  );
}

/** The modules that programs may import. Those under `/internal` are for our own packages. */
export function publicEntryPoints(pack: Package): EntryPoint[] {
  return entryPoints(pack).filter(({ subpath }) => !/^\/internal(\/|$)/.test(subpath));
}
