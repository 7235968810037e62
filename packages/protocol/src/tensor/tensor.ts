import { InferenceError, invalidArgument } from "../errors.js";
import { quote } from "../text.js";
import { decodeByteStrings, deserializeTexts, readByteStrings, serializeByteStrings } from "./byte-strings.js";
import {
  ARRAY_TYPES,
  allocateBytes,
  bytesOf,
  type DataByDatatype,
  type Datatype,
  type NumericData,
} from "./datatypes.js";
import { packElements, unpackElements } from "./elements.js";
import { forgetPacked, keepPacked, PACKED_FROM, packedForm } from "./packed.js";
import { elementCount, formatShape, type Shape } from "./shape.js";

/** A plain object that is accepted wherever a {@link Tensor} is. */
export interface TensorLike<D extends Datatype = Datatype> {
  readonly datatype: D;
  readonly shape: Shape;
  readonly data: DataByDatatype[D];
}

/** One element of a datatype as a plain value. */
export type ElementOf<D extends Datatype> = D extends "BYTES"
  ? string
  : D extends "BOOL"
    ? boolean
    : D extends "INT64" | "UINT64"
      ? bigint
      : number;

/** A value, or arrays of it to any depth. */
export type Nested<T> = T | Nested<T>[];

/** Bytes of a shared-memory region that is registered with a server. */
export interface SharedMemoryRange {
  /** The name that the region is registered under. */
  readonly region: string;
  readonly offset: number;
  readonly byteSize: number;
  /** The region's object in this process. Absent for a region that the program registered by hand. */
  readonly owner?: SharedMemoryOwner | undefined;
}

/** What a client needs from a region that it is asked to use. `@x/shm` implements it. */
export interface SharedMemoryOwner {
  /** Whether the server at `address` has this region. */
  isRegisteredAt(address: string): boolean;
  /**
   * Keeps the region open during one attempt, or throws if it is closed. Call the returned function once, when the
   * attempt ends, passing whether the server is known to have finished with the memory.
   */
  borrow(range: SharedMemoryRange): (finished: boolean) => void;
  /** The tensor that a server has written to `range`: a view where one is possible, and a reference otherwise. */
  tensorAt(range: SharedMemoryRange, datatype: Datatype, shape: Shape): Tensor;
  /** Copies a tensor out of `range`. */
  read(range: SharedMemoryRange, datatype: Datatype, shape: Shape): Promise<Tensor>;
}

const BRAND = Symbol.for("xinfer.Tensor");
const SUBJECT = "the tensor";

/** A datatype, a shape and the elements in row-major order. Make one with `tensor()`. */
export class Tensor<D extends Datatype = Datatype> implements TensorLike<D> {
  readonly datatype: D;
  readonly shape: number[];
  readonly data: DataByDatatype[D];
  /** Where the elements are, for a tensor that is sent or returned by reference. */
  declare readonly sharedMemory?: SharedMemoryRange;

  /** Does no validation. Use `tensor()` unless the arguments have already been checked. */
  constructor(datatype: D, shape: number[], data: DataByDatatype[D], sharedMemory?: SharedMemoryRange) {
    this.datatype = datatype;
    this.shape = shape;
    this.data = data;
    if (sharedMemory) this.sharedMemory = sharedMemory;
  }

  /** A tensor in shared memory that this process has no view of. Its `data` throws. */
  static reference<D extends Datatype>(datatype: D, shape: number[], range: SharedMemoryRange): Tensor<D> {
    const reference = new Tensor(datatype, shape, undefined as never, range);
    const fix = range.owner ? "use await tensor.read()" : "read it from that region";
    withholdData(reference, `this tensor is in shared memory region ${quote(range.region)}; ${fix}`);
    return reference;
  }

  /** Also recognises tensors made by another installed copy of this package. */
  static [Symbol.hasInstance](value: unknown): value is Tensor {
    return typeof value === "object" && value !== null && BRAND in value;
  }

  /** The elements of a BYTES tensor as text, in one flat list. Bytes that are not UTF-8 are an error. */
  strings(): string[] {
    const wire = packedForm(this);
    if (wire) return deserializeTexts(wire, elementCount(this.shape), SUBJECT);
    const data = wholeData(this);
    if (!Array.isArray(data)) throw invalidArgument(`strings() needs a BYTES tensor, but this one is ${this.datatype}`);
    return decodeByteStrings(data, SUBJECT);
  }

  /** The elements as FP32, flat. An FP32 tensor gives its own `data`, without a copy. */
  toFloat32(): Float32Array {
    const { datatype } = this as Tensor;
    if (datatype === "BYTES")
      throw invalidArgument("toFloat32() needs numbers, but this tensor is BYTES; use strings()");
    const values = unpackElements(datatype, wholeData(this) as NumericData);
    const isFloat32 = datatype === "FP32" || datatype === "FP16" || datatype === "BF16";
    return isFloat32 ? (values as Float32Array) : packElements("FP32", values, SUBJECT);
  }

