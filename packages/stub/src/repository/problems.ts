import { InferenceError } from "@x/protocol";
import { messageOf, oneLine } from "@x/protocol/internal";
import { ConfigSyntaxError, locateConfigField } from "@x/protocol/config";
import type { ConfigProblem } from "../scheduling/index.js";

export type { ConfigProblem };

/** Something wrong, and where it is, as far as that is known. */
export interface Finding {
  readonly message: string;
  readonly file?: string | undefined;
  readonly line?: number | undefined;
}

/** The file that a config was read from. */
export interface ConfigFile {
  readonly path: string;
  readonly text: string;
}

/** The mistakes that keep a model from loading. */
export class ModelMistakes extends InferenceError {
  readonly findings: readonly Finding[];

  constructor(...findings: Finding[]) {
    super("INVALID_ARGUMENT", findings.map(formatFinding).join("; "));
    this.findings = findings;
  }
}

/** `file:line: message`, with as much of the place as is known. */
export function formatFinding({ file, line, message }: Finding): string {
  return file === undefined ? message : `${oneLine(file)}${line === undefined ? "" : `:${line}`}: ${message}`;
}

/** Places a problem in the config file, or in `fallback` when the field is not written there. */
export function placeProblem({ path, message }: ConfigProblem, config?: ConfigFile, fallback?: string): Finding {
  const line = config && locateConfigField(config.text, path);
  return { message, line, file: line === undefined ? (fallback ?? config?.path) : config?.path };
}

/** What a failure says, as findings. */
export function findingsOf(error: unknown): readonly Finding[] {
  if (error instanceof ModelMistakes) return error.findings;
  if (error instanceof ConfigSyntaxError) return [{ file: error.file, line: error.line, message: error.problem }];
  return [{ message: messageOf(error) }];
}
