import type { GraphConstant, GraphNode } from "./graph.js";

/** A value whose first axis is the batch, and whose every row depends on that row of the inputs alone. */
export interface Rows {
  readonly rank: number;
}

/** A value that does not depend on the inputs, as far as it is known. */
export type Fixed = Partial<GraphConstant> & { readonly rank?: undefined };

/** A node's operands. One that is left out is a fixed scalar. */
export type Operands = readonly (Rows | Fixed)[];

/** Gives the rank of a node's outputs, or of each of them, if it keeps rows apart. */
type Rule = (node: GraphNode, operands: Operands) => number | readonly number[] | undefined;

const isFixed = (operand: Rows | Fixed | undefined): operand is Fixed => operand?.rank === undefined;
const valuesOf = (operand: Rows | Fixed | undefined) => (isFixed(operand) ? operand?.values : undefined);
const attribute = (node: GraphNode, name: string, fallback: number) => node.attributes.get(name)?.[0] ?? fallback;
const sparesRows = (axes: readonly number[] | undefined, rank: number): axes is readonly number[] =>
  axes !== undefined && axes.length > 0 && axes.every((axis) => axis !== 0 && axis !== -rank);

/** Broadcasting aligns the last axes, so the rows must have the highest rank, and a constant must not reach their axis. */
function broadcast(operands: Operands): number | undefined {
  const rank = Math.max(...operands.map((operand) => operand.rank ?? 0));
  const fits = (operand: Rows | Fixed) =>
    isFixed(operand)
      ? operand.dims && (operand.dims.length < rank || (operand.dims.length === rank && operand.dims[0] === 1))
      : operand.rank === rank;
  return operands.every(fits) ? rank : undefined;
}

/** A rule for an operator whose first operand is the data, and whose others are weights or settings. */
function onData(rule: (rank: number, node: GraphNode, operands: Operands) => ReturnType<Rule>): Rule {
  return (node, operands) => {
    const { rank } = operands[0]!;
    return rank !== undefined && operands.slice(1).every(isFixed) ? rule(rank, node, operands) : undefined;
  };
}

const alongAxis = (fallback: number) =>
  onData((rank, node) => (sparesRows([attribute(node, "axis", fallback)], rank) ? rank : undefined));
const axesOf = (node: GraphNode, operand: Rows | Fixed | undefined) => node.attributes.get("axes") ?? valuesOf(operand);
const reduced = (rank: number, node: GraphNode, axes: readonly number[] | undefined) =>
  sparesRows(axes, rank) ? rank - (attribute(node, "keepdims", 1) ? 0 : axes.length) : undefined;

const RULES: readonly (readonly [operators: string, Rule])[] = [
  [
    `Abs Acos Acosh Add And Asin Asinh Atan Atanh Binarizer BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast
     CategoryMapper Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish
     Identity IsInf IsNaN LabelEncoder LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or Pow PRelu
     Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Tan Tanh ThresholdedRelu Where Xor`,
    (_, operands) => broadcast(operands),
  ],
  [
    `AveragePool BatchNormalization Conv ConvTranspose DepthToSpace GlobalAveragePool GlobalLpPool GlobalMaxPool Imputer
     InstanceNormalization LinearRegressor LpPool LRN MaxPool Normalizer Scaler SpaceToDepth SVMRegressor TreeEnsembleRegressor`,
    // Further outputs are statistics of the batch, or indexes into it.
    onData((rank, node) => (rank >= 2 && node.outputs.length === 1 ? rank : undefined)),
  ],
  ["LinearClassifier SVMClassifier TreeEnsembleClassifier", onData((rank) => (rank === 2 ? [1, 2] : undefined))],
  ["Hardmax LayerNormalization LogSoftmax LpNormalization Softmax TopK", alongAxis(-1)],
  ["Split", alongAxis(0)],
  [
    "DequantizeLinear QuantizeLinear",
    (node, operands) => broadcast(operands.slice(0, 2)) && alongAxis(1)(node, operands),
  ],
  ["ArgMax ArgMin", onData((rank, node) => reduced(rank, node, [attribute(node, "axis", 0)]))],
  [
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare",
    onData((rank, node, operands) => reduced(rank, node, axesOf(node, operands[1]))),
  ],
  ["Flatten", onData((rank, node) => ([1, 1 - rank].includes(attribute(node, "axis", 1) || NaN) ? 2 : undefined))],
  ["Transpose", onData((rank, node) => (node.attributes.get("perm")?.[0] === 0 ? rank : undefined))],
  ["Slice", onData((rank, node, operands) => (sparesRows(axesOf(node, operands[3]), rank) ? rank : undefined))],
  [
    "Squeeze",
    onData((rank, node, operands) => {
      const axes = axesOf(node, operands[1]);
      return sparesRows(axes, rank) ? rank - axes.length : undefined;
    }),
  ],
  [
    "Unsqueeze",
    onData((rank, node, operands) => {
      const axes = axesOf(node, operands[1]) ?? [];
      return sparesRows(axes, rank + axes.length) ? rank + axes.length : undefined;
    }),
  ],
  [
    "Reshape",
    onData((_, node, operands) => {
      const shape = valuesOf(operands[1]);
      return shape?.[0] === -1 || (shape?.[0] === 0 && !attribute(node, "allowzero", 0)) ? shape.length : undefined;
    }),
  ],
  [
    "Concat",
    (node, operands) => {
      const rank = operands.some(isFixed) ? undefined : broadcast(operands);
      return rank && sparesRows([attribute(node, "axis", 0)], rank) ? rank : undefined;
    },
  ],
  [
    "Gemm",
    onData((_, node, [, , bias = { dims: [] }]) =>
      attribute(node, "transA", 0) ? undefined : broadcast([{ rank: 2 }, bias]),
    ),
  ],
  [
    "MatMul",
    (_, [left = {}, right = {}]) => {
      const { rank = 0 } = left;
      if (!isFixed(right)) return rank >= 3 && right.rank === rank ? rank : undefined;
      const weightRank = right.dims?.length ?? Infinity;
      return rank >= 2 && weightRank <= 2 ? rank + weightRank - 2 : undefined;
    },
  ],
  [
    "Gather",
    (node, [data = {}, indexes]) => {
      const axis = attribute(node, "axis", 0);
      if (isFixed(data))
        return axis === 0 && data.dims && indexes?.rank ? indexes.rank + data.dims.length - 1 : undefined;
      const picked = isFixed(indexes) ? indexes?.dims : undefined;
      return picked && sparesRows([axis], data.rank) ? data.rank + picked.length - 1 : undefined;
    },
  ],
];

/** For each operator that can keep rows apart, the rule that says when it does. */
export const ROW_RULES: ReadonlyMap<string, Rule> = new Map(
  RULES.flatMap(([operators, rule]) => operators.split(/\s+/).map((operator) => [operator, rule] as const)),
);
