import { quote } from "@x/protocol/internal";
import type { GraphRows } from "../../config/graph-facts.js";
import type { Graph } from "./graph.js";
import { type Fixed, ROW_RULES, type Rows } from "./row-rules.js";
import type { OrtValueInfo } from "./runtime.js";

/** Operators whose result has a size that depends on the values. */
const SELECTIONS = new Set(["Compress", "NonMaxSuppression", "NonZero", "StringNormalizer", "Unique"]);
const KEEPS_DIMS = new Set(["Cast", "DequantizeLinear", "Identity"]);
/** What exporters call an axis that nobody named. */
const MADE_UP_NAME = /^$|^unk__\d+$|_dim_\d+$/;

/** What a graph shows about the first axis of these inputs and outputs. */
export function judgeRows(
  graph: Graph | undefined,
  inputs: readonly OrtValueInfo[],
  outputs: readonly OrtValueInfo[],
): GraphRows {
  const firstAxes = (values: readonly OrtValueInfo[]) => values.map(({ shape }) => String(shape?.[0] ?? ""));
  const all = firstAxes([...inputs, ...outputs]);
  const sharesName = all.every((name) => name !== "" && name === all[0]);
  const doubt = graph ? firstDoubt(graph, inputs, outputs, sharesName) : "its operators cannot be read";
  if (doubt === undefined) return { kind: "independent" };
  if (sharesName) return { kind: "unproven", reason: doubt };

  const selection = graph?.nodes.find(({ operator }) => SELECTIONS.has(operator));
  if (selection) return { kind: "own", reason: `its ${selection.operator} operator decides how many rows it gives` };
  const isChosen = (name: string) => !MADE_UP_NAME.test(name);
  const given = firstAxes(inputs).filter(isChosen);
  const isLikeAnInput = (name: string) =>
    given.some((other) => other === name || [other, name].every((one) => /batch/i.test(one)));
  const other =
    given.length > 0 ? firstAxes(outputs).find((name) => isChosen(name) && !isLikeAnInput(name)) : undefined;
  if (other === undefined) return { kind: "unproven", reason: doubt };
  return { kind: "own", reason: `an output's first axis is ${quote(other)}, and its input's is ${quote(given[0]!)}` };
}

/** Follows the rows through the graph, and says where an output's row may come to depend on another row. */
function firstDoubt(
  graph: Graph,
  inputs: readonly OrtValueInfo[],
  outputs: readonly OrtValueInfo[],
  sharesName: boolean,
): string | undefined {
  const known = new Map<string, Rows | Fixed | string>([["", { dims: [] }], ...graph.constants]);
  for (const { name, shape = [] } of inputs) {
    known.set(name, shape.length > 0 ? { rank: shape.length } : `input ${quote(name)} has no first axis in the graph`);
  }
  for (const node of graph.nodes.filter(({ outputs: [first] }) => !graph.constants.has(first!))) {
    const found = node.inputs.map((name) => known.get(name) ?? `the value ${quote(name)} has no known source`);
    const operands = found.filter((operand) => typeof operand !== "string");
    let result: readonly (Rows | Fixed | string)[];
    if (operands.length < found.length) result = [found.find((operand) => typeof operand === "string")!];
    else if (!node.hasBody && operands.every(({ rank }) => rank === undefined)) {
      result = [KEEPS_DIMS.has(node.operator) ? operands[0]! : {}];
    } else {
      // A reshape to -1 rows may give more or fewer of them, unless the names of the axes say otherwise.
      const isOpen = node.operator === "Reshape" && !sharesName && (operands[1] as Fixed).values?.[0] === -1;
      const ranks = isOpen ? undefined : ROW_RULES.get(node.operator)?.(node, operands);
      const doubt = `its ${quote(node.operator)} operator may mix rows`;
      result = ranks === undefined ? [doubt] : [ranks].flat().map((rank) => ({ rank }));
    }
    for (const [index, name] of node.outputs.entries()) if (name) known.set(name, result[index] ?? result[0]!);
  }
  for (const { name } of outputs) {
    const value = known.get(name);
    if (typeof value === "string") return value;
    if (value?.rank === undefined) return `output ${quote(name)} does not depend on the inputs`;
  }
  return undefined;
}
