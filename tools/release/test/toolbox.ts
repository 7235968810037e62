import { existsSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { cacheDirectory } from "../../python/environment.js";
import { run } from "../../run.js";
import { cleanEnv } from "./scratch.js";

/** Installs into a folder of the cache on first use. These tools are too large to install for everyone who clones. */
async function cached(folder: string, install: () => Promise<unknown>): Promise<string> {
  if (existsSync(join(folder, ".complete"))) return folder;
  rmSync(folder, { recursive: true, force: true });
  await install();
  writeFileSync(join(folder, ".complete"), "");
  return folder;
}

/** A project that has one npm package, such as `bun@1.5`, and what it needs. */
export function npmTool(spec: string): Promise<string> {
  const folder = cacheDirectory("npm", spec.replace(/\W+/g, "-"));
  return cached(folder, () => {
    mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, "package.json"), "{}");
    return run("npm", ["install", spec], { cwd: folder, env: cleanEnv });
  });
}

/** The path of a command of an npm package. By default it has the package's name. */
export async function npmCommand(spec: string, name = spec.split("@")[0]!): Promise<string> {
  return join(await npmTool(spec), "node_modules", ".bin", name);
}

/** The path of conda-forge's Node of a major version. */
export async function nodeCommand(major: number): Promise<string> {
  const folder = cacheDirectory("conda", `nodejs-${major}`);
  const flags = ["--quiet", "--yes", "--prefix", folder, "--override-channels", "--channel", "conda-forge"];
  return join(await cached(folder, () => run("micromamba", ["create", ...flags, `nodejs=${major}`])), "bin", "node");
}

/** The environment in which `npm` is of a major version, on a Node that it supports. */
export async function withNpm(major: number): Promise<NodeJS.ProcessEnv> {
  const commands = [await npmCommand(`npm@${major}`), await nodeCommand(major >= 12 ? 24 : 20)];
  return { PATH: [...commands.map(dirname), cleanEnv.PATH].join(":") };
}
