import { closeSync, fstatSync, openSync } from "node:fs";
import { FileMessage, FileWindow } from "./proto-file.js";

/** An input or output as the file declares it. */
export interface GraphValue {
  readonly kind: "tensor" | "optional" | "sequence" | "map" | "other";
  /** ONNX's number for the element type. */
  readonly elementType: number;
  /** Absent when the file does not give the rank. A size that is not fixed is a name, or `""`. */
  readonly shape: readonly (number | string)[] | undefined;
}

/** A weight or another constant. Only short lists of integers, such as axes and shapes, come with their values. */
export interface GraphConstant {
  readonly dims: readonly number[];
  readonly values?: readonly number[] | undefined;
}

/** One operator of a graph, with its integer attributes. */
export interface GraphNode {
  readonly operator: string;
  readonly inputs: readonly string[];
  readonly outputs: readonly string[];
  readonly attributes: ReadonlyMap<string, readonly number[]>;
  /** It holds a graph of its own, which may read any value. */
  readonly hasBody: boolean;
}

/** What an ONNX file says and ONNX Runtime's binding does not tell. */
export interface Graph {
  readonly inputs: ReadonlyMap<string, GraphValue>;
  readonly outputs: ReadonlyMap<string, GraphValue>;
  readonly constants: ReadonlyMap<string, GraphConstant>;
  /** In the order of execution. */
  readonly nodes: readonly GraphNode[];
}

// The field numbers of onnx.proto.
const MODEL = { graph: 7 };
const GRAPH = { node: 1, initializer: 5, input: 11, output: 12 };
const NODE = { input: 1, output: 2, operator: 4, attribute: 5, domain: 7 };
const ATTRIBUTE = { name: 1, integer: 3, tensor: 5, graph: 6, integers: 8 };
const TENSOR = { dims: 1, elementType: 2, int64s: 7, name: 8, raw: 9 };
const VALUE = { name: 1, type: 2 };
const TYPE = { tensor: 1, sequence: 4, map: 5, optional: 9, elementType: 1, shape: 2 };
const SHAPE = { dim: 1, size: 1, name: 2 };
const INT64 = 7;
const MOST_VALUES = 64;
const STANDARD_DOMAINS = new Set(["", "ai.onnx", "ai.onnx.ml"]);

/** Reads the structure of a file that ONNX Runtime has accepted. One in the runtime's own `.ort` format shows none. */
export function readGraph(path: string): Graph | undefined {
  const descriptor = openSync(path, "r");
  try {
    const file = new FileWindow(descriptor);
    if (String.fromCharCode(...file.read(4, 4)) === "ORTM") return undefined;
    const graph = new FileMessage(file, 0, fstatSync(descriptor).size).message(MODEL.graph)!;
    const values = (field: number) =>
      new Map(graph.messages(field).map((value) => [value.string(VALUE.name), readType(value.message(VALUE.type))]));
    const constants = new Map(
      graph.messages(GRAPH.initializer).map((one) => [one.string(TENSOR.name), readConstant(one)]),
    );
    const nodes = graph.messages(GRAPH.node).map((message) => {
      const node = readNode(message);
      const value = node.operator === "Constant" && message.message(NODE.attribute)?.message(ATTRIBUTE.tensor);
      if (value) constants.set(node.outputs[0]!, readConstant(value));
      return node;
    });
    return { inputs: values(GRAPH.input), outputs: values(GRAPH.output), constants, nodes };
  } finally {
    closeSync(descriptor);
  }
}

function readType(type: FileMessage | undefined): GraphValue {
  const optional = type?.message(TYPE.optional);
  const inner = optional ? optional.message(TYPE.elementType) : type;
  const tensor = inner?.message(TYPE.tensor);
  const other = inner?.message(TYPE.sequence) ? "sequence" : inner?.message(TYPE.map) ? "map" : "other";
  return {
    kind: !tensor ? other : optional ? "optional" : "tensor",
    elementType: tensor?.integers(TYPE.elementType)[0] ?? 0,
    shape: tensor
      ?.message(TYPE.shape)
      ?.messages(SHAPE.dim)
      .map((dim) => dim.integers(SHAPE.size)[0] ?? dim.string(SHAPE.name)),
  };
}

function readConstant(tensor: FileMessage): GraphConstant {
  const dims = tensor.integers(TENSOR.dims);
  const count = dims.reduce((product, size) => product * size, 1);
  if (tensor.integers(TENSOR.elementType)[0] !== INT64 || count > MOST_VALUES) return { dims };
  const raw = tensor.message(TENSOR.raw)?.bytes;
  const values = raw ? Array.from(new BigInt64Array(raw.slice().buffer), Number) : tensor.integers(TENSOR.int64s);
  return { dims, values: values.length === count ? values : undefined };
}

function readNode(node: FileMessage): GraphNode {
  const domain = node.string(NODE.domain);
  const attributes = node.messages(NODE.attribute);
  const integers = (one: FileMessage) => [...one.integers(ATTRIBUTE.integer), ...one.integers(ATTRIBUTE.integers)];
  return {
    operator: (STANDARD_DOMAINS.has(domain) ? "" : `${domain}.`) + node.string(NODE.operator),
    inputs: node.strings(NODE.input),
    outputs: node.strings(NODE.output),
    // An integer of 0 may be left out of the file.
    attributes: new Map(
      attributes.map((one) => [one.string(ATTRIBUTE.name), integers(one).length > 0 ? integers(one) : [0]]),
    ),
    hasBody: attributes.some((one) => one.message(ATTRIBUTE.graph)),
  };
}
