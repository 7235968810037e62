import { existsSync } from "node:fs";
import { extname } from "node:path";
import type { Tensor } from "@x/protocol";
import { buildTensor, invalidArgument, plainValues, quote } from "@x/protocol/internal";
import { decodeText, tryDecodeText } from "@x/protocol/internal/text";
import { fileSubject, readBytes, readText } from "../files.js";
import { isNpy } from "../npy/header.js";
import { readNpy } from "../npy/read.js";
import { note } from "../output.js";
import { fromJson, readJson, readJsonValues } from "./json.js";
import { readNumbers } from "./numbers.js";
import { fromRawBytes } from "./raw.js";
import type { Target } from "./targets.js";

/** Turns what follows `NAME=` into a tensor. */
export type ValueReader = (value: string, target: Target) => Promise<Tensor>;

const TEXT_EXTENSIONS = new Set([".txt", ".text", ".md", ".csv", ".tsv"]);
const JSON_LINES_EXTENSIONS = new Set([".jsonl", ".ndjson"]);
const RAW_EXTENSIONS = new Set([".bin", ".raw"]);
const LIST_OF_TEXTS = /^\s*\[[\s[]*("|\{\s*"b64")/;

/** JSON, text or numbers as they are typed, or `@file`. */
export const readValue: ValueReader = async (value, target) => {
  if (value.startsWith("@")) return readFileValue(value.slice(1), target);
  const { datatype, subject } = target;
  if (datatype !== undefined && datatype !== "BYTES")
    return /[a-z]/i.test(value) && existsSync(value) ? readFileValue(value, target) : fromNumbers(value, target, false);
  if (LIST_OF_TEXTS.test(value) || (!datatype && /^\s*[[{]/.test(value)))
    return fromJson(readJson(value, subject), datatype, subject);
  if (extname(value) !== "" && existsSync(value))
    note(`note: ${subject} is the text ${quote(value)}; write @${value} to send that file`);
  return readLiteral(value, target);
};

/** The value itself, whatever it looks like. */
export const readLiteral: ValueReader = async (value, { subject }) =>
  buildTensor(value, { datatype: "BYTES" }, subject);

/** A file's exact bytes. */
export const readBinary: ValueReader = async (path, { datatype, subject }) =>
  fromRawBytes(await readBytes(path.replace(/^@/, "")), datatype, subject);

/** One element for each line of a file. Blank lines count, except at its end. */
export const readLines: ValueReader = async (path, { subject }) => {
  const file = path.replace(/^@/, "");
  const lines = (await readText(file)).split("\n");
  while (lines.at(-1)?.trim() === "") lines.pop();
  if (lines.length === 0) throw invalidArgument(`${fileSubject(file)} has no lines for ${subject}`);
  return buildTensor(lines, { datatype: "BYTES" }, subject);
};

async function readFileValue(path: string, input: Target): Promise<Tensor> {
  const bytes = await readBytes(path);
  const { datatype } = input;
  const file = fileSubject(path);
  const target = { datatype, subject: `${input.subject} (${file})` };
  const extension = extname(path).toLowerCase();
  if (extension === ".npy" || extension === ".npz" || isNpy(bytes)) return convert(readNpy(bytes, file), target);
  const holdsText = datatype === undefined || datatype === "BYTES";
  if (extension === ".json" || (JSON_LINES_EXTENSIONS.has(extension) && !holdsText && datatype !== "UINT8"))
    return fromJsonText(decodeText(bytes, file), target);

  // Pipes, and the names that a shell gives them, have no extension to go by.
  const isSniffed = path === "-" || (extension === "" && !holdsText && datatype !== "UINT8");
  const text = TEXT_EXTENSIONS.has(extension) ? decodeText(bytes, file) : isSniffed ? tryDecodeText(bytes) : undefined;
  if (text !== undefined)
    return holdsText ? readLiteral(text.replace(/\n$/, ""), target) : fromNumbers(text, target, true);
  if (holdsText || datatype === "UINT8" || RAW_EXTENSIONS.has(extension))
    return fromRawBytes(bytes, datatype, target.subject);
  throw invalidArgument(
    `${input.subject} is ${datatype}, but ${file} is not .npy, .json or text; if it holds raw little-endian elements, pass it with --file`,
  );
}

/** Each line of JSON Lines is a row. */
function fromJsonText(text: string, { datatype, subject }: Target): Tensor {
  const values = readJsonValues(text, subject);
  return fromJson(values.length === 1 ? values[0] : values, datatype, subject);
}

function fromNumbers(text: string, { datatype, subject }: Target, isFile: boolean): Tensor {
  if (/^\s*[[{]/.test(text)) return fromJsonText(text, { datatype, subject });
  const values = readNumbers(text, subject, isFile);
  return buildTensor(values.length === 1 ? values[0] : values, { datatype }, subject);
}

/** numpy's defaults are float64 and int64, which few models take. A value that does not fit is still an error. */
function convert(tensor: Tensor, { datatype, subject }: Target): Tensor {
  if (datatype === undefined || datatype === tensor.datatype) return tensor;
  if (datatype === "BYTES" || tensor.datatype === "BYTES")
    throw invalidArgument(`${subject} is ${tensor.datatype}, but the model expects ${datatype}`);
  // A plain array, since a Uint16Array would be taken for the bits of FP16.
  const values = Array.from(plainValues(tensor), (value) => (typeof value === "boolean" ? Number(value) : value));
  const converted = buildTensor(values, { datatype, shape: tensor.shape }, subject);
  note(`note: converted ${subject} from ${tensor.datatype} to ${datatype}`);
  return converted;
}
