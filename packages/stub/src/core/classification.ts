import { type NumericData, type Tensor, tensor } from "@x/protocol";
import { elementCount, invalidArgument, quote } from "@x/protocol/internal";
import type { TensorRule } from "@x/runtime/internal";

const MAX_CLASSES = 1_000_000;

/** Refuses an output whose datatype has no classification. */
export function checkClassifiable({ name, datatype }: TensorRule): void {
  if (datatype === "BOOL" || datatype === "BYTES" || datatype === "FP16" || datatype === "BF16") {
    throw invalidArgument(`class result not available for output ${quote(name)} due to unsupported type '${datatype}'`);
  }
}

/** The best `count` classes of each batch item, as `score:index` or `score:index:label`. */
export function classify(
  name: string,
  scores: Tensor,
  count: number,
  isBatch: boolean,
  labels: readonly string[] = [],
): Tensor {
  const rows = isBatch ? scores.shape[0]! : 1;
  const classes = elementCount(isBatch ? scores.shape.slice(1) : scores.shape);
  if (classes > MAX_CLASSES) {
    throw invalidArgument(
      `classification output ${quote(name)} is too large: it has ${classes} elements, and the limit is ${MAX_CLASSES}`,
    );
  }
  const kept = Math.min(count, classes);
  const isFloat = scores.datatype === "FP32" || scores.datatype === "FP64";
  const results: string[] = [];
  for (let row = 0; row < rows; row++) {
    const values = (scores.data as NumericData).subarray(row * classes, (row + 1) * classes);
    for (const index of best(values, kept)) {
      const score = isFloat ? formatScore(values[index] as number) : String(values[index]);
      results.push(labels[index] ? `${score}:${index}:${labels[index]}` : `${score}:${index}`);
    }
  }
  return tensor(results, { datatype: "BYTES", shape: isBatch ? [rows, kept] : [kept] });
}

/** The indexes of the highest values. Ties go to the lower index, and NaN comes last. */
function best(values: NumericData, count: number): number[] {
  const compare = (a: number, b: number): number => {
    const [x, y] = [values[a]!, values[b]!];
    return x > y ? -1 : x < y ? 1 : Number(Number.isNaN(x)) - Number(Number.isNaN(y)) || a - b;
  };
  let indexes: number[] = [];
  let worst: number | undefined;
  for (let index = 0; index < values.length; index++) {
    if (worst !== undefined && compare(index, worst) > 0) continue;
    // Sorting only when the candidates have doubled keeps this near linear for any count.
    if (indexes.push(index) < count * 2) continue;
    indexes = indexes.sort(compare).slice(0, count);
    worst = indexes.at(-1);
  }
  return indexes.sort(compare).slice(0, count);
}

/** C's `%f`, which Triton uses. `toFixed` differs on exact ties, on -0, on non-finite values and from 1e21 up. */
function formatScore(score: number): string {
  if (Number.isNaN(score)) return "nan";
  const sign = score < 0 || Object.is(score, -0) ? "-" : "";
  const size = Math.abs(score);
  if (size === Infinity) return `${sign}inf`;
  if (size >= 1e21) return `${sign}${BigInt(size)}.000000`;
  // Only odd multiples of 1/128 lie exactly between two results, and those that end in 25 round down to even.
  return sign + ((size * 128) % 4 === 1 ? size.toFixed(7).slice(0, -1) : size.toFixed(6));
}
