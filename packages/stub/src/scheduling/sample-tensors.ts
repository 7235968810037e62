import { readFile } from "node:fs/promises";
import { join, resolve, sep } from "node:path";
import { type ConfigDataType, type Datatype, fromConfigDataType, Tensor, tensor, tensorFromBytes } from "@x/protocol";
import { ARRAY_TYPES, elementCount, invalidArgument, messageOf, quote } from "@x/protocol/internal";

/** The datatype of a config field that has passed validation. */
export function datatypeOf(dataType: ConfigDataType): Datatype {
  const datatype = fromConfigDataType(dataType);
  if (!datatype) throw invalidArgument(`${dataType} is not a datatype that a tensor can have`);
  return datatype;
}

/** Zeros, or empty strings. */
export function zeros(datatype: Datatype, shape: number[]): Tensor {
  const length = elementCount(shape);
  const data =
    datatype === "BYTES" ? Array.from({ length }, () => new Uint8Array(0)) : new ARRAY_TYPES[datatype](length);
  return new Tensor(datatype, shape, data);
}

/** Random values that every datatype can hold: fractions of one, or whole numbers below 128. Strings are empty. */
export function randomTensor(datatype: Datatype, shape: number[]): Tensor {
  if (datatype === "BYTES") return zeros(datatype, shape);
  const isFloat = /^(FP|BF)/.test(datatype);
  const values = Array.from({ length: elementCount(shape) }, () => {
    if (datatype === "BOOL") return Math.random() < 0.5;
    return isFloat ? Math.random() : Math.floor(Math.random() * 128);
  });
  return tensor(values, { datatype, shape });
}

/** Where a config keeps a tensor's raw bytes. */
export interface TensorFile {
  readonly modelDirectory: string | undefined;
  readonly folder: "warmup" | "initial_state";
  readonly file: string;
}

/** Reads a tensor from a file, which must lie inside its folder and have exactly the tensor's size. */
export async function readTensorFile(source: TensorFile, datatype: Datatype, shape: number[]): Promise<Tensor> {
  const subject = `file ${quote(`${source.folder}/${source.file}`)}`;
  if (source.modelDirectory === undefined) {
    throw invalidArgument(`an inline model has no folder to read ${subject} from; use zero_data`);
  }
  const folder = resolve(source.modelDirectory, source.folder);
  const path = join(folder, source.file);
  if (!path.startsWith(folder + sep)) throw invalidArgument(`${subject} must lie inside ${source.folder}/`);
  const bytes = await readFile(path).catch((cause: unknown) => {
    throw invalidArgument(`cannot read ${subject}: ${messageOf(cause)}`, { cause });
  });
  return tensorFromBytes(datatype, shape, bytes, { subject, copy: true });
}
