import { invalidArgument } from "../errors.js";
import { DEFAULT_LIMITS } from "../limits.js";
import { isRecord } from "../records.js";
import { closestMatch, describeValue } from "../text.js";
import { packByteStrings, serializeTexts } from "./byte-strings.js";
import {
  ARRAY_TYPES,
  arrayKind,
  DATATYPES,
  type DataByDatatype,
  type Datatype,
  datatypeOfArray,
  isDataOf,
  isDatatype,
  type NumericData,
} from "./datatypes.js";
import { elementError, packElements } from "./elements.js";
import { PACKED_FROM, packedForm } from "./packed.js";
import { elementCount, formatShape, type Shape } from "./shape.js";
import { byteStringsTensor, type SharedMemoryRange, Tensor, type TensorLike, wholeData } from "./tensor.js";

type Deep<T> = T | readonly Deep<T>[];

/** What `tensor()` can make a tensor from: a typed array, a plain value, or arrays of those to any depth. */
export type TensorValues = Deep<number | bigint | boolean | string | NumericData | Uint8ClampedArray>;

/** How `tensor()` reads its values. */
export interface TensorOptions<D extends Datatype = Datatype> {
  /** Needed for plain numbers. Values of another type are converted, and must fit. */
  readonly datatype?: D | undefined;
  /** By default, the shape of the nested arrays. */
  readonly shape?: Shape | undefined;
}

/** Ignoring one of these would give another tensor than was meant. Other keys pass, so that metadata can be the options. */
const MISTAKEN_OPTIONS = new Map<string, keyof TensorOptions>([
  ["dtype", "datatype"],
  ["dataType", "datatype"],
  ["type", "datatype"],
  ["dims", "shape"],
]);

/** The datatype that `tensor()` picks for some values when it is given none. */
export type NaturalDatatype<Values> = Values extends Uint8Array | Uint8ClampedArray
  ? "UINT8"
  : Values extends NumericData
    ? { [D in Exclude<Datatype, "BOOL" | "FP16" | "BF16">]: Values extends DataByDatatype[D] ? D : never }[Exclude<
        Datatype,
        "BOOL" | "FP16" | "BF16"
      >]
    : [Values] extends [Deep<string | Uint8Array>]
      ? "BYTES"
      : [Values] extends [Deep<boolean>]
        ? "BOOL"
        : [Values] extends [Deep<bigint>]
          ? "INT64"
          : Datatype;

/**
 * Makes a tensor. A typed array of the right type is used as it is, without a copy.
 * @example
 * tensor(Float32Array.of(1, 2, 3, 4), { shape: [2, 2] });
 * tensor([[1, 2], [3, 4]], { datatype: "INT64" });
 * tensor(["héllo", jpegBytes]);
 */
export function tensor<D extends Datatype>(
  values: TensorValues,
  options: TensorOptions<D> & { datatype: D },
): Tensor<D>;
export function tensor<Values extends TensorValues>(
  values: Values,
  options?: { readonly shape?: Shape | undefined; readonly datatype?: undefined },
): Tensor<NaturalDatatype<Values>>;
export function tensor(values: TensorValues, options?: TensorOptions): Tensor;
export function tensor(values: TensorValues, options: TensorOptions = {}): Tensor {
  return buildTensor(values, options, "the tensor");
}

/** `tensor()` for values of unknown type, with `subject` (such as "input 'X'") naming the tensor in errors. */
export function buildTensor(values: unknown, options: TensorOptions, subject: string): Tensor {
  if (!isRecord(options as unknown)) {
    throw invalidArgument(`the options of ${subject} must be { datatype, shape }, but got ${describeValue(options)}`);
  }
  for (const name in options) {
    const meant = MISTAKEN_OPTIONS.get(name);
    if (meant && options[meant] === undefined) throw invalidArgument(`${subject} has no option ${name}; use ${meant}`);
  }
  const wanted = options.datatype === undefined ? undefined : checkDatatype(options.datatype, subject);
  const natural = datatypeOfArray(values);
  const built =
    natural && wanted !== "BYTES"
      ? fromTypedArray(values as NumericData, wanted ?? natural, subject)
      : fromNested(values, wanted, subject);
  if (options.shape === undefined) return built;
  const wire = packedForm(built);
  if (wire && elementCount(options.shape, subject) === elementCount(built.shape))
    return byteStringsTensor([...options.shape], wire);
  const data = wholeData({ datatype: built.datatype, shape: options.shape, data: built.data }, subject);
  return new Tensor(built.datatype, [...options.shape], data);
}

/** Returns `value` if it names a datatype, and otherwise an error that suggests one. */
export function checkDatatype(value: unknown, subject: string): Datatype {
  if (isDatatype(value)) return value;
  const spelling = String(value).toUpperCase().replace("TYPE_", "").replace("FLOAT", "FP").replace("STRING", "BYTES");
  const meant = closestMatch(spelling, DATATYPES);
  const fix = meant ? `did you mean ${meant}?` : `use one of ${DATATYPES.join(", ")}`;
  throw invalidArgument(`${subject} has an invalid datatype, ${describeValue(value)}; ${fix}`);
}

