import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";
import { types } from "node:util";
import { invalidArgument, isRecord, oneLine } from "@x/protocol/internal";
import type * as Jiti from "jiti";
import * as sdk from "../../index.js";
import { cacheFolder } from "./cache-folder.js";

const require = createRequire(import.meta.url);
const SDK_PACKAGES = ["@x/protocol", "@x/protocol/config", "@x/client", "@x/shm"];
/** Failures of Node's own loader that jiti either gets past or reports with a line. */
const LOADER_CODES = /^ERR_(MODULE_NOT_FOUND|UNKNOWN_FILE_EXTENSION|UNSUPPORTED_DIR_IMPORT|IMPORT_)|^MODULE_NOT_FOUND$/;

/** The model that a TypeScript or JavaScript file exports. */
export async function importModel(file: string): Promise<unknown> {
  const exported = await importFile(file);
  if (!isRecord(exported)) return exported;
  checkDefaultExport(exported);
  const model = exported["default"] ?? exported;
  // CommonJS that was compiled from a module nests its default export.
  return isRecord(model) && model["__esModule"] === true ? (model["default"] ?? model) : model;
}

async function importFile(file: string): Promise<unknown> {
  if (!/\.m?js$/.test(file)) return importWithJiti(file);
  try {
    return (await import(pathToFileURL(file).href)) as unknown;
  } catch (thrown) {
    const isLoaderFailure =
      thrown instanceof SyntaxError || (isRecord(thrown) && LOADER_CODES.test(String(thrown["code"])));
    if (isLoaderFailure) return importWithJiti(file);
    throw thrown;
  }
}

function importWithJiti(file: string): Promise<unknown> {
  // A model's folder need not have node_modules. Getters, so that only what it imports is loaded.
  const virtualModules: Record<string, unknown> = { "@x/runtime": sdk, "@x/stub": sdk };
  for (const name of SDK_PACKAGES) {
    Object.defineProperty(virtualModules, name, { get: (): unknown => require(name) });
  }
  const { createJiti } = require("jiti") as typeof Jiti;
  return createJiti(import.meta.url, { virtualModules, fsCache: cacheFolder() ?? false }).import(file);
}

/** A module may also be the model itself, with `execute` as a named export. */
function checkDefaultExport(exported: Record<string, unknown>): void {
  const names = Object.keys(exported).filter((name) => name !== "__esModule");
  const isModule = types.isModuleNamespaceObject(exported) || exported["__esModule"] === true || names.length === 0;
  if (!isModule || names.includes("default") || canExecute(exported)) return;
  const named = names.find((name) => canExecute(exported[name]));
  const fix = named ? `add "export default ${oneLine(named)}"` : 'write "export default defineModel({ ... })"';
  throw invalidArgument(`the file has no default export, and no execute function; ${fix}`);
}

function canExecute(value: unknown): boolean {
  return isRecord(value) && (value["execute"] ?? value["executeBatch"]) !== undefined;
}
