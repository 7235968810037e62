import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterAll } from "vitest";
import { fromRoot } from "../../paths.js";
import { run } from "../../run.js";

const folders = [];
afterAll(() => {
  for (const folder of folders) rmSync(folder, { recursive: true, force: true });
});

// What `npm run` sets points back at the checkout, and would let a scratch project find its files and tools.
const inherited = Object.keys(process.env).filter((name) =>
  /^npm_(config_(local_)?prefix|package_|lifecycle_)|^(NODE_PATH|VITEST)/.test(name),
);
export const cleanEnv = {
  ...Object.fromEntries(inherited.map((name) => [name, undefined])),
  PATH: process.env.PATH.split(":")
    .filter((folder) => !folder.includes("node_modules"))
    .join(":"),
  npm_config_prefer_offline: "true",
  npm_config_audit: "false",
  NO_COLOR: "1",
  FORCE_COLOR: undefined,
};

/** An empty folder outside the checkout, removed after the test file. */
export function scratch(env = {}) {
  const path = realpathSync(mkdtempSync(join(tmpdir(), "xinfer-release-")));
  folders.push(path);
  const folder = {
    path,
    run: (command, ...args) => run(command, args, { cwd: path, env: { ...cleanEnv, ...env } }),
    has: (file) => existsSync(join(path, file)),
    read: (file) => readFileSync(join(path, file), "utf8"),
    write(file, text) {
      mkdirSync(dirname(join(path, file)), { recursive: true });
      writeFileSync(join(path, file), text);
    },
    edit(file, from, to) {
      if (!folder.read(file).includes(from)) throw new Error(`${file} does not contain ${from}`);
      folder.write(file, folder.read(file).replace(from, to));
    },
    /** Writes a program, runs it, and gives what it printed. */
    async node(file, source, ...args) {
      folder.write(file, source);
      return (await folder.run(process.execPath, file, ...args)).trim();
    },
    async commit() {
      await folder.run("git", "add", "--all");
      await folder.run(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "commit",
        "--quiet",
        "--message=Scratch",
      );
    },
  };
  return folder;
}

/** A user's project with these packages installed. */
export async function project(specs, env = {}) {
  const folder = scratch(env);
  folder.write("package.json", JSON.stringify({ name: "app", private: true, type: "module" }));
  await folder.run("npm", "install", ...specs);
  return folder;
}

/** The working tree as a new git repository, with nothing installed or built. */
export async function copyOfRepository(env = {}) {
  const copy = scratch(env);
  const files = await run("git", ["ls-files", "-z", "--cached", "--others", "--exclude-standard"], { cwd: fromRoot() });
  for (const file of files.split("\0")) {
    if (file && existsSync(fromRoot(file))) cpSync(fromRoot(file), join(copy.path, file));
  }
  await copy.run("git", "init", "--quiet", "--initial-branch=main");
  await copy.commit();
  return copy;
}
