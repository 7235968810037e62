import { allocateUnzeroed } from "../platform/index.js";

/** The array that holds each datatype. FP16 and BF16 are kept as their bits. */
export interface DataByDatatype {
  BOOL: Uint8Array;
  UINT8: Uint8Array;
  UINT16: Uint16Array;
  UINT32: Uint32Array;
  UINT64: BigUint64Array;
  INT8: Int8Array;
  INT16: Int16Array;
  INT32: Int32Array;
  INT64: BigInt64Array;
  FP16: Uint16Array;
  BF16: Uint16Array;
  FP32: Float32Array;
  FP64: Float64Array;
  BYTES: Uint8Array[];
}

/** One of the protocol's 14 element types. */
export type Datatype = keyof DataByDatatype;
/** A datatype whose elements have a fixed size: all but BYTES. */
export type NumericDatatype = Exclude<Datatype, "BYTES">;
/** The typed array of any fixed-size datatype. */
export type NumericData = DataByDatatype[NumericDatatype];

/** The constructor of a datatype's typed array. */
export interface ArrayType<Data = NumericData> {
  new (length: number): Data;
  new (buffer: ArrayBufferLike, byteOffset: number, length: number): Data;
  readonly BYTES_PER_ELEMENT: number;
  readonly name: string;
}

/** The typed array of each fixed-size datatype. */
export const ARRAY_TYPES: { readonly [D in NumericDatatype]: ArrayType<DataByDatatype[D]> } = {
  BOOL: Uint8Array,
  UINT8: Uint8Array,
  UINT16: Uint16Array,
  UINT32: Uint32Array,
  UINT64: BigUint64Array,
  INT8: Int8Array,
  INT16: Int16Array,
  INT32: Int32Array,
  INT64: BigInt64Array,
  FP16: Uint16Array,
  BF16: Uint16Array,
  FP32: Float32Array,
  FP64: Float64Array,
};

/** All 14 datatypes. */
export const DATATYPES: readonly Datatype[] = [...(Object.keys(ARRAY_TYPES) as NumericDatatype[]), "BYTES"];

const DATATYPE_SET: ReadonlySet<unknown> = new Set(DATATYPES);
const DATATYPE_BY_ARRAY = new Map<string, NumericDatatype>([
  ...(["UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64", "FP32", "FP64"] as const).map(
    (datatype) => [ARRAY_TYPES[datatype].name, datatype] as const,
  ),
  ["Uint8ClampedArray", "UINT8"],
  ["Float16Array", "FP16"],
]);

/** Whether `value` names a datatype. */
export function isDatatype(value: unknown): value is Datatype {
  return DATATYPE_SET.has(value);
}

/** The size of one element in bytes. */
export function elementSize(datatype: NumericDatatype): number {
  return ARRAY_TYPES[datatype].BYTES_PER_ELEMENT;
}

/** The name of a typed array's class. Unlike `instanceof`, it also works for arrays of another realm, such as Jest's. */
export function arrayKind(value: unknown): string | undefined {
  return ArrayBuffer.isView(value) && "length" in value ? (value as NumericData)[Symbol.toStringTag] : undefined;
}

/** The datatype that a typed array holds by nature, or nothing for any other value. */
export function datatypeOfArray(value: unknown): NumericDatatype | undefined {
  return DATATYPE_BY_ARRAY.get(arrayKind(value) ?? "");
}

/** Whether `value` is the typed array of `datatype`. */
export function isDataOf<D extends NumericDatatype>(datatype: D, value: unknown): value is DataByDatatype[D] {
  return arrayKind(value) === ARRAY_TYPES[datatype].name;
}

/** The bytes of a typed array, without a copy. */
export function bytesOf(view: ArrayBufferView): Uint8Array {
  return new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
}

/** Memory of its own for the caller to fill completely. It is not zeroed first, and is never a slice of a pool. */
export function allocateBytes(byteSize: number): Uint8Array {
  // Zeroing a small array is cheaper than the call that avoids it.
  return byteSize <= 4096 ? new Uint8Array(byteSize) : allocateUnzeroed(byteSize);
}
