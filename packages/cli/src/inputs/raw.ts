import { type Datatype, Tensor, tensorFromBytes } from "@x/protocol";
import { elementSize, invalidArgument } from "@x/protocol/internal";

/** Bytes as they are: one element of BYTES, or the little-endian elements of any other datatype. */
export function fromRawBytes(bytes: Uint8Array, datatype: Datatype | undefined, subject: string): Tensor {
  if (datatype === undefined || datatype === "BYTES") return new Tensor("BYTES", [], [bytes]);
  const size = elementSize(datatype);
  if (bytes.length % size !== 0)
    throw invalidArgument(`${subject} has ${bytes.length} bytes, but each element of ${datatype} takes ${size}`);
  return tensorFromBytes(datatype, [bytes.length / size], bytes, { subject });
}

/** The elements of a BYTES tensor as it travels, each after its 4-byte length. Gives nothing if the lengths do not add up. */
export function splitByLengths(bytes: Uint8Array): Uint8Array[] | undefined {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  const elements: Uint8Array[] = [];
  let at = 0;
  while (at + 4 <= bytes.length) {
    const start = at + 4;
    at = start + view.getUint32(at, true);
    elements.push(bytes.subarray(start, at));
  }
  return at === bytes.length && at > 0 ? elements : undefined;
}
