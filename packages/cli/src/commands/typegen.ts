import { existsSync, statSync } from "node:fs";
import { invalidArgument, quote } from "@x/protocol/internal";
import type { Command } from "commander";
import { readText, saveFile } from "../files.js";
import { addConnectionOptions, connect, type ConnectionFlags } from "../options/connection.js";
import { addAlias, addExamples, repeated } from "../options/shared.js";
import { counted, note, print, printJson } from "../output.js";
import { findDrift } from "../typegen/drift.js";
import { readTypes } from "../typegen/read.js";
import { type Described, signaturesFromRepository, signaturesFromServer } from "../typegen/signatures.js";
import { BANNER, writeTypes } from "../typegen/write.js";

interface Flags extends ConnectionFlags {
  readonly repository?: string[];
  readonly modelVersion?: string;
  readonly out?: string;
  readonly check?: boolean | string;
  readonly json?: boolean;
}

/** `xinfer typegen`. */
export function define(command: Command): void {
  command
    .description("Writes TypeScript types for client.model<Type>(name), from a live server or from a repository.")
    .argument("[model...]", "the models to describe (all)")
    .option("-r, --repository <path>", "read this model repository instead of a server", repeated(String))
    .option("-x, --model-version <version>", "the version to describe (the latest)")
    .option("-o, --out <file>", "write to this file instead of stdout")
    .option("--check [file]", "write nothing, and fail if the models have drifted from the file's types")
    .option("--json", "print the signatures, or what has drifted, as JSON");
  addAlias(command, "--model-repository <path>", "repository", repeated(String));
  addAlias(command, "--output <file>", "out");
  addConnectionOptions(command, 30_000);
  addExamples(
    command,
    "xinfer typegen -u localhost:8000 --out src/models.ts",
    "xinfer typegen embedder --repository models --out src/models.ts",
    "xinfer typegen -u localhost:8000 --out src/models.ts --check",
  );
  command.action(async (names: string[], flags: Flags) => {
    if (flags.repository && command.getOptionValueSource("url") === "cli")
      throw invalidArgument("give either --repository or --url");
    await (flags.check === undefined ? generate(names, flags) : check(names, flags));
  });
}

async function generate(names: string[], flags: Flags): Promise<void> {
  const { out, json } = flags;
  const existing = out !== undefined && statSync(out, { throwIfNoEntry: false })?.isFile() ? await readText(out) : "";
  if (existing.trim() !== "" && !existing.includes(BANNER))
    throw invalidArgument(`${quote(out!)} was not written by xinfer typegen; remove it, or choose another file`);
  const { signatures, failures } = await readSignatures(names, flags);
  if (signatures.length === 0) throw invalidArgument("there are no models to write types for");
  if (out !== undefined) {
    // Programs still compile against the earlier types of a model that is broken today.
    const kept = failures.size > 0 ? readTypes(existing, quote(out)).filter(({ name }) => failures.has(name)) : [];
    await saveFile(out, writeTypes([...signatures, ...kept].sort((a, b) => (a.name < b.name ? -1 : 1))));
    note(`wrote the types of ${counted(signatures.length, "model")} to ${out}`);
  }
  if (json) await printJson(signatures);
  else if (out === undefined) await print(writeTypes(signatures));
}

async function check(names: string[], flags: Flags): Promise<void> {
  if (typeof flags.check === "string" && flags.out !== undefined)
    throw invalidArgument(
      `--check and --out each name a file; if ${quote(flags.check)} is a model, put it before --check`,
    );
  const file = typeof flags.check === "string" ? flags.check : flags.out;
  if (file === undefined) throw invalidArgument("--check needs the file of types, as in --out src/models.ts --check");
  const written = readTypes(await readText(file), quote(file)).filter(
    ({ name }) => names.length === 0 || names.includes(name),
  );
  const { signatures, failures } = await readSignatures(names, flags);
  const drift = findDrift(written, signatures).map(({ model, change }) => ({
    model,
    change: failures.has(model) ? "can no longer be typed" : change,
  }));
  if (drift.length > 0) process.exitCode = 1;
  if (flags.json) return printJson({ ok: drift.length === 0, drift });
  const lines = drift.map(({ model, change }) => `model ${quote(model)}: ${change}\n`).join("");
  await print(`${lines}${quote(file)} is ${lines ? "out of date; run this again without --check" : "up to date"}\n`);
}

/** A model that cannot be typed is left out with a warning. It fails the command if it was named, or is the only kind. */
async function readSignatures(names: string[], flags: Flags): Promise<Described> {
  const described = await describe(names, flags);
  const failures = [...described.failures.values()];
  const fatal = described.signatures.length === 0 ? failures.pop() : undefined;
  for (const { details } of failures) note(`${names.length > 0 || fatal ? "error" : "warning"}: ${details}`);
  if (fatal) throw fatal;
  if (names.length > 0 && failures.length > 0) process.exitCode = 1;
  return described;
}

async function describe(names: string[], flags: Flags): Promise<Described> {
  const selection = { names, version: flags.modelVersion };
  if (flags.repository) return signaturesFromRepository(flags.repository, selection);
  const folder = flags.url ? undefined : names.find((name) => existsSync(name));
  if (folder !== undefined)
    throw invalidArgument(`${quote(folder)} is a path; pass it with --repository, or give --url if it names a model`);
  await using client = await connect(flags);
  return await signaturesFromServer(client, selection);
}
