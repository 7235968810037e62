import { InferenceError, type Tensor, type Tensors, tensorToBytes } from "@x/protocol";
import { elementCount, getOwn, plainValues, quote } from "@x/protocol/internal";

/** Fails unless each expected output came back with exactly these elements, as `perf_analyzer` checks them. */
export function checkOutputs(outputs: Tensors, expected: Tensors): void {
  for (const [name, wanted] of Object.entries(expected)) {
    const difference = differenceOf(getOwn(outputs, name), wanted);
    if (difference)
      throw new InferenceError("DATA_LOSS", `output ${quote(name)} differs from its validation_data: ${difference}`);
  }
}

function differenceOf(got: Tensor | undefined, wanted: Tensor): string | undefined {
  if (!got) return "the response lacks it";
  if (got.datatype !== wanted.datatype) return `it is ${got.datatype}, not ${wanted.datatype}`;
  const [count, wantedCount] = [elementCount(got.shape), elementCount(wanted.shape)];
  if (count !== wantedCount) return `it has ${count} elements, not ${wantedCount}`;
  if (Buffer.compare(tensorToBytes(got), tensorToBytes(wanted)) === 0) return undefined;
  const [left, right] = [elementsOf(got), elementsOf(wanted)];
  // Two NaNs may differ in their bits, and are still the same answer.
  const index = left.findIndex((value, at) => !Object.is(value, right[at]));
  const show = (value: unknown): string =>
    typeof value === "string" ? quote(value) : Object.is(value, -0) ? "-0" : String(value);
  return index < 0 ? undefined : `element ${index} is ${show(left[index])}, not ${show(right[index])}`;
}

/** BYTES need not be UTF-8, and Latin-1 keeps any two of them apart. */
function elementsOf(tensor: Tensor): unknown[] {
  if (tensor.datatype !== "BYTES") return Array.from(plainValues(tensor));
  return (tensor.data as Uint8Array[]).map((bytes) => Buffer.from(bytes).toString("latin1"));
}
