import { type InferRequest, type Parameters, tensorByteSize, type Tensors } from "@x/protocol";
import { elementCount, packedForm } from "@x/protocol/internal";

// Roughly what the heap spends on a parameter or a BYTES element, besides its data.
const OBJECT_BYTES = 96;

/** About how much memory some tensors and parameters hold. */
export function weightOf(tensors: Tensors, parameters: Parameters): number {
  let bytes = 0;
  for (const name in tensors) {
    const tensor = tensors[name]!;
    if (tensor.sharedMemory) continue;
    bytes += tensorByteSize(tensor);
    if (tensor.datatype === "BYTES" && !packedForm(tensor)) bytes += OBJECT_BYTES * elementCount(tensor.shape);
  }
  for (const name in parameters) {
    const value = parameters[name];
    bytes += OBJECT_BYTES + name.length + (typeof value === "string" ? value.length : 0);
  }
  return bytes;
}

/** What a request counts for against the limits on memory: all that its caller can make large. */
export function requestWeight({ inputs, parameters, id, sequence }: InferRequest): number {
  return weightOf(inputs, parameters) + id.length + (typeof sequence?.id === "string" ? sequence.id.length : 0);
}
