import { invalidArgument, quote } from "@x/protocol/internal";
import type { GraphFacts } from "../../config/graph-facts.js";
import { type GraphValue, readGraph } from "./graph.js";
import { judgeRows } from "./rows.js";
import type { OrtSession, OrtValueInfo } from "./runtime.js";

/** The runtime's names for ONNX's element types, by their number. */
const ELEMENT_TYPES = "- float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64".split(
  " ",
);

const INITIALIZER =
  "has a default value in the graph (an overridable initializer), which onnxruntime-node cannot replace; remove it from the config, or export the graph with it as a plain input";

/** The tensors of a graph that can be served, and what else its config depends on. */
export interface GraphDescription extends GraphFacts {
  readonly inputs: readonly OrtValueInfo[];
  readonly outputs: readonly OrtValueInfo[];
}

/** Describes the graph in `file`, which `session` has loaded. */
export function describeGraph(file: string, session: OrtSession): GraphDescription {
  const graph = readGraph(file);
  const inputs = session.inputMetadata.map((info) => unwrap(info, graph?.inputs.get(info.name)));
  const allOutputs = session.outputMetadata.map((info) => unwrap(info, graph?.outputs.get(info.name)));
  const outputs = allOutputs.filter(({ isTensor }) => isTensor);
  const notATensor = (name: string, value: GraphValue | undefined): string => {
    const isZipMap = graph?.nodes.some((node) => node.operator === "ZipMap" && node.outputs.includes(name));
    const what = isZipMap
      ? "a sequence of maps from a ZipMap"
      : value && value.kind !== "other"
        ? `a ${value.kind}`
        : "no dense tensor";
    const fix = isZipMap
      ? 'export the graph with the option {"zipmap": False}'
      : "export the graph with a tensor in its place";
    return `is ${what}, which the inference protocol cannot carry; ${fix}`;
  };
  const refused = inputs.find(({ isTensor }) => !isTensor)?.name;
  if (refused !== undefined)
    throw invalidArgument(`the graph's input ${quote(refused)} ${notATensor(refused, graph?.inputs.get(refused))}`);

  const defaulted = [...(graph?.inputs.keys() ?? [])].filter((name) => graph?.constants.has(name));
  const declared = [...(graph?.inputs ?? []), ...(graph?.outputs ?? [])];
  return {
    inputs,
    outputs,
    rows: judgeRows(graph, inputs, outputs),
    scalars: declared.filter(([, { shape }]) => shape?.length === 0).map(([name]) => name),
    unusable: [
      ...defaulted.map((name) => ({ kind: "input" as const, name, reason: INITIALIZER })),
      ...allOutputs
        .filter(({ isTensor }) => !isTensor)
        .map(({ name }) => ({ kind: "output" as const, name, reason: notATensor(name, graph?.outputs.get(name)) })),
    ],
  };
}

/** The runtime takes and gives a tensor for ONNX's Optional type, but does not describe it. */
function unwrap(info: OrtValueInfo, value: GraphValue | undefined): OrtValueInfo {
  if (value?.kind !== "optional") return info;
  return {
    name: info.name,
    isTensor: true,
    type: ELEMENT_TYPES[value.elementType] ?? "unknown",
    shape: value.shape ?? [],
  };
}
