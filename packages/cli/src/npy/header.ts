import type { InferenceError, Shape } from "@x/protocol";
import { invalidArgument } from "@x/protocol/internal";

/** What the start of a `.npy` file says about the array that follows. */
export interface NpyHeader {
  /** numpy's name of the element type, such as `<f4`. */
  readonly descr: string;
  readonly fortranOrder: boolean;
  readonly shape: number[];
  readonly dataOffset: number;
}

const MAGIC = Buffer.from("\x93NUMPY", "latin1");
const ALIGNMENT = 64;
/** As in numpy. */
const MAX_RANK = 64;
/** Ten times what numpy itself accepts. */
const MAX_HEADER_BYTES = 100_000;
const ENTRY = /\s*u?(["'])(\w+)\1\s*:\s*(?:u?'([^']*)'|u?"([^"]*)"|(True|False)|\(([^()]*)\))\s*(?:,|$)/y;

/** Whether these bytes begin as a `.npy` file does. */
export function isNpy(bytes: Uint8Array): boolean {
  return MAGIC.equals(bytes.subarray(0, MAGIC.length));
}

/** Reads the header of format versions 1 to 3. `subject` names the file in errors. */
export function readHeader(bytes: Uint8Array, subject: string): NpyHeader {
  const refuse = (why: string): InferenceError => invalidArgument(`${subject} ${why}`);
  const file = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  if (file.toString("latin1", 0, 2) === "PK") throw refuse("is a .npz archive; save one array with numpy.save");
  if (!isNpy(file)) throw refuse("is not a .npy file; write it with numpy.save");
  if (file.length < 12) throw refuse("is cut short in its header");
  const version = file[6]!;
  if (version < 1 || version > 3) throw refuse(`has .npy format version ${version}; versions 1 to 3 can be read`);
  const [start, length] = version === 1 ? [10, file.readUInt16LE(8)] : [12, file.readUInt32LE(8)];
  if (length > MAX_HEADER_BYTES) throw refuse(`has a header of ${length} bytes, over the limit of ${MAX_HEADER_BYTES}`);
  if (start + length > file.length) throw refuse("is cut short in its header");

  const text = file.toString("latin1", start, start + length).trim();
  if (/["']descr["']\s*:\s*\[/.test(text)) throw refuse("holds a structured array; save each field on its own");
  const fields = readFields(text);
  const [descr, order, sizes] = ["descr", "fortran_order", "shape"].map((key) => fields?.get(key));
  const shape = sizes === undefined ? undefined : readShape(sizes);
  if (fields?.size !== 3 || descr === undefined || !shape || (order !== "True" && order !== "False"))
    throw refuse("has a damaged .npy header; write it again with numpy.save");
  if (shape.length > MAX_RANK) throw refuse(`has rank ${shape.length}, over the limit of ${MAX_RANK}`);
  return { descr, fortranOrder: order === "True", shape, dataOffset: start + length };
}

/** The header is the text of a Python dictionary. */
function readFields(text: string): Map<string, string> | undefined {
  if (!text.startsWith("{") || !text.endsWith("}")) return undefined;
  const entries = text.slice(1, -1).trim();
  const fields = new Map<string, string>();
  for (ENTRY.lastIndex = 0; ENTRY.lastIndex < entries.length;) {
    const match = ENTRY.exec(entries);
    if (!match) return undefined;
    fields.set(match[2]!, match[3] ?? match[4] ?? match[5] ?? match[6]!);
  }
  return fields;
}

function readShape(text: string): number[] | undefined {
  const sizes = text.split(",").map((size) => size.trim());
  if (sizes.at(-1) === "") sizes.pop();
  // Python 2 wrote its long integers with an L.
  return sizes.every((size) => /^\d{1,15}L?$/.test(size)) ? sizes.map((size) => Number.parseInt(size, 10)) : undefined;
}

/** A version 1 header, padded so that the data is aligned. */
export function writeHeader(descr: string, shape: Shape): Uint8Array {
  const sizes = shape.length === 1 ? `${shape[0]},` : shape.join(", ");
  const text = `{'descr': '${descr}', 'fortran_order': False, 'shape': (${sizes}), }`;
  const header = Buffer.alloc(Math.ceil((10 + text.length + 1) / ALIGNMENT) * ALIGNMENT, " ");
  header.set([...MAGIC, 1, 0]);
  header.writeUInt16LE(header.length - 10, 8);
  header.write(text, 10, "latin1");
  header.write("\n", header.length - 1);
  return header;
}
