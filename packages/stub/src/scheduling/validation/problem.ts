import type { ConfigProblem, FieldPath } from "@x/runtime/internal";

export type { ConfigProblem, FieldPath };

/** Notes a problem. */
export type Report = (path: FieldPath, message: string) => void;

/** The problems that `check` reports. */
export function collectProblems(check: (report: Report) => void): ConfigProblem[] {
  const problems: ConfigProblem[] = [];
  check((path, message) => problems.push({ path, message }));
  return problems;
}
