// Rules for tensors that lie in memory of the caller's choosing, where a clash would give wrong numbers with no error.
import type { InferRequest, InferResponse, NumericData, RequestedOutput, Tensor } from "@x/protocol";
import { elementCount, elementSize, getOwn, invalidArgument, quote } from "@x/protocol/internal";

/** The bytes that an output has taken, of a buffer or of a region by its name. */
interface Extent {
  readonly name: string;
  readonly memory: ArrayBufferLike | string;
  readonly start: number;
  readonly end: number;
}

const LENGTH_PREFIX_BYTES = 4;

/** Whether any output has an `into`. */
export function writesInPlace({ outputs }: InferRequest): boolean {
  for (const name in outputs) if (outputs[name]!.into ?? outputs[name]!.sharedMemory) return true;
  return false;
}

/** Refuses two tensors at one place of a region, which is what leaving out their offsets gives. */
export function checkInputsApart({ inputs }: InferRequest): void {
  const placed = Object.entries(inputs).filter(([, { sharedMemory }]) => sharedMemory?.owner && sharedMemory.byteSize);
  for (const [name, { sharedMemory: range }] of placed) {
    const clash = placed.find(
      ([, { sharedMemory: other }]) =>
        other !== range && other!.owner === range!.owner && other!.offset === range!.offset,
    );
    if (!clash) continue;
    throw invalidArgument(
      `inputs ${quote(name)} and ${quote(clash[0])} start at the same byte of shared memory region ${quote(range!.region)}; give each its own offset, or pass the same tensor for both`,
      { delivery: "not-run" },
    );
  }
}

/** Refuses a response in which one output has overwritten another. Their rooms may overlap, if their bytes do not. */
export function checkOutputsApart(request: InferRequest, { outputs }: InferResponse): void {
  const extents: Extent[] = [];
  for (const name of Object.keys(outputs)) {
    const extent = extentOf(name, outputs[name]!, getOwn(request.outputs, name));
    if (!extent || extent.start === extent.end) continue;
    const clash = extents.find(
      ({ memory, start, end }) => memory === extent.memory && start < extent.end && extent.start < end,
    );
    if (clash) {
      throw invalidArgument(
        `outputs ${quote(clash.name)} and ${quote(name)} overlap in "into", so one has overwritten the other; give each its own range`,
        { delivery: "answered" },
      );
    }
    extents.push(extent);
  }
}

function extentOf(
  name: string,
  output: Tensor,
  { into, sharedMemory: room }: RequestedOutput = {},
): Extent | undefined {
  if (into && output.datatype !== "BYTES") {
    const { buffer, byteOffset, byteLength } = output.data as NumericData;
    return { name, memory: buffer, start: byteOffset, end: byteOffset + byteLength };
  }
  return (
    room && { name, memory: room.region, start: room.offset, end: room.offset + leastBytes(output, room.byteSize) }
  );
}

/** BYTES whose region has not measured them are known only to hold their lengths. */
function leastBytes({ datatype, shape, sharedMemory }: Tensor, roomBytes: number): number {
  if (datatype !== "BYTES") return elementCount(shape) * elementSize(datatype);
  const isMeasured = sharedMemory !== undefined && sharedMemory.byteSize < roomBytes;
  return isMeasured ? sharedMemory.byteSize : elementCount(shape) * LENGTH_PREFIX_BYTES;
}
