import { type Tensor, tensorToBytes } from "@x/protocol";
import { bytesOf, invalidArgument } from "@x/protocol/internal";
import { NUMPY_CODES } from "./dtypes.js";
import { writeHeader } from "./header.js";

const MAX_PADDED_BYTES = 2 ** 31 - 1;

/**
 * The parts of a `.npy` file that `numpy.load` reads without pickle. BF16, which numpy lacks, is widened to float32,
 * and BYTES become fixed-width byte strings.
 */
export function writeNpy(tensor: Tensor, subject: string): Uint8Array[] {
  const { datatype, shape } = tensor;
  if (datatype === "BYTES") return writeStrings(tensor as Tensor<"BYTES">, subject);
  if (datatype === "BF16") return [writeHeader("<f4", shape), bytesOf(tensor.toFloat32())];
  const code = NUMPY_CODES[datatype];
  return [writeHeader(`${code.endsWith("1") ? "|" : "<"}${code}`, shape), tensorToBytes(tensor)];
}

function writeStrings({ shape, data }: Tensor<"BYTES">, subject: string): Uint8Array[] {
  const index = data.findIndex((element) => element.at(-1) === 0);
  if (index >= 0) {
    throw invalidArgument(
      `element ${index} of ${subject} ends in a zero byte, which numpy would drop as padding; save it under another extension than .npy, or use --json`,
    );
  }
  const width = data.reduce((widest, { length }) => Math.max(widest, length), 1);
  if (width * data.length > MAX_PADDED_BYTES)
    throw invalidArgument(
      `padded to its longest element, ${subject} would take ${width * data.length} bytes; use --json`,
    );
  const padded = new Uint8Array(width * data.length);
  for (const [row, element] of data.entries()) padded.set(element, row * width);
  return [writeHeader(`|S${width}`, shape), padded];
}
