// Writes the API reference to dist/, from the doc comments in the built packages' types.
// Fails if an export has no doc comment, or a comment links to something that does not exist.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { Application, Converter, TSConfigReader, type TypeDocOptions } from "typedoc";

const here = fileURLToPath(new URL(".", import.meta.url));
const packages = join(here, "..", "..", "packages");
// What only our own packages import, and the messages that the protos describe.
const LEFT_OUT = /^\.\/(internal|package\.json|messages$|essentials$|host$|process$|mapping$)/;

type Manifest = { name: string; exports: Record<string, { types: string }> };

/** The specifier of each public entry point, by its file of types. */
function entryPoints(): Map<string, string> {
  const entries = new Map<string, string>();
  for (const folder of readdirSync(packages).filter((name) => name !== "cli")) {
    const { name, exports } = JSON.parse(readFileSync(join(packages, folder, "package.json"), "utf8")) as Manifest;
    for (const [subpath, { types }] of Object.entries(exports))
      if (!LEFT_OUT.test(subpath)) entries.set(join(packages, folder, types), name + subpath.slice(1));
  }
  return entries;
}

const entries = entryPoints();
const options: TypeDocOptions = {
  name: "xinfer",
  entryPoints: [...entries.keys()],
  tsconfig: join(here, "tsconfig.packages.json"),
  readme: "none",
  disableSources: true,
  excludeExternals: true,
  externalPattern: ["**/node_modules/**"],
  excludePrivate: true,
  excludeProtected: true,
  validation: { notDocumented: true, invalidLink: true, notExported: false },
  requiredToBeDocumented: ["Class", "Enum", "Function", "Interface", "TypeAlias", "Variable"],
};
const app = await Application.bootstrap(options, [new TSConfigReader()]);
app.converter.on(Converter.EVENT_RESOLVE_BEGIN, ({ project, programs }) => {
  const program = programs[0]!;
  const checker = program.getTypeChecker();
  for (const entry of project.children!) {
    const file = project.getSymbolIdFromReflection(entry)!.fileName!;
    entry.name = entries.get(file)!;
    // The tag is on the line that exports an old name again, where TypeDoc does not look.
    for (const symbol of checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(file)!)!)) {
      if (!symbol.getJsDocTags().some(({ name }) => name === "deprecated")) continue;
      for (const old of entry.children!.filter(({ name }) => name === symbol.name)) project.removeReflection(old);
    }
  }
});

const project = await app.convert();
if (project) {
  app.validate(project);
  await app.generateDocs(project, join(here, "dist"));
}
if (!project || app.logger.hasErrors() || app.logger.hasWarnings()) process.exitCode = 1;
