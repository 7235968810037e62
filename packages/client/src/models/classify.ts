import { InferenceError, type Tensor } from "@x/protocol";
import { invalidArgument, plainValues, quote } from "@x/protocol/internal";
import { wrongValue } from "../options/check.js";
import { findTensor } from "./coerce.js";
import type { ModelDescription, TensorDescription } from "./description.js";

/** One class of a classification. */
export interface Classification {
  /** From the `labels` option or the model's label file. Absent if neither has one. */
  readonly label: string | undefined;
  readonly index: number;
  /** As the model gave it: no softmax is applied. */
  readonly score: number;
}

/** The options that choose and label the classes. */
export interface ClassOptions<Name extends string = string> {
  /** The output that holds the scores. Needed only if the model has several. */
  readonly output?: Name | undefined;
  /** How many classes to give, best first. 5 by default. */
  readonly topK?: number | undefined;
  /** Labels by index, in place of the server's. */
  readonly labels?: readonly string[] | undefined;
}

/** The names in {@link ClassOptions}. */
export const CLASS_NAMES = ["output", "topK", "labels"];

/** The words that C's `%f` has for scores that are not finite. */
const NOT_FINITE = new Map([
  ["inf", Infinity],
  ["-inf", -Infinity],
  ["nan", NaN],
  ["-nan", NaN],
]);

/** The output that holds a model's scores. */
export function scoresOutput(
  model: ModelDescription,
  { output, labels }: ClassOptions,
): Pick<TensorDescription, "name"> & Partial<TensorDescription> {
  if (labels !== undefined && !Array.isArray(labels)) throw wrongValue("labels", "a list of strings", labels);
  if (output === undefined && model.outputs.length !== 1) {
    const names = model.outputs.map(({ name }) => quote(name)).join(", ") || "not listed";
    throw invalidArgument(
      `set the output option to the output that holds the scores; the outputs of model ${quote(model.model)} are ${names}`,
    );
  }
  const found = output === undefined ? model.outputs[0] : findTensor(model, "output", output);
  if (found?.datatype === "BYTES") throw invalidArgument(`output ${quote(found.name)} is BYTES, so it holds no scores`);
  return found ?? { name: output! };
}

/** The classes of each row, from scores or from the text that a server's classification gives. */
export function readClasses(output: Tensor, topK: number, labels: readonly string[] | undefined): Classification[][] {
  return (output.shape.length < 2 ? [output] : output.rows()).map((row) => {
    const classes = row.datatype === "BYTES" ? row.strings().map(parseClass) : bestClasses(row, topK);
    return labels ? classes.map((each) => ({ ...each, label: labels[each.index] })) : classes;
  });
}

/** Reads `score:index[:label]`. The label may have colons of its own. */
function parseClass(text: string): Classification {
  const [, digits = "", index, label] = /^([^:]+):(\d+)(?::(.*))?$/s.exec(text) ?? [];
  const score = NOT_FINITE.get(digits) ?? Number(digits);
  if (index === undefined || (Number.isNaN(score) && !NOT_FINITE.has(digits))) {
    throw new InferenceError(
      "INTERNAL",
      `the server sent ${quote(text)} for a class, which is not score:index[:label]`,
    );
  }
  return { label, index: Number(index), score };
}

function bestClasses(row: Tensor, topK: number): Classification[] {
  const scores = Float64Array.from(plainValues(row), Number);
  const rank = (index: number): number => (Number.isNaN(scores[index]) ? -Infinity : scores[index]!);
  const best: number[] = [];
  for (let index = 0; index < scores.length; index++) {
    if (best.length === topK && rank(index) <= rank(best.at(-1)!)) continue;
    best.splice(best.findLastIndex((other) => rank(other) >= rank(index)) + 1, 0, index);
    if (best.length > topK) best.pop();
  }
  return best.map((index) => ({ label: undefined, index, score: scores[index]! }));
}
