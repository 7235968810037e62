import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, isAbsolute, join } from "node:path";
import { rolldown } from "rolldown";
import { chunkName } from "./chunk-names.mjs";
import { root } from "./run.mjs";

/** @typedef {string | { [key: string]: Targets }} Targets */

/** A dependency with no CommonJS form. The CommonJS build carries the part of it that is used, and its licence. */
const ESM_ONLY = "@exodus/bytes";

/**
 * Joins the compiled modules in `dist` into one file for each of a package's `exports` and `imports`, plus the parts that
 * they share or load lazily. Node takes about a millisecond to load a module, which hundreds of them make a user feel.
 * Dependencies stay outside, nothing is minified, and each file has a source map.
 *
 * A target that ends in `.cjs` is built as CommonJS, for Jest and other loaders that cannot `require` an ES module. Node
 * and bundlers can, and their conditions (`module-sync`, `module`) give them the one ES module either way.
 * @param {{ exports: Targets, imports?: Targets }} manifest
 * @returns {Promise<void>}
 */
export async function bundle({ exports, imports = {} }) {
  const targets = listTargets({ exports, imports });
  const modules = await build(targets, "esm");
  const commonJs = await build(targets, "cjs");

  for (const file of readdirSync("dist", { recursive: true, encoding: "utf8" })) {
    if (/\.js(\.map)?$/.test(file)) rmSync(join("dist", file));
    if (file.endsWith(".d.ts") && commonJs.length > 0) copyTypesForCommonJs(join("dist", file));
  }
  for (const chunk of [...modules, ...commonJs]) {
    const file = join("dist", chunk.fileName);
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, chunk.type === "chunk" ? chunk.code : chunk.source);
  }
}

/**
 * @param {Targets} targets
 * @returns {string[]}
 */
function listTargets(targets) {
  return typeof targets === "string" ? [targets] : Object.values(targets).flatMap(listTargets);
}

/**
 * @param {string[]} targets
 * @param {"esm" | "cjs"} format
 * @returns {Promise<(import("rolldown").OutputChunk | import("rolldown").OutputAsset)[]>}
 */
async function build(targets, format) {
  const ending = format === "esm" ? ".js" : ".cjs";
  const names = targets
    .filter((file) => file.startsWith("./dist/") && file.endsWith(ending))
    .map((file) => file.slice("./dist/".length, -ending.length));
  if (names.length === 0) return [];
  const bundler = await rolldown({
    input: Object.fromEntries(names.map((name) => [name, `./dist/${name}.js`])),
    external: (id) => !id.startsWith(".") && !isAbsolute(id) && !(format === "cjs" && id.startsWith(ESM_ONLY)),
    platform: "node",
    tsconfig: false,
    plugins: [{ name: "source-maps-of-tsc", load: withSourceMap }],
    onwarn(warning) {
      throw new Error(warning.message);
    },
  });
  const { output } = await bundler.generate({
    format,
    dir: "dist",
    entryFileNames: `[name]${ending}`,
    chunkFileNames: (chunk) => `chunks/${chunkName(chunk)}${ending}`,
    minifyInternalExports: false,
    // Jest has no import().
    dynamicImportInCjs: false,
    sourcemap: true,
    banner: ({ moduleIds }) => (moduleIds.some((id) => id.includes(ESM_ONLY)) ? licenceComment(ESM_ONLY) : ""),
  });
  await bundler.close();
  return output;
}

/**
 * @param {string} file
 * @returns {{ code: string, map: string } | undefined}
 */
function withSourceMap(file) {
  if (!existsSync(`${file}.map`)) return undefined;
  return { code: readFileSync(file, "utf8"), map: readFileSync(`${file}.map`, "utf8") };
}

/**
 * @param {string} name
 * @returns {string}
 */
function licenceComment(name) {
  return `/*! Includes ${name}.\n\n${readFileSync(join(root, "node_modules", name, "LICENSE"), "utf8")}*/`;
}

/**
 * TypeScript takes a declaration's module format from its ending, so CommonJS needs a set of its own.
 * @param {string} file
 * @returns {void}
 */
function copyTypesForCommonJs(file) {
  const text = readFileSync(file, "utf8").replace(/((?:from |import\(?) ?"\.\.?\/[^"]+)\.js"/g, '$1.cjs"');
  writeFileSync(file.replace(/\.d\.ts$/, ".d.cts"), text);
}
