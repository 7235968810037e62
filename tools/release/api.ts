// Compares each package's public API with its snapshot in `api/`. With --update, rewrites the snapshots.
import { existsSync, mkdirSync, readdirSync, rmSync } from "node:fs";
import { join, relative } from "node:path";
import { CompilerState, Extractor, ExtractorConfig, ExtractorLogLevel } from "@microsoft/api-extractor";
import { fromRoot } from "../paths.js";
import { type EntryPoint, publicEntryPoints, listPackages, type Package } from "./packages.js";

const update = process.argv.includes("--update");
const drafts = fromRoot(".cache", "api");
const silent = { default: { logLevel: ExtractorLogLevel.None, addToApiReportFile: false } };

function configFor(pack: Package, entry: EntryPoint): ExtractorConfig {
  const compilerOptions = { target: "es2022", module: "nodenext", strict: true, skipLibCheck: true, types: ["node"] };
  return ExtractorConfig.prepare({
    configObjectFullPath: undefined,
    packageJsonFullPath: join(pack.directory, "package.json"),
    configObject: {
      projectFolder: pack.directory,
      mainEntryPointFilePath: join(pack.directory, entry.types),
      compiler: { overrideTsconfig: { compilerOptions, files: publicEntryPoints(pack).map(({ types }) => types) } },
      newlineKind: "lf",
      apiReport: {
        enabled: true,
        // A type that is not exported by name still shapes the functions that use it. Subpaths would only repeat these.
        includeForgottenExports: entry.subpath === "",
        reportFileName: pack.shortName + entry.subpath.replaceAll("/", "-"),
        reportFolder: join(pack.directory, "api"),
        reportTempFolder: drafts,
      },
      messages: { compilerMessageReporting: silent, extractorMessageReporting: silent, tsdocMessageReporting: silent },
    },
  });
}

/** The snapshots of one package that do not match it. */
function staleSnapshots(pack: Package): string[] {
  const folder = join(pack.directory, "api");
  if (update) rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  // The raw messages are generated from the protos, which `buf breaking` guards.
  const configs = publicEntryPoints(pack)
    .filter(({ subpath }) => subpath !== "/messages")
    .map((entry) => configFor(pack, entry));
  const compilerState = CompilerState.create(configs[0]!);
  const leftOver = new Set(readdirSync(folder).map((name) => join(folder, name)));
  const stale: string[] = [];
  for (const config of configs) {
    const file = join(folder, config.reportConfigs[0]!.fileName);
    const result = Extractor.invoke(config, {
      compilerState,
      localBuild: update,
      messageCallback: (message) => void (message.handled = true),
    });
    leftOver.delete(file);
    if (!existsSync(file) || (result.apiReportChanged && !update)) stale.push(file);
  }
  return [...stale, ...leftOver];
}

const stale = listPackages().flatMap(staleSnapshots);
if (stale.length > 0) {
  console.error(
    `The public API differs from its snapshot:\n  ${stale.map((file) => relative(fromRoot(), file)).join("\n  ")}`,
  );
  console.error("Run `npm run api` and read the diff. Additions are fine; a removal or a narrower type breaks users.");
  process.exitCode = 1;
}
