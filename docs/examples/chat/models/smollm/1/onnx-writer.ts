import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";

/** ONNX's numbers for element types. */
export const ELEMENT = { F32: 1, I64: 7, F16: 10, BF16: 16 } as const;

/** A protobuf field: its number in `onnx.proto`, and its value. A bigint is an integer, and a number is a float. */
type Field = readonly [id: number, value: string | bigint | number | readonly Field[]];

function encode(fields: readonly Field[]): Uint8Array {
  const writer = new BinaryWriter();
  for (const [id, value] of fields) {
    if (typeof value === "string") writer.tag(id, WireType.LengthDelimited).string(value);
    else if (typeof value === "bigint") writer.tag(id, WireType.Varint).int64(value);
    else if (typeof value === "number") writer.tag(id, WireType.Bit32).float(value);
    else writer.tag(id, WireType.LengthDelimited).bytes(encode(value));
  }
  return writer.finish();
}

const at = (id: number, value: Field[1]): Field => [id, value];
const [IR_VERSION, OPSET] = [11n, 23n];

/** Writes an ONNX graph. Each method gives the name of the value that it adds. */
export class GraphWriter {
  readonly #fields: Field[] = [at(2, "graph")];

  /** A dimension of any size has a name in place of a number. */
  input(name: string, element: number, shape: readonly (number | string)[]): string {
    const dims = shape.map((size) => at(1, [typeof size === "string" ? at(2, size) : at(1, BigInt(size))]));
    this.#fields.push(at(11, [at(1, name), at(2, [at(1, [at(1, BigInt(element)), at(2, dims)])])]));
    return name;
  }

  /** Makes a float value an output of the graph. */
  output(name: string, value: string): void {
    this.#fields.push(at(1, [at(1, value), at(2, name), at(4, "Identity")]));
    this.#fields.push(at(12, [at(1, name), at(2, [at(1, [at(1, BigInt(ELEMENT.F32))])])]));
  }

  /** A constant whose bytes stay in another file: `place` has that file's `location`, and an `offset` and `length`. */
  external(name: string, element: number, shape: readonly number[], place: Record<string, string | number>): string {
    const dims = shape.map((size) => at(1, BigInt(size)));
    const entries = Object.entries(place).map(([key, value]) => at(13, [at(1, key), at(2, String(value))]));
    this.#fields.push(at(5, [...dims, at(2, BigInt(element)), at(8, name), ...entries, at(14, 1n)]));
    return name;
  }

  /** An operator with one result. */
  op(type: string, inputs: readonly string[], attributes: Record<string, bigint | number> = {}): string {
    return this.opWithResults(1, type, inputs, attributes)[0]!;
  }

  opWithResults(
    count: number,
    type: string,
    inputs: readonly string[],
    attributes: Record<string, bigint | number>,
  ): string[] {
    const results = Array.from({ length: count }, (_, index) => `${type}_${this.#fields.length}_${index}`);
    const settings = Object.entries(attributes).map(([name, value]) =>
      at(5, [at(1, name), ...(typeof value === "bigint" ? [at(3, value), at(20, 2n)] : [at(2, value), at(20, 1n)])]),
    );
    const names = [...inputs.map((name) => at(1, name)), ...results.map((name) => at(2, name))];
    this.#fields.push(at(1, [...names, at(4, type), ...settings]));
    return results;
  }

  /** The contents of a `.onnx` file. */
  finish(): Uint8Array {
    return encode([at(1, IR_VERSION), at(7, this.#fields), at(8, [at(2, OPSET)])]);
  }
}