  /** The elements as plain values, nested like the shape: numbers, bigints, booleans, or strings for BYTES. */
  toArray(): Nested<ElementOf<D>> {
    const values = plainValues(this);
    let next = 0;
    const nest = (axis: number): unknown =>
      axis === this.shape.length ? values[next++] : Array.from({ length: this.shape[axis]! }, () => nest(axis + 1));
    return nest(0) as Nested<ElementOf<D>>;
  }

  /** One tensor for each index of the first dimension. They are views of this one. */
  rows(): Tensor<D>[] {
    const [count, ...rowShape] = this.shape;
    if (count === undefined) throw invalidArgument("rows() needs at least one dimension, but this tensor is a scalar");
    const data = wholeData(this);
    const size = elementCount(rowShape);
    return Array.from(
      { length: count },
      (_, row) => new Tensor(this.datatype, [...rowShape], sliceData(data, row * size, (row + 1) * size)),
    );
  }

  /** A copy that shares no memory with this tensor. */
  clone(): Tensor<D> {
    const wire = packedForm(this);
    if (wire) return packedTensor([...this.shape], new Uint8Array(wire)) as Tensor<D>;
    const { datatype } = this as Tensor;
    const data = wholeData(this);
    let copy: DataByDatatype[Datatype];
    if (datatype === "BYTES") {
      copy = readByteStrings(serializeByteStrings(data as Uint8Array[]), data.length, SUBJECT);
    } else {
      const bytes = allocateBytes((data as NumericData).byteLength);
      if (data.length > 0) bytes.set(bytesOf(data as NumericData));
      copy = new ARRAY_TYPES[datatype](bytes.buffer, 0, data.length);
    }
    return new Tensor(this.datatype, [...this.shape], copy as DataByDatatype[D]);
  }

  /** A copy in ordinary memory, wherever the elements are. Use it to read BYTES or CUDA data in shared memory. */
  async read(): Promise<Tensor<D>> {
    const range = this.sharedMemory;
    return range?.owner ? ((await range.owner.read(range, this.datatype, this.shape)) as Tensor<D>) : this.clone();
  }
}
Object.defineProperty(Tensor.prototype, BRAND, { value: true });

/** The BYTES tensor in `wire`, which the caller has checked to hold exactly the elements of `shape`. */
export function byteStringsTensor(shape: number[], wire: Uint8Array): Tensor<"BYTES"> {
  const count = elementCount(shape);
  if (count < PACKED_FROM) return new Tensor("BYTES", shape, readByteStrings(wire, count, SUBJECT));
  return packedTensor(shape, wire);
}

/** {@link byteStringsTensor} that stays in its wire form however few elements it has. */
export function packedTensor(shape: number[], wire: Uint8Array): Tensor<"BYTES"> {
  return keepPacked(new Tensor("BYTES", shape, []), wire, elementCount(shape));
}

/** A view of a tensor's elements under another shape. */
export function withShape(tensor: Tensor, shape: number[]): Tensor {
  const wire = packedForm(tensor);
  const fits = wire && elementCount(shape) === elementCount(tensor.shape);
  return fits ? packedTensor(shape, wire) : new Tensor(tensor.datatype, shape, tensor.data);
}

/** The length of a tensor's `data`, found without making an object for each BYTES element. */
export function countElements(tensor: Tensor): number {
  return packedForm(tensor) ? elementCount(tensor.shape) : tensor.data.length;
}

/** Makes a tensor's `data` throw from now on, with `reason` as the message. A frozen tensor is left as it is. */
export function withholdData(tensor: Tensor, reason: string): void {
  forgetPacked(tensor);
  Reflect.defineProperty(tensor, "data", {
    enumerable: false,
    get(): never {
      throw new InferenceError("FAILED_PRECONDITION", reason);
    },
  });
}

/** A run of elements, without a copy. */
export function sliceData<Data extends DataByDatatype[Datatype]>(data: Data, start: number, end: number): Data {
  return (Array.isArray(data) ? data.slice(start, end) : data.subarray(start, end)) as Data;
}

/** A tensor's data, after checking that it still fills the shape: a closed region or a transfer empties an array. */
export function wholeData<D extends Datatype>(tensor: TensorLike<D>, subject = SUBJECT): DataByDatatype[D] {
  const { data, shape } = tensor;
  const count = elementCount(shape, subject);
  if (data.length === count) return data;
  const hint = data.length === 0 ? " (an array is emptied when its buffer is transferred or its region is closed)" : "";
  throw invalidArgument(
    `${subject} has shape ${formatShape(shape)}, which needs ${count} elements, but its data has ${data.length}${hint}`,
  );
}

/** The elements as plain values in one flat list: numbers, bigints, booleans, or strings for BYTES. */
export function plainValues(tensor: TensorLike, subject = SUBJECT): ArrayLike<number | bigint | boolean | string> {
  const data = wholeData(tensor, subject);
  if (tensor.datatype === "BYTES") return decodeByteStrings(data as Uint8Array[], subject);
  if (tensor.datatype === "BOOL") return Array.from(data as Uint8Array, (byte) => byte !== 0);
  return unpackElements(tensor.datatype, data as NumericData);
}
