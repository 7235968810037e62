import { relative } from "node:path";
import { oneLine } from "@x/protocol/internal";
import type { RepositoryProblem } from "@x/stub";
import type { Command } from "commander";
import { addExamples, repeated } from "../options/shared.js";
import { counted, print, printJson } from "../output.js";

interface Flags {
  readonly modelRepository?: string[];
  readonly modelConfigName?: string;
  readonly strict?: boolean;
  readonly json?: boolean;
}

/** `xinfer check`. */
export function define(command: Command): void {
  command
    .description(
      "Finds a repository's mistakes, with file and line, without a server. It imports each model's file, so check only code that you would run.",
    )
    .argument("[repository...]", "the model repositories to check together")
    .option("--model-repository <path>", "a repository, given with tritonserver's flag", repeated(String))
    .option("--model-config-name <name>", "prefer configs/<name>.pbtxt")
    .option("--strict", "fail on warnings too")
    .option("--json", "print JSON");
  addExamples(command, "xinfer check models", "xinfer check models --strict --json");
  command.action(async (given: string[], { modelRepository = [], modelConfigName, strict, json }: Flags) => {
    const paths = [...given, ...modelRepository];
    if (paths.length === 0) command.error("error: name a model repository, as in: xinfer check models");
    const { inspectRepository } = await import("@x/stub");
    const report = await inspectRepository(paths, { modelConfigName });
    const { problems } = report;
    const models = [...new Set([...report.models.map(({ name }) => name), ...problems.map(({ model }) => model)])];
    const errors = problems.filter(({ severity }) => severity === "error").length;
    const ok = models.length > 0 && (strict ? problems.length : errors) === 0;
    const summary =
      models.length === 0
        ? "no models found; a repository holds one folder for each model"
        : `${counted(models.length, "model")}, ${counted(errors, "error")}, ${counted(problems.length - errors, "warning")}`;
    if (json) await printJson({ ok, models: models.sort(), problems });
    else await print(`${problems.map(formatProblem).join("")}${summary}\n`);
    if (!ok) process.exitCode = 1;
  });
}

/** As compilers write it, so that editors and CI link to the line. */
function formatProblem({ file, line, severity, message }: RepositoryProblem): string {
  const nearby = relative(".", file);
  const place = `${nearby === "" || nearby.startsWith("..") ? file : nearby}${line === undefined ? "" : `:${line}`}`;
  return `${oneLine(place)}: ${severity}: ${message.split("\n").map(oneLine).join("\n  ")}\n`;
}
