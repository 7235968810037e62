import { join } from "node:path";
import type { ModelConfig } from "@x/protocol";
import { oneLine, quote } from "@x/protocol/internal";
import { listFolders } from "./files.js";
import { type ConfigFile, type Finding, placeProblem } from "./problems.js";

const SIDE_FOLDERS = new Set(["configs", "warmup", "initial_state"]);

/** Whether a folder's name is a version. */
export function isVersion(name: string): boolean {
  return /^(0|[1-9]\d{0,14})$/.test(name);
}

/** The versions that a config's policy picks among a model's folders, lowest first. */
export function pickVersions(
  directory: string,
  { versionPolicy }: ModelConfig,
  warnings: Finding[],
  configFile?: ConfigFile,
): string[] {
  const folders = listFolders(directory).filter((name) => !SIDE_FOLDERS.has(name));
  for (const name of folders.filter((folder) => !isVersion(folder))) {
    warnings.push({
      file: join(directory, name),
      message: "not a version, since its name is not a number without leading zeros",
    });
  }
  const present = folders.filter(isVersion).sort((a, b) => Number(a) - Number(b));
  if (versionPolicy?.all) return present;
  if (!versionPolicy?.specific)
    return present.slice(Math.max(0, present.length - (versionPolicy?.latest?.numVersions ?? 1)));
  const wanted = versionPolicy.specific.versions.map(String);
  for (const version of wanted.filter((name) => !present.includes(name))) {
    warnings.push(
      placeProblem(
        { path: ["versionPolicy"], message: `version ${version} is specified, but has no folder` },
        configFile,
      ),
    );
  }
  return present.filter((name) => wanted.includes(name));
}

/** Why a policy has picked none. */
export function describeNoVersion(model: string, directory: string): string {
  const present = listFolders(directory).filter(isVersion);
  const why =
    present.length > 0
      ? `it picks none of the versions ${present.join(", ")}`
      : `its files go in a numbered folder, such as ${oneLine(join(directory, "1"))}`;
  return `at least one version must be available under the version policy of model ${quote(model)}; ${why}`;
}
