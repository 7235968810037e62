import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { cpSync, existsSync, lstatSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { symlinkSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import type { Readable } from "node:stream";
import { CHANNEL_VERSION } from "@x/runtime/host";
import { describe, expect, onTestFinished, test } from "vitest";
import { copyPackages } from "../src/copy-packages.js";
import { installBackend } from "../src/index.js";
import { findLibrary, packageFolder } from "../src/library.js";

function scratch(files: Record<string, string> = {}): string {
  const folder = mkdtempSync(join(tmpdir(), "xinfer-backend-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), text);
  }
  return folder;
}

// Elsewhere there is no library to install, and the last tests of this file check what is said instead.
describe.runIf(process.platform === "linux")("installing", () => {
  test("writes a folder that any user can read, and whose own Node starts a model process from it", async () => {
    // Some builds of Node, such as conda-forge's, run only beside their library. Such a one is refused, and used in place.
    const loose = join(scratch(), "node");
    cpSync(process.execPath, loose, { dereference: true });
    const withNode = spawnSync(loose, ["--version"]).status === 0;
    if (!withNode) await expect(installBackend(scratch(), { withNode: true })).rejects.toThrow(/does not run as Node/);
    const { directory, warnings } = await installBackend(join(scratch(), "new backends"), { withNode });
    const entries = ["", ...readdirSync(directory, { recursive: true, encoding: "utf8" })];
    const isOpen = (path: string) => (lstatSync(path).mode & 0o004) !== 0 && !lstatSync(path).isSymbolicLink();
    expect(entries.filter((entry) => !isOpen(join(directory, entry)))).toEqual([]);
    expect(entries.filter((entry) => /^node_modules\/@x\/\w+\/(src|test)$/.test(entry))).toEqual([]);
    expect(warnings.filter((warning) => !warning.includes("shared libraries"))).toEqual([]);

    const { entry, flags } = JSON.parse(readFileSync(join(directory, "backend.json"), "utf8"));
    const node = withNode ? join(directory, "bin/node") : process.execPath;
    const child = spawn(node, [...flags, join(directory, entry), `${process.pid}`, "socket"], {
      stdio: ["ignore", "inherit", "inherit", "pipe"],
      env: {},
    });
    const [hello] = await once(child.stdio[3] as Readable, "data");
    child.stdio[3]!.destroy();
    expect(hello.readUInt32LE(9)).toBe(CHANNEL_VERSION);
    expect(await once(child, "exit")).toEqual([0, null]);
  });

  test("replaces an earlier installation, and leaves its neighbours alone", async () => {
    const backends = scratch({ "node/backend.json": "{}", "node/stale.js": "", "python/stub": "" });
    await installBackend(backends);
    expect(readdirSync(backends)).toEqual(["node", "python"]);
    expect(readdirSync(join(backends, "node"))).toEqual(["backend.json", "libtriton_node.so", "node_modules"]);
  });

  test("does not replace a folder called node that is something else", async () => {
    const parent = scratch({ "node/bin/node": "precious" });
    await expect(installBackend(parent)).rejects.toThrow(/is not an installation of this backend/);
    expect(readFileSync(join(parent, "node/bin/node"), "utf8")).toBe("precious");
  });

  test("is what `xinfer backend install` does", () => {
    const backends = scratch();
    const command = [join(packageFolder(), "../cli/bin/xinfer.js"), "backend", "install", backends];
    expect(execFileSync(process.execPath, command, { encoding: "utf8" })).toContain(`Wrote ${backends}/node,`);
    expect(existsSync(join(backends, "node/libtriton_node.so"))).toBe(true);
  });

  test("without a compiler, the package's build succeeds and the installer explains", () => {
    const copy = scratch();
    for (const part of ["scripts", "native"])
      cpSync(join(packageFolder(), part), join(copy, part), { recursive: true });
    const env = { ...process.env, CXX: "/no/such/compiler" };
    expect(spawnSync(process.execPath, [join(copy, "scripts/build-library.mjs"), "--install"], { env }).status).toBe(0);
    expect(() => findLibrary(copy)).toThrow(/"\/no\/such\/compiler" could not be run.*npm rebuild @x\/triton-backend/s);
  });
});

test("the library is said to be for Linux only", () => {
  expect(() => findLibrary(scratch(), "darwin-arm64")).toThrow(/only on Linux, and this is darwin-arm64/);
});

test("the library and the runtime speak the same version of the channel", () => {
  expect(readFileSync(join(packageFolder(), "native/channel/format.h"), "utf8")).toContain(
    `channel_version = ${CHANNEL_VERSION};`,
  );
});

test("copied packages resolve the versions that the originals do, through links, conflicts and cycles", async () => {
  const pack = (path: string, version: number, needs: string[] = []) => ({
    [`${path}/package.json`]: JSON.stringify({ dependencies: Object.fromEntries(needs.map((name) => [name, "*"])) }),
    [`${path}/index.js`]: `exports.version = ${version}; exports.need = require;`,
  });
  const project = scratch({
    ...pack("store/node_modules/top", 1, ["a", "shared"]),
    ...pack("store/node_modules/shared", 1, ["top"]),
    ...pack("store/node_modules/a", 1, ["shared", "b"]),
    ...pack("store/node_modules/a/node_modules/shared", 2),
    ...pack("store/node_modules/b", 1, ["shared"]),
    "node_modules/.keep": "",
  });
  symlinkSync(join(project, "store/node_modules/top"), join(project, "node_modules/top"), "junction");
  const target = scratch();
  await copyPackages("top", project, target);
  const top = createRequire(join(target, "index.js"))("top");
  const users = [top, top.need("a"), top.need("a").need("b")];
  expect(users.map((user) => user.need("shared").version)).toEqual([1, 2, 1]);
});
