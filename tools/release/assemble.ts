// An install from a git URL takes the root package only. This puts every package inside it, as `xinfer/<name>`.
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fromRoot } from "../paths.js";
import { stageAll } from "./pack.js";
import { listPackages, publicEntryPoints } from "./packages.js";

const output = fromRoot("dist");
rmSync(output, { recursive: true, force: true });
await stageAll(join(output, "node_modules"));

for (const pack of listPackages()) {
  for (const { subpath } of publicEntryPoints(pack)) {
    const file = join(output, pack.shortName + subpath);
    const name = pack.manifest.name + subpath;
    mkdirSync(dirname(file), { recursive: true });
    for (const ending of [".js", ".d.ts", ".d.cts"]) writeFileSync(file + ending, `export * from "${name}";\n`);
    writeFileSync(`${file}.cjs`, `module.exports = require("${name}");\n`);
  }
}
