import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";

/** ONNX's numbers for the element types that its Node runtime carries. */
export const ELEMENT_TYPES = {
  FP32: 1,
  UINT8: 2,
  INT8: 3,
  UINT16: 4,
  INT16: 5,
  INT32: 6,
  INT64: 7,
  BYTES: 8,
  BOOL: 9,
  FP16: 10,
  FP64: 11,
  UINT32: 12,
  UINT64: 13,
} as const;

type Field = [number: number, value: number | string | Uint8Array | Field[]];
/** Without `dims` the rank is unknown. A `maps` value is a sequence of maps from integers to floats. */
type Value = { name: string; type: number; dims?: (number | string)[]; wrap?: "optional" | "maps" };
type Constant = { dims: number[]; data: Float32Array | BigInt64Array };
export type Node = {
  operator: string;
  inputs: string[];
  output: string;
  attributes?: Record<string, number | number[]>;
};
export type Graph = { inputs: Value[]; outputs: Value[]; nodes: Node[]; constants?: Record<string, Constant> };

export const value = (name: string, dims?: (number | string)[], type: number = ELEMENT_TYPES.FP32): Value => ({
  name,
  type,
  dims,
});
export const integers = (...values: number[]) => ({ dims: [values.length], data: BigInt64Array.from(values, BigInt) });

function encode(fields: Field[]): Uint8Array {
  const writer = new BinaryWriter();
  for (const [number, content] of fields) {
    if (typeof content === "number") writer.tag(number, WireType.Varint).int64(content);
    else
      writer
        .tag(number, WireType.LengthDelimited)
        .bytes(Array.isArray(content) ? encode(content) : Buffer.from(content));
  }
  return writer.finish();
}

const nested = (path: number[], content: Field[]): Field[] =>
  path.reduceRight((inner, number): Field[] => [[number, inner]], content);

function valueInfo({ name, type, dims, wrap }: Value): Field[] {
  const shape = dims?.map((size): Field => [1, [[typeof size === "number" ? 1 : 2, size]]]);
  const tensor = nested([1], [[1, type], ...(shape ? nested([2], shape) : [])]);
  const maps = nested([4, 1, 5], [[1, ELEMENT_TYPES.INT64], ...nested([2], tensor)]);
  return [[1, name], ...nested([2], wrap === "optional" ? nested([9, 1], tensor) : wrap ? maps : tensor)];
}

function nodeInfo({ operator, inputs, output, attributes = {} }: Node): Field[] {
  const attribute = ([name, given]: [string, number | number[]]): Field => {
    const values = [given].flat().map((one): Field => [Array.isArray(given) ? 8 : 3, one]);
    return [5, [[1, name], [20, Array.isArray(given) ? 7 : 2], ...values]];
  };
  const domain = operator === "ZipMap" ? "ai.onnx.ml" : "";
  return [
    ...inputs.map((name): Field => [1, name]),
    [2, output],
    [4, operator],
    [7, domain],
    ...Object.entries(attributes).map(attribute),
  ];
}

function initializer([name, { dims, data }]: [string, Constant]): Field[] {
  const type = data instanceof Float32Array ? ELEMENT_TYPES.FP32 : ELEMENT_TYPES.INT64;
  return [...dims.map((size): Field => [1, size]), [2, type], [8, name], [9, new Uint8Array(data.buffer)]];
}

/** The bytes of an ONNX file. */
export function onnxGraph({ inputs, outputs, nodes, constants = {} }: Graph): Uint8Array {
  const graph: Field[] = [
    [2, "test"],
    ...nodes.map((node): Field => [1, nodeInfo(node)]),
    ...Object.entries(constants).map((entry): Field => [5, initializer(entry)]),
    ...inputs.map((input): Field => [11, valueInfo(input)]),
    ...outputs.map((output): Field => [12, valueInfo(output)]),
  ];
  const operatorSet = (domain: string, version: number): Field => [
    8,
    [
      [1, domain],
      [2, version],
    ],
  ];
  return encode([[1, 8], [7, graph], operatorSet("", 17), operatorSet("ai.onnx.ml", 1)]);
}

/** An ONNX file whose nodes each apply one operator to graph inputs and give a graph output. */
export function onnxModel(nodes: { operator: string; inputs: Value[]; output: Value }[]): Uint8Array {
  return onnxGraph({
    inputs: nodes.flatMap(({ inputs }) => inputs),
    outputs: nodes.map(({ output }) => output),
    nodes: nodes.map(({ operator, inputs, output }) => ({
      operator,
      inputs: inputs.map(({ name }) => name),
      output: output.name,
    })),
  });
}
