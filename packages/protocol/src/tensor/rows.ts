import { invalidArgument } from "../errors.js";
import { tensorByteSize, writeTensorBytes } from "./binary.js";
import { ARRAY_TYPES, allocateBytes } from "./datatypes.js";
import { packedForm, packedRun } from "./packed.js";
import { elementCount, formatShape, sameShape } from "./shape.js";
import { packedTensor, sliceData, Tensor, wholeData } from "./tensor.js";

/** Rows `start` up to `end` of a tensor's first dimension, without a copy. */
export function sliceRows(tensor: Tensor, start: number, end: number): Tensor {
  const [rows = -1, ...rowShape] = tensor.shape;
  if (!(start >= 0 && start <= end && end <= rows)) {
    throw invalidArgument(`a tensor of shape ${formatShape(tensor.shape)} has no rows ${start} to ${end}`);
  }
  const size = elementCount(rowShape);
  const shape = [end - start, ...rowShape];
  const wire = packedRun(tensor, start * size, end * size);
  if (wire) return packedTensor(shape, wire);
  return new Tensor(tensor.datatype, shape, sliceData(wholeData(tensor), start * size, end * size));
}

/** Joins tensors along their first dimension. They must agree in datatype and in every other dimension. */
export function joinRows(parts: readonly Tensor[], subject: string): Tensor {
  const [first] = parts;
  if (!first || first.shape.length === 0) throw invalidArgument(`${subject} has no rows to join`);
  const { datatype } = first;
  const rowShape = first.shape.slice(1);
  let rows = 0;
  for (const part of parts) {
    if (part.datatype !== datatype || part.shape.length === 0 || !sameShape(part.shape.slice(1), rowShape)) {
      throw invalidArgument(
        `the rows of ${subject} cannot be joined: one part is ${datatype} ${formatShape(first.shape)} and another ${part.datatype} ${formatShape(part.shape)}`,
      );
    }
    if (!packedForm(part)) wholeData(part, subject);
    rows += part.shape[0]!;
  }
  const shape = [rows, ...rowShape];
  if (datatype === "BYTES" && !parts.some((part) => packedForm(part)))
    return new Tensor(
      datatype,
      shape,
      parts.flatMap((part) => part.data as Uint8Array[]),
    );
  const bytes = allocateBytes(parts.reduce((total, part) => total + tensorByteSize(part), 0));
  parts.reduce((offset, part) => writeTensorBytes(part, bytes, offset), 0);
  if (datatype === "BYTES") return packedTensor(shape, bytes);
  return new Tensor(datatype, shape, new ARRAY_TYPES[datatype](bytes.buffer, 0, elementCount(shape)));
}
