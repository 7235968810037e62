import { type Datatype, InferenceError, type Shape, tensorByteSize } from "@x/protocol";
import { elementCount, elementSize, formatShape, readByteStrings } from "@x/protocol/internal";

/**
 * How much of a range a tensor takes, which a server does not report. `bytes` is the range in place, for walking BYTES;
 * without it they are taken to fill the range. A shape that cannot fit is refused, so no reply can reach past a range.
 */
export function usedBytes(
  { datatype, shape }: { readonly datatype: Datatype; readonly shape: Shape },
  capacity: number,
  bytes: Uint8Array | undefined,
  subject: string,
): number {
  const count = elementCount(shape, subject);
  if (datatype === "BYTES") {
    return bytes ? tensorByteSize({ datatype, shape, data: readByteStrings(bytes, count, subject) }) : capacity;
  }
  const byteSize = count * elementSize(datatype);
  if (byteSize <= capacity) return byteSize;
  throw new InferenceError(
    "INTERNAL",
    `${subject} is said to be ${datatype} ${formatShape(shape)}, which is ${byteSize} bytes, but its range has ${capacity}`,
  );
}
