import { type Message, toJson } from "@bufbuild/protobuf";
import { fromText } from "@bufbuild/protobuf/txtpb";
import { InferenceError, invalidArgument, messageOf } from "../errors.js";
import { readFileText, refuseLfsPointer } from "../file-text.js";
import { checkLimit, DEFAULT_LIMITS, type Limits } from "../limits.js";
import { utf8Length } from "../platform/index.js";
import { describeValue, oneLine } from "../text.js";
import { findUnclosedBracket, locateConfigField } from "./locate.js";
import { ConfigFieldError, modelConfigFromJson, suggestEnumValue, suggestField } from "./read.js";
import { configRegistry, configSchema } from "./schema.js";
import type { ModelConfig } from "./types.js";

/** Options of {@link parseModelConfig}. */
export interface ParseOptions {
  /** The name that errors give the text. `config.pbtxt` by default. */
  readonly file?: string | undefined;
  readonly limits?: Limits | undefined;
}

/** A mistake in the text of a config. The message reads `file:line: problem`. */
export class ConfigSyntaxError extends InferenceError {
  readonly file: string;
  readonly line: number;
  /** The cause and the fix, without the place. */
  readonly problem: string;

  constructor(file: string, line: number, problem: string, cause?: unknown) {
    super("INVALID_ARGUMENT", `${oneLine(file)}:${line}: ${problem}`, { cause });
    this.file = file;
    this.line = line;
    this.problem = problem;
  }
}

/** Reads a `config.pbtxt`, given as text or as the file's bytes. Checks the syntax, not whether the config makes sense. */
export function parseModelConfig(source: string | Uint8Array, options: ParseOptions = {}): ModelConfig {
  const { file = "config.pbtxt", limits = DEFAULT_LIMITS } = options;
  if (typeof source !== "string" && !ArrayBuffer.isView(source)) {
    throw invalidArgument(`parseModelConfig takes the text of a config, but got ${describeValue(source)}`);
  }
  checkLimit(
    limits,
    "maxConfigBytes",
    typeof source === "string" ? utf8Length(source) : source.byteLength,
    `${oneLine(file)} is`,
  );
  const text = configText(source, file);
  let message: Message;
  try {
    message = fromText(configSchema(), text);
  } catch (cause) {
    throw syntaxError(text, file, cause);
  }
  try {
    return modelConfigFromJson(toJson(configSchema(), message));
  } catch (cause) {
    const line = cause instanceof ConfigFieldError ? locateConfigField(text, cause.path) : undefined;
    throw new ConfigSyntaxError(file, line ?? 1, messageOf(cause), cause);
  }
}

/** The text of a config file, without a byte order mark and with plain line ends. Windows tools write UTF-16 too. */
export function configText(source: string | Uint8Array, file = "config.pbtxt"): string {
  if (typeof source === "string") return source.replace(/^\uFEFF/, "").replace(/\r\n?/g, "\n");
  refuseLfsPointer(source, oneLine(file));
  const text = readFileText(source, false);
  // Other encodings do no harm in a comment, but would change a name.
  const damaged = text.split("\n").findIndex((line) => line.replace(/#[^"']*$|^\s*#.*/, "").includes("\uFFFD"));
  if (damaged < 0) return text;
  throw new ConfigSyntaxError(file, damaged + 1, "this line is not UTF-8 text; save the file as UTF-8");
}

function syntaxError(text: string, file: string, cause: unknown): ConfigSyntaxError {
  const failure = messageOf(cause);
  const unclosed = /end of input|\beof\b/i.test(failure) ? findUnclosedBracket(text) : undefined;
  if (unclosed) return new ConfigSyntaxError(file, unclosed.line, `this "${unclosed.bracket}" is never closed`, cause);
  const lines = text.split("\n");
  const line = firstFailingLine(lines, failure);
  return new ConfigSyntaxError(file, line, explain(oneLine(failure.slice(0, 500)), lines[line - 1]!), cause);
}

/** The library's errors have no position. It stops at the first mistake, so the shortest start that fails alike ends there. */
function firstFailingLine(lines: readonly string[], failure: string): number {
  let low = 1;
  let high = lines.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (failureOf(`${lines.slice(0, middle).join("\n")}\n`) === failure) high = middle;
    else low = middle + 1;
  }
  return low;
}

function failureOf(text: string): string | undefined {
  try {
    fromText(configSchema(), text);
    return undefined;
  } catch (error) {
    return messageOf(error);
  }
}

const HINTS: readonly (readonly [RegExp, string])[] = [
  [/unexpected "\/"/, "comments start with #"],
  [/unexpected "="/, 'write ":" between a field and its value'],
  [/unexpected U\+201[89CD]/, "use straight quotes"],
  [/unexpected U\+(00A0|200.|3000|FEFF)/, "that is not a plain space; type it again"],
  [/expected a string/, "put the value in double quotes"],
  [/expected a field name, got (a )?string/, "this looks like JSON, but field names take no quotes here"],
  [/expected an? (integer|bool|enum value).*got (a )?string/, "write the value without quotes"],
  [/expected "\{" or "<", got "\]"|expected an integer, got "\]"/, "a list cannot end with a comma"],
  [/in string|unterminated string/, "a closing quote is missing"],
  [/is repeated$/, "keep one of them"],
  [/oneof .* is already set/, "these fields exclude each other, so keep one of them"],
];

function explain(failure: string, line: string): string {
  const placeholder = /\$\{[^}]{0,100}\}|\{\{[^}]{0,100}\}\}|\$\w{1,100}/.exec(line);
  if (placeholder && /"[${]"/.test(failure)) {
    return `${oneLine(placeholder[0])} is a template placeholder that was never filled in; replace it with a value`;
  }
  const [, kind, name = "", typeName = ""] = /^unknown (field|enum value) "(\w+)" for \w+ ([\w.]+)/.exec(failure) ?? [];
  const type = kind ? configRegistry().get(typeName) : undefined;
  if (type?.kind === "message") return `unknown field "${name}" in ${type.name}; ${suggestField(name, type, "name")}`;
  if (type?.kind === "enum") return `unknown value "${name}" for ${type.name}; ${suggestEnumValue(name, type)}`;
  const hint = HINTS.find(([pattern]) => pattern.test(failure))?.[1];
  return hint ? `${failure}; ${hint}` : failure;
}
