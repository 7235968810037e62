import { InferenceError, type InferResponse, type Tensor } from "@x/protocol";
import { formatShape, getOwn, quote } from "@x/protocol/internal";
import type { Pooling } from "./types.js";

/** The output that holds a response's vectors. */
export function outputOf({ model, outputs }: InferResponse, name: string): Tensor {
  const output = getOwn(outputs, name);
  if (output) return output;
  throw new InferenceError("INTERNAL", `model ${quote(model)} gave no output ${quote(name)}`, { delivery: "answered" });
}

/** A copy of each row of an output that has one vector for each text. */
export function splitVectors(output: Tensor, name: string, count: number): Float32Array[] {
  const { shape } = output;
  const values = output.toFloat32();
  const width = shape.at(-1) ?? 0;
  if (width > 0 && values.length === count * width && (count === 1 || shape[0] === count)) {
    return Array.from({ length: count }, (_, row) => values.slice(row * width, (row + 1) * width));
  }
  throw new InferenceError(
    "FAILED_PRECONDITION",
    `output ${quote(name)} has shape ${formatShape(shape)}, which is not one vector for each of ${count} texts; set output to the one that holds the embeddings`,
  );
}

/** One vector from those of a text's tokens, which lie one after another and leave out the padding. */
export function pool(tokens: Float32Array, width: number, pooling: Pooling): Float32Array {
  if (pooling === "cls") return tokens.slice(0, width);
  if (pooling === "last") return tokens.slice(-width);
  const totals = new Float64Array(tokens.subarray(0, width));
  for (let start = width; start < tokens.length; start += width) {
    if (pooling === "mean") for (let index = 0; index < width; index++) totals[index]! += tokens[start + index]!;
    else for (let index = 0; index < width; index++) totals[index] = Math.max(totals[index]!, tokens[start + index]!);
  }
  const count = pooling === "mean" ? tokens.length / width : 1;
  return new Float32Array(totals.map((total) => total / count));
}

/** Scales a vector to length 1, in place. A vector of zeros stays as it is. */
export function normalize(vector: Float32Array): void {
  let squares = 0;
  for (const value of vector) squares += value * value;
  const length = Math.sqrt(squares) || 1;
  for (let index = 0; index < vector.length; index++) vector[index]! /= length;
}
