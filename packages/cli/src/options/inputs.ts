import { double, type Parameters, type ParameterValue, type Shape } from "@x/protocol";
import { narrowInteger } from "@x/protocol/internal";
import { type Command, InvalidArgumentError } from "commander";
import { addAlias, repeated } from "./shared.js";

/** Adds the flags of `InputSources`. */
export function addInputOptions(command: Command, inputDataHelp: string): void {
  command
    .optionsGroup("Inputs:")
    .option(
      "--input <name=value>",
      "JSON, text, numbers, or @file (.npy, .json, text, binary; @- is stdin)",
      repeated(String),
    )
    .option("--text <name=text>", "a literal string, even if it starts with @ or [", repeated(String))
    .option("--lines <name=file>", "one string for each line of a file", repeated(String))
    .option("--file <name=file>", "a file's exact bytes: one BYTES element, or raw numbers", repeated(String))
    .option("-d, --input-data <json|path>", inputDataHelp, repeated(String))
    .option("--shape <name:d1,d2>", "the shape of an input", repeated(parseShape))
    .option("--parameter <name=value>", 'a request parameter; quote "1" to send it as text', repeated(parseParameter));
  addAlias(command, "--data <json>", "inputData", repeated(String));
}

function parseShape(text: string): [name: string, shape: Shape] {
  const [, name, sizes] = /^(.+)[:=]\[?(\d{1,15}(?:[,x] ?\d{1,15})*)\]?$/s.exec(text) ?? [];
  if (name === undefined || sizes === undefined) throw new InvalidArgumentError("Use a form such as IMAGE:3,224,224.");
  return [name, sizes.split(/[,x]/).map(Number)];
}

function parseParameter(text: string): Parameters {
  const [, name, value] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
  if (name === undefined || value === undefined) throw new InvalidArgumentError("Use a form such as max_tokens=16.");
  return { [name]: parameterValue(value) };
}

function parameterValue(text: string): ParameterValue {
  if (text === "true" || text === "false") return text === "true";
  if (/^-?(0|[1-9]\d*)$/.test(text)) return narrowInteger(BigInt(text));
  if (/^-?(0|[1-9]\d*)?(\.\d+)?(e[+-]?\d+)?$/i.test(text) && Number.isFinite(Number.parseFloat(text)))
    return double(Number(text));
  return text.replace(/^"(.*)"$/s, "$1");
}