/** Checks a tensor or a plain `{ datatype, shape, data }`, and gives it as a {@link Tensor} without a copy. */
export function asTensor(value: unknown, subject: string): Tensor {
  if (!isRecord(value) || !("datatype" in value && "shape" in value)) {
    throw invalidArgument(`${subject} must be a tensor, but got ${describeValue(value)}; wrap it in tensor()`);
  }
  const datatype = checkDatatype(value["datatype"], subject);
  const { shape, sharedMemory } = value as { shape: Shape; sharedMemory?: SharedMemoryRange };
  elementCount(shape, subject);
  if (sharedMemory) return value instanceof Tensor ? value : Tensor.reference(datatype, [...shape], sharedMemory);
  if (!(value instanceof Tensor)) return buildTensor(value["data"], { datatype, shape }, subject);
  if (!packedForm(value)) wholeData(value as TensorLike, subject);
  return value;
}

function fromTypedArray(values: NumericData, datatype: Exclude<Datatype, "BYTES">, subject: string): Tensor {
  const shape = [values.length];
  // A Buffer, a Uint8ClampedArray or a Float16Array has the right bits, and needs only a plain view.
  const hasBits = isDataOf(datatype, values as unknown) || datatypeOfArray(values) === datatype;
  if (!hasBits) return new Tensor(datatype, shape, packElements(datatype, values, subject));
  if (datatype === "BOOL") {
    const index = (values as Uint8Array).findIndex((byte) => byte > 1);
    if (index >= 0) throw elementError(subject, index, values[index], datatype, "it holds 0 and 1");
  }
  const type = ARRAY_TYPES[datatype];
  const isPlain = values.constructor === (type as unknown);
  return new Tensor(datatype, shape, isPlain ? values : new type(values.buffer, values.byteOffset, values.length));
}

function fromNested(values: unknown, wanted: Datatype | undefined, subject: string): Tensor {
  // A Uint8Array is one BYTES element unless the datatype makes it a row of numbers.
  const bytesAreElements = wanted === undefined || wanted === "BYTES";
  const isList = (value: unknown): value is ArrayLike<unknown> =>
    Array.isArray(value) || (arrayKind(value) !== undefined && !(bytesAreElements && isDataOf("UINT8", value)));

  const shape: number[] = [];
  let innermost: unknown;
  let first = values;
  for (; isList(first); first = first[0]) {
    if (shape.push(first.length) > DEFAULT_LIMITS.maxJsonDepth)
      throw invalidArgument(`${subject} is nested without end`);
    innermost = first;
  }
  const datatype = wanted ?? datatypeOfArray(innermost) ?? datatypeOfElement(first, subject);
  const flat = shape.length === 1 ? (values as ArrayLike<unknown>) : flatten(values, shape, isList, subject);
  if (datatype === "BYTES") {
    if (flat.length >= PACKED_FROM && areStrings(flat)) return byteStringsTensor(shape, serializeTexts(flat, subject));
    return new Tensor(datatype, shape, packByteStrings(flat, subject));
  }
  const rowsAreBits = (datatype === "FP16" || datatype === "BF16") && isDataOf("UINT16", innermost);
  return new Tensor(datatype, shape, packElements(rowsAreBits ? "UINT16" : datatype, flat, subject));
}

function areStrings(values: ArrayLike<unknown>): values is string[] {
  // Unlike every(), findIndex() also visits holes.
  return Array.isArray(values) && values.findIndex((value) => typeof value !== "string") < 0;
}

function flatten(
  values: unknown,
  shape: Shape,
  isList: (value: unknown) => value is ArrayLike<unknown>,
  subject: string,
): unknown[] {
  const flat: unknown[] = [];
  const path: number[] = [];
  let rowKind: string | undefined;
  const visit = (value: unknown, axis: number): void => {
    if (axis === shape.length) return void flat.push(value);
    if (!isList(value) || value.length !== shape[axis]) {
      const found = isList(value) ? `${value.length} elements` : describeValue(value);
      throw invalidArgument(
        `${subject} is ragged: index ${formatShape(path)} has ${found}, but shape ${formatShape(shape)} needs ${shape[axis]} elements there; make the rows the same length, or use a model handle's padding option`,
      );
    }
    if (axis === shape.length - 1) {
      // Rows of bits and rows of numbers would be read the same way, and one kind wrongly.
      const kind = isDataOf("UINT16", value) ? "Uint16Array" : "other";
      if ((rowKind ??= kind) !== kind)
        throw invalidArgument(`${subject} mixes Uint16Array rows with other rows; use one kind`);
    }
    for (let index = 0; index < value.length; index++) {
      path.push(index);
      visit(value[index], axis + 1);
      path.pop();
    }
  };
  visit(values, 0);
  return flat;
}

function datatypeOfElement(value: unknown, subject: string): Datatype {
  if (typeof value === "string" || isDataOf("UINT8", value)) return "BYTES";
  if (typeof value === "boolean") return "BOOL";
  if (typeof value === "bigint") return "INT64";
  if (typeof value === "number" || value === undefined) {
    const what = value === undefined ? "no values" : "plain numbers";
    throw invalidArgument(
      `${subject} has ${what}, so it needs a datatype: pass { datatype: "FP32" }, say, or a typed array`,
    );
  }
  throw invalidArgument(
    `${subject} cannot be made from ${describeValue(value)}; pass a typed array or arrays of plain values`,
  );
}
