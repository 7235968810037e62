import { cpSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fromRoot } from "../paths.js";
import { run } from "../run.js";
import { includePages } from "./manual-links.js";
import { listPackages } from "./packages.js";

/** What npm reports about one packed package. */
interface Tarball {
  readonly name: string;
  readonly filename: string;
  readonly files: readonly { readonly path: string }[];
}

async function npmPack(words: readonly string[]): Promise<Tarball[]> {
  // Inside an install from git, npm passes down settings that are meant for the outer project.
  const env = { npm_config_global: "false", npm_config_prefix: undefined, npm_config_dry_run: undefined };
  const printed = await run("npm", ["pack", "--json", "--ignore-scripts", ...words], { cwd: fromRoot(), env });
  return Object.values(JSON.parse(printed) as Record<string, Tarball>);
}

/** Copies every package, which must be built, to `<directory>/@x/<name>` as it is to be installed. Gives the folders. */
export async function stageAll(directory: string): Promise<string[]> {
  const listings = await npmPack(["--workspace=packages", "--dry-run"]);
  return listPackages().map(({ manifest, directory: source }) => {
    const folder = join(directory, manifest.name);
    for (const { path } of listings.find(({ name }) => name === manifest.name)!.files) {
      cpSync(join(source, path), join(folder, path));
    }
    includePages(folder);
    const withPages = { ...manifest, files: [...manifest.files, "docs"] };
    writeFileSync(join(folder, "package.json"), `${JSON.stringify(withPages, null, 2)}\n`);
    return folder;
  });
}

/** Packs every package into `directory`, and gives each tarball's path by package name. */
export async function packAll(directory: string): Promise<Map<string, string>> {
  mkdirSync(directory, { recursive: true });
  const stage = mkdtempSync(join(tmpdir(), "xinfer-pack-"));
  try {
    const tarballs = await npmPack([`--pack-destination=${directory}`, ...(await stageAll(stage))]);
    return new Map(tarballs.map(({ name, filename }) => [name, join(directory, filename)]));
  } finally {
    rmSync(stage, { recursive: true, force: true });
  }
}
