import { type Datatype, DEFAULT_LIMITS, type Shape, Tensor, tensorFromBytes } from "@x/protocol";
import { elementCount, formatShape, getOwn, invalidArgument, quote } from "@x/protocol/internal";
import { NUMPY_CODES, REFUSED_KINDS } from "./dtypes.js";
import { readHeader } from "./header.js";

interface ElementType {
  readonly datatype: Datatype;
  readonly byteSize: number;
  readonly isUtf32: boolean;
  /** The size of the units whose bytes are to be reversed, or 1. */
  readonly swapBytes: number;
}

const DATATYPE_BY_CODE = new Map(Object.entries(NUMPY_CODES).map(([datatype, code]) => [code, datatype as Datatype]));

/** Reads a `.npy` file. Fortran order and big-endian data are converted, and strings become BYTES. */
export function readNpy(bytes: Uint8Array, subject: string): Tensor {
  const { descr, fortranOrder, shape, dataOffset } = readHeader(bytes, subject);
  const { datatype, byteSize, isUtf32, swapBytes } = readElementType(descr, subject);
  const count = elementCount(shape, subject);
  let data = bytes.subarray(dataOffset);
  if (data.length !== count * byteSize) {
    const cause = data.length < count * byteSize ? "it is cut short" : "it is damaged, or holds more than one array";
    throw invalidArgument(
      `${subject} has ${data.length} bytes of data, but ${quote(descr)} ${formatShape(shape)} needs ${count * byteSize}; ${cause}`,
    );
  }
  if (swapBytes > 1) data = reverseUnits(data, swapBytes);
  if (fortranOrder && data.length > 0) data = toRowMajor(data, shape, byteSize);
  if (datatype !== "BYTES") return tensorFromBytes(datatype, shape, data, { subject });
  if (count > DEFAULT_LIMITS.maxBytesElements)
    throw invalidArgument(
      `${subject} has ${count} strings, over the limit of ${DEFAULT_LIMITS.maxBytesElements}; split it`,
    );
  const elements = Array.from({ length: count }, (_, index) => {
    const padded = data.subarray(index * byteSize, (index + 1) * byteSize);
    return withoutPadding(isUtf32 ? utf32ToUtf8(padded, `string ${index} of ${subject}`) : padded);
  });
  return new Tensor("BYTES", shape, elements);
}

function readElementType(descr: string, subject: string): ElementType {
  const [, order, kind = "", digits = ""] = /^([<>|=]?)([a-zA-Z])(\d{0,10})(?:\[\w+\])?$/.exec(descr) ?? [];
  const size = Number(digits);
  const swapped = (unit: number): number => (order === ">" ? unit : 1);
  if (kind === "S") return { datatype: "BYTES", byteSize: size, isUtf32: false, swapBytes: 1 };
  if (kind === "U") return { datatype: "BYTES", byteSize: size * 4, isUtf32: true, swapBytes: swapped(4) };
  const datatype = DATATYPE_BY_CODE.get(kind + digits);
  if (datatype) return { datatype, byteSize: size, isUtf32: false, swapBytes: swapped(size) };
  throw invalidArgument(`${subject} has dtype ${quote(descr)}: ${getOwn(REFUSED_KINDS, kind) ?? "no tensor holds it"}`);
}

function reverseUnits(data: Uint8Array, unit: number): Uint8Array {
  const copy = Buffer.from(data);
  return unit === 2 ? copy.swap16() : unit === 4 ? copy.swap32() : copy.swap64();
}

/** Walks the source in its own order, in which the first index runs fastest. */
function toRowMajor(data: Uint8Array, shape: Shape, byteSize: number): Uint8Array {
  const strides = shape.map((_, axis) => elementCount(shape.slice(axis + 1)) * byteSize);
  const index = shape.map(() => 0);
  const result = new Uint8Array(data.length);
  for (let source = 0, target = 0; source < data.length; source += byteSize) {
    for (let byte = 0; byte < byteSize; byte++) result[target + byte] = data[source + byte]!;
    for (let axis = 0; axis < shape.length; axis++) {
      target += strides[axis]!;
      if (++index[axis]! < shape[axis]!) break;
      target -= shape[axis]! * strides[axis]!;
      index[axis] = 0;
    }
  }
  return result;
}

function utf32ToUtf8(bytes: Uint8Array, subject: string): Uint8Array {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  let text = "";
  for (let offset = 0; offset < bytes.length; offset += 4) {
    const point = view.getUint32(offset, true);
    if (point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff))
      throw invalidArgument(`${subject} has the code 0x${point.toString(16)}, which is no character`);
    text += String.fromCodePoint(point);
  }
  return new TextEncoder().encode(text);
}

function withoutPadding(bytes: Uint8Array): Uint8Array {
  return bytes.subarray(0, bytes.findLastIndex((byte) => byte !== 0) + 1);
}
