import { invalidArgument } from "../errors.js";
import { getOwn, isRecord, setOwn } from "../records.js";
import type { ModelMetadata, TensorMetadata } from "../service/admin.js";
import type { GenerateRequest, InferRequest, Tensors } from "../service/inference.js";
import { isDouble, type Parameters, type ParameterValue, typeParameter } from "../service/parameters.js";
import { buildTensor, checkDatatype } from "../tensor/create.js";
import { arrayKind } from "../tensor/datatypes.js";
import { formatShape, shapeFits } from "../tensor/shape.js";
import { Tensor } from "../tensor/tensor.js";
import { describeValue, quote } from "../text.js";

/** Turns a generate request into an inference request: a key that names an input fills it, and any other is a parameter. */
export function toInferRequest(request: GenerateRequest, metadata: ModelMetadata): InferRequest {
  const { model, version, body } = request;
  if (!isRecord(body)) throw invalidArgument(`a generate request must be an object, but got ${describeValue(body)}`);
  const declared = new Map(metadata.inputs.map((input) => [input.name, input]));
  const inputs: Tensors = {};
  const parameters: Parameters = {};

  const place = (name: string, value: unknown): void => {
    if (value === undefined) return;
    const input = declared.get(name);
    if (!input) {
      // Any number is a valid double here; a codec that has to send it on decides the rest.
      if (typeof value !== "number") typeParameter(name, value);
      return setOwn(parameters, name, value as ParameterValue);
    }
    if (Object.hasOwn(inputs, name)) throw invalidArgument(`input ${quote(name)} already exists in request`);
    setOwn(inputs, name, toInput(input, value));
  };
  for (const [name, value] of Object.entries(body)) {
    if (name !== "parameters") place(name, value);
    else if (value !== undefined) for (const entry of nestedEntries(value, declared)) place(...entry);
  }

  const id = getOwn(body, "id") ?? "";
  if (typeof id !== "string") throw invalidArgument(`"id" must be a string, but got ${describeValue(id)}`);
  return { model, version, id, inputs, parameters };
}

function nestedEntries(parameters: unknown, declared: ReadonlyMap<string, unknown>): [string, unknown][] {
  if (declared.has("parameters")) {
    throw invalidArgument('"parameters" is a reserved keyword in a generate request, so it cannot name an input');
  }
  if (isRecord(parameters) && !isDouble(parameters)) return Object.entries(parameters);
  throw invalidArgument(`"parameters" must be an object, but got ${describeValue(parameters)}`);
}

function toInput(input: TensorMetadata, value: unknown): Tensor {
  const subject = `input ${quote(input.name)}`;
  const datatype = checkDatatype(input.datatype, subject);
  if (datatype === "FP16" || datatype === "BF16") {
    throw invalidArgument(`${subject} is ${datatype}, which the generate routes cannot carry; use infer`);
  }
  const isList = Array.isArray(value) || (arrayKind(value) !== undefined && datatype !== "BYTES");
  const values = isList ? Array.from(value as ArrayLike<unknown>, withoutDoubles) : [withoutDoubles(value)];
  const { data, shape } = buildTensor(values, { datatype }, subject);
  // Triton takes nesting only with one element in each row, and then goes by the count alone.
  if (data.length === values.length) return new Tensor(datatype, shapeFor(input.shape, values.length, subject), data);
  if (shapeFits(shape, input.shape)) return new Tensor(datatype, shape, data);
  throw invalidArgument(
    `${subject} is nested as ${formatShape(shape)}, but its shape is ${formatShape(input.shape)}; nest it that way, or give a flat array`,
  );
}

function withoutDoubles(value: unknown): unknown {
  return Array.isArray(value) ? value.map(withoutDoubles) : isDouble(value) ? value.value : value;
}

/** The last variable dimension takes what the fixed ones leave; every other, the batch included, is 1. */
function shapeFor(dims: readonly number[], count: number, subject: string): number[] {
  const shape = dims.map((size) => (size === -1 ? 1 : size));
  const fixed = shape.reduce((product, size) => product * size, 1);
  const last = dims.lastIndexOf(-1);
  if (last === -1 ? count !== fixed : count % fixed !== 0) {
    throw invalidArgument(`${subject} has ${count} elements, which cannot fill its shape ${formatShape(dims)}`);
  }
  if (last !== -1) shape[last] = count / fixed;
  return shape;
}
