import { existsSync, realpathSync } from "node:fs";
import { cp, readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { join, relative, sep } from "node:path";
import { InferenceError } from "@x/protocol";

interface Manifest {
  readonly dependencies?: Readonly<Record<string, string>>;
  readonly files?: readonly string[];
}

/** Type declarations and source maps, which are most of the files. */
const NEVER_RUN = /\.(d\.[cm]?ts|[cm]?[jt]s\.map)$/;

/** The folder of the package that `name` means inside the package at `importer`. */
function findPackage(name: string, importer: string): string {
  // Not through `resolve`, because a package need not export its package.json.
  const candidates = createRequire(join(importer, "package.json")).resolve.paths(name) ?? [];
  const found = candidates.map((folder) => join(folder, name)).find((path) => existsSync(join(path, "package.json")));
  if (found) return realpathSync(found);
  throw new InferenceError("FAILED_PRECONDITION", `${importer} needs ${name}, which is missing; run \`npm install\``);
}

/**
 * Copies a package and everything that it depends on into `target`/node_modules. Whatever layout they come from, the
 * copies hold no links, and each resolves the same versions as its original.
 */
export async function copyPackages(name: string, importer: string, target: string): Promise<void> {
  const hoisted = new Map<string, string>();
  /** `nested` holds the copies that hide hoisted ones from the package that asks. */
  async function place(name: string, importer: string, parent: string, nested: ReadonlyMap<string, string>) {
    const source = findPackage(name, importer);
    const visible = nested.get(name) ?? hoisted.get(name);
    if (visible === source) return undefined;
    if (!visible) hoisted.set(name, source);
    const copy = join(visible ? parent : target, "node_modules", name);
    return { name, source, copy, isNested: visible !== undefined, manifest: await copyPackage(source, copy) };
  }
  async function placeAll(names: string[], importer: string, parent: string, nested: ReadonlyMap<string, string>) {
    const placed = [];
    for (const name of names) placed.push(await place(name, importer, parent, nested));
    const added = placed.filter((entry) => entry !== undefined);
    const inScope = new Map(nested);
    for (const { name, source, isNested } of added) if (isNested) inScope.set(name, source);
    for (const { source, copy, isNested, manifest } of added) {
      await placeAll(Object.keys(manifest.dependencies ?? {}), source, copy, isNested ? inScope : new Map());
    }
  }
  await placeAll([name], importer, target, new Map());
}

async function copyPackage(source: string, copy: string): Promise<Manifest> {
  const manifest = JSON.parse(await readFile(join(source, "package.json"), "utf8")) as Manifest;
  // A workspace also holds sources, tests and caches. `build` is where a native package compiles itself.
  const isWorkspace = !source.split(sep).includes("node_modules");
  const kept = ["package.json", "LICENSE", "build", ...(manifest.files ?? [])].map((path) => path.split("/")[0]);
  const filter = (path: string): boolean => {
    const [top] = relative(source, path).split(sep);
    if (NEVER_RUN.test(path)) return false;
    return top === "" || (isWorkspace && manifest.files ? kept.includes(top) : top !== "node_modules");
  };
  await cp(source, copy, { recursive: true, dereference: true, filter });
  return manifest;
}
