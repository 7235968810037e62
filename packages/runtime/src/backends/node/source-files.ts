import { readFileSync, realpathSync, statSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, extname, join, sep } from "node:path";
import type { SourceFile } from "../../contracts/source.js";

/** A relative or `#` specifier after `from`, `import` or `require`. One in a comment only adds a file. */
const SPECIFIER = /\b(?:from|import|require)\s*(?:\(\s*)?(["'`])((?:\.\.?(?=[/"'`])|#)[^"'`\n]*)\1/g;
const CODE = /\.[cm]?[jt]sx?$/;
const EXTENSIONS = [".js", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts", ".json"];
/** The host holds a copy of this much of a model's files. Any others are only named. */
const KEPT_BYTES = 32 * 1024 * 1024;
const NOT_KEPT = new Uint8Array(0);

/**
 * Finds a model's own files by reading their imports. Node does not say which ES modules it has loaded, and this way
 * also finds the files of a load that fails, and those that are imported later.
 */
export class SourceFinder {
  /** Their real paths. Packages are left out. */
  readonly paths = new Set<string>();
  #keptBytes = 0;

  /** These files and all that they import, apart from those found before. */
  find(files: readonly string[]): SourceFile[] {
    const found: SourceFile[] = [];
    const queue = [...files];
    for (const file of queue) {
      const source = this.#read(file);
      if (!source) continue;
      found.push(source);
      if (CODE.test(source.path)) queue.push(...importsOf(source));
    }
    return found;
  }

  /** The files under `folder` that were loaded by a computed name, as far as Node's CommonJS cache shows them. */
  findLoaded(folder: string): SourceFile[] {
    const loaded = Object.keys(createRequire(import.meta.url).cache);
    return this.find(loaded.filter((file) => file.startsWith(folder + sep) && !isInPackage(file, folder)));
  }

  #read(file: string): SourceFile | undefined {
    try {
      const path = realpathSync(file);
      if (this.paths.has(path)) return undefined;
      const { size } = statSync(path);
      const isKept = this.#keptBytes + size <= KEPT_BYTES && extname(path) !== ".node";
      const content = isKept ? readFileSync(path) : NOT_KEPT;
      this.paths.add(path);
      this.#keptBytes += content.length;
      return { path, content };
    } catch {
      // Importing it fails too, with a better message.
      return undefined;
    }
  }
}

function importsOf({ path, content }: SourceFile): string[] {
  const specifiers = Array.from(new TextDecoder().decode(content).matchAll(SPECIFIER), (match) => match[2]!);
  const folder = dirname(path);
  const files = specifiers.flatMap((specifier) => {
    if (!specifier.startsWith("#")) return candidates(join(folder, specifier));
    try {
      return [createRequire(path).resolve(specifier)];
    } catch {
      return [];
    }
  });
  return files.filter((file) => !isInPackage(file, folder) && isFile(file));
}

/** Every file that a specifier may mean. Which of them wins is the loader's business. */
function candidates(base: string): string[] {
  const completed = EXTENSIONS.flatMap((extension) => [base + extension, join(base, `index${extension}`)]);
  return [base, base.replace(/\.([cm]?)js(x?)$/, ".$1ts$2"), ...completed];
}

/** A repository may itself lie inside a package, so only a `node_modules` that `from` is not in counts. */
function isInPackage(file: string, from: string): boolean {
  const index = file.lastIndexOf(`${sep}node_modules${sep}`);
  return index >= 0 && !from.startsWith(file.slice(0, index + `${sep}node_modules`.length));
}

function isFile(path: string): boolean {
  try {
    return statSync(path, { throwIfNoEntry: false })?.isFile() ?? false;
  } catch {
    return false;
  }
}
