import { basename, join, resolve } from "node:path";
import { InferenceError } from "@x/protocol";
import { messageOf, oneLine, quote } from "@x/protocol/internal";
import { listFiles, listFolders, statOf } from "./files.js";
import type { Finding } from "./problems.js";
import type { RepositorySettings } from "./settings.js";
import { isVersion } from "./versions.js";

/** Where a model is. */
export interface ModelLocation {
  /** Its name, or `<repository>::<name>` under namespacing. */
  readonly id: string;
  readonly name: string;
  readonly repository?: string | undefined;
  readonly directory?: string | undefined;
  readonly inline?: { readonly definition: unknown } | undefined;
  /** Whether another repository has this name too, so that neither can load. */
  readonly isDuplicate?: boolean | undefined;
}

/** What the repositories hold now. */
export interface Catalog {
  /** Every model that could be loaded, by id. */
  readonly models: ReadonlyMap<string, ModelLocation>;
  /** The paths of the folders that have neither a config nor a version, such as those of shared code. */
  readonly otherFolders: readonly string[];
}

/** Why a name that is in several repositories does not load. */
export const DUPLICATE_REASON = "model appears in two or more repositories";

/** A model's id under namespacing. */
export function namespacedId(repository: string | undefined, name: string): string {
  return `${repository}::${name}`;
}

/** The repository that a model's id names, if it names one. */
export function namespaceOf({ id, name, repository }: ModelLocation): string | undefined {
  return id === name ? undefined : repository;
}

/** Looks at the repositories. One that cannot be read is passed to `onUnreadable`, or else ends the scan. */
export function scanCatalog(
  settings: Pick<RepositorySettings, "paths" | "inline" | "namespacing">,
  onUnreadable?: (repository: string, error: InferenceError) => void,
): Catalog {
  const models = new Map<string, ModelLocation>();
  const otherFolders: string[] = [];
  for (const [name, definition] of Object.entries(settings.inline))
    models.set(name, { id: name, name, inline: { definition } });
  for (const repository of new Set(settings.paths.map((path) => resolve(path)))) {
    let names: string[] = [];
    try {
      names = listRepository(repository);
    } catch (error) {
      if (!onUnreadable) throw error;
      onUnreadable(repository, error as InferenceError);
    }
    for (const name of names.filter((folder) => !Object.hasOwn(settings.inline, folder))) {
      const id = settings.namespacing ? namespacedId(repository, name) : name;
      const directory = join(repository, name);
      if (isModelFolder(directory)) models.set(id, { id, name, repository, directory, isDuplicate: models.has(id) });
      else otherFolders.push(directory);
    }
  }
  return { models, otherFolders };
}

/** The models that a name or an id stands for. */
export function modelsCalled({ models }: Catalog, reference: string): ModelLocation[] {
  return [...models.values()].filter(({ id, name }) => id === reference || name === reference);
}

/** Why a folder is no model. */
export function describeOtherFolder(directory: string): string {
  const example = oneLine(join(directory, "1"));
  return `${quote(basename(directory))} is not a model, since it has no config.pbtxt and no version; a model's files go in a numbered folder, such as ${example}`;
}

/** A warning for a folder that is no model, if it holds a file that shows it was meant to be one. */
export function misplacedModel(directory: string): Finding | undefined {
  try {
    const file = [directory, ...listFolders(directory).map((name) => join(directory, name))]
      .flatMap((folder) => listFiles(folder).map((name) => join(folder, name)))
      .find((path) => /^model\.([mc]?[jt]s|py|plan|pt)$|\.onnx$|\.pbtxt\b/i.test(basename(path)));
    return file === undefined ? undefined : { file, message: describeOtherFolder(directory) };
  } catch {
    return undefined;
  }
}

function isModelFolder(directory: string): boolean {
  try {
    if (statOf(join(directory, "config.pbtxt"))) return true;
    return listFolders(directory).some(
      (name) =>
        isVersion(name) ||
        (name === "configs" && listFiles(join(directory, name)).some((file) => file.endsWith(".pbtxt"))),
    );
  } catch {
    // A model with wrong permissions must fail to load, not vanish. Only root may read a volume's `lost+found`.
    return basename(directory) !== "lost+found";
  }
}

function listRepository(repository: string): string[] {
  if (
    statOf(join(repository, "config.pbtxt")) ||
    statOf(join(repository, "1", "model.onnx")) ||
    statOf(join(repository, "1", "model.ts"))
  ) {
    throw new InferenceError(
      "INVALID_ARGUMENT",
      `${quote(repository)} is a model's own folder; the model repository is the folder above it`,
    );
  }
  try {
    return listFolders(repository);
  } catch (cause) {
    const found = statOf(repository);
    const why = !found ? "there is no such folder" : found.isDirectory() ? messageOf(cause) : "it is not a folder";
    throw new InferenceError(
      found ? "INVALID_ARGUMENT" : "NOT_FOUND",
      `cannot read the model repository ${quote(repository)}: ${why}`,
      { cause },
    );
  }
}
