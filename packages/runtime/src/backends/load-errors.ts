import { readFileSync, realpathSync } from "node:fs";
import { sep } from "node:path";
import { fileURLToPath } from "node:url";
import { InferenceError, isInferenceError } from "@x/protocol";
import type { ModelSource } from "../contracts/source.js";
import { codeOf, describeThrown } from "../model/failures.js";

/** A path or file URL with its line, at the end of a line of a stack trace or a parser's message. */
const PLACE = /(?:^|[\s(])((?:file:\/\/|[A-Za-z]:\\|\/).*?):(\d+)(?::\d+)?\)?\s*$/gm;
const LANDMARKS = {
  load: /\bexport\s+default\b|\bmodule\.exports\b/,
  initialize: /\binitialize\b/,
  crash: undefined,
};

/** What went wrong in a model's own code, led by the file and line. `imported` are its files outside its folder. */
export function modelCodeError(
  source: ModelSource,
  step: keyof typeof LANDMARKS,
  thrown: unknown,
  imported: ReadonlySet<string> = new Set(),
): InferenceError {
  const place =
    source.kind === "node"
      ? (placeInStack(source.modelDirectory, imported, thrown) ?? landmark(source.file, step))
      : "";
  const text = withInstallAdvice(describeThrown(thrown));
  // The parser ends its message with the place, which now leads.
  const what = text.startsWith("ParseError: ") ? `SyntaxError: ${text.slice(12).split("\n")[0]!.trim()}` : text;
  const problem = step === "initialize" && source.kind !== "onnxruntime" ? `initialize threw: ${what}` : what;
  const code = (isInferenceError(thrown) && codeOf(thrown)) || "INTERNAL";
  const details = source.kind === "onnxruntime" ? `${source.file}: ${text}` : problem;
  return new InferenceError(code, place ? `${place}: ${details}` : details, { cause: thrown });
}

/** Node names a missing package, but not where to put it. */
function withInstallAdvice(text: string): string {
  const [problem, name] = /Cannot find (?:module|package) '((?:@[\w.-]+\/)?\w[\w.-]*)(?:\/[^']*)?'/.exec(text) ?? [];
  return name ? `${problem}; run \`npm install ${name}\` in the model's version folder, or in one above it` : text;
}

function placeInStack(modelDirectory: string, imported: ReadonlySet<string>, thrown: unknown): string | undefined {
  const stack = readOr("", () => (thrown instanceof Error ? String((thrown.stack ?? thrown.message) as unknown) : ""));
  const roots = [modelDirectory, readOr(modelDirectory, () => realpathSync(modelDirectory))];
  for (const [, location = "", line] of stack.matchAll(PLACE)) {
    const file = location.startsWith("file:") ? fileURLToPath(location) : location;
    const isOwn = roots.some((root) => file.startsWith(root + sep) && !file.includes("node_modules", root.length));
    if (isOwn || imported.has(file)) return `${file}:${line}`;
  }
  return undefined;
}

/** For a failure with no frame in the model's files: the line where the failing part is written. */
function landmark(file: string, step: keyof typeof LANDMARKS): string {
  const pattern = LANDMARKS[step];
  if (!pattern) return "";
  const lines = readOr("", () => readFileSync(file, "utf8")).split("\n");
  return `${file}:${lines.findIndex((line) => pattern.test(line)) + 1 || 1}`;
}

function readOr(fallback: string, read: () => string): string {
  try {
    return read();
  } catch {
    return fallback;
  }
}
