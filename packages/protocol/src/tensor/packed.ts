import { measureByteStrings, readByteStrings } from "./byte-strings.js";
import { elementCount, type Shape } from "./shape.js";

/** From this many elements on, a BYTES tensor stays in its wire form until someone reads its `data`. */
export const PACKED_FROM = 1024;

interface Packed {
  readonly wire: Uint8Array;
  readonly count: number;
  /** Where the last run that was cut from it ended, so that cutting it into consecutive runs reads it once. */
  cursor?: { readonly index: number; readonly offset: number };
}
type Packable = { readonly datatype: string; readonly shape: Shape };

const wireForms = new WeakMap<object, Packed>();

/**
 * Gives a BYTES tensor its elements as checked wire bytes. An object for each element is most of what many short strings
 * cost, and sending them or reading them as text needs none.
 */
export function keepPacked<T extends object>(tensor: T, wire: Uint8Array, count: number): T {
  wireForms.set(tensor, { wire, count });
  let value: Uint8Array[] | undefined;
  return Object.defineProperty(tensor, "data", {
    get(): Uint8Array[] {
      value ??= readByteStrings(wire, count, "the tensor");
      forgetPacked(tensor);
      // On a frozen tensor this does nothing, and the getter stays.
      Reflect.defineProperty(tensor, "data", { value });
      return value;
    },
  });
}

/** The wire form of a tensor whose `data` nobody has read, and so nobody has changed. */
export function packedForm(tensor: Packable): Uint8Array | undefined {
  const packed = tensor.datatype === "BYTES" ? wireForms.get(tensor) : undefined;
  // Bytes that were released, or a shape that was changed, are for the checks on `data` to report.
  return packed?.wire.length && packed.count === elementCount(tensor.shape) ? packed.wire : undefined;
}

/** A view of elements `start` up to `end` in a tensor's {@link packedForm}, if it has one. */
export function packedRun(tensor: Packable, start: number, end: number): Uint8Array | undefined {
  const wire = packedForm(tensor);
  if (!wire) return undefined;
  const packed = wireForms.get(tensor)!;
  const known = packed.cursor && packed.cursor.index <= start ? packed.cursor : { index: 0, offset: 0 };
  const first = known.offset + measureByteStrings(wire.subarray(known.offset), start - known.index, "the tensor");
  const offset = first + measureByteStrings(wire.subarray(first), end - start, "the tensor");
  packed.cursor = { index: end, offset };
  return wire.subarray(first, offset);
}

/** Stops answering from the wire form. */
export function forgetPacked(tensor: object): void {
  wireForms.delete(tensor);
}
