import { InferenceError, type Tensor, type Tensors } from "@x/protocol";
import {
  countElements,
  didYouMean,
  elementCount,
  formatShape,
  getOwn,
  quote,
  setOwn,
  shapeFits,
} from "@x/protocol/internal";
import type { Signature, TensorRule } from "../config/signature.js";

/** What a request expects of its responses. */
export interface Expectation {
  readonly outputNames: readonly string[];
  readonly batchSize: number;
  /** Whether a response is wrong without this output. A model may leave out one that its caller did not name. */
  requires(name: string): boolean;
}

/** The outputs that were asked for, in the model's own shapes. Throws INTERNAL for one that contradicts the config. */
export function checkOutputs(signature: Signature, given: Tensors, expectation: Expectation): Tensors {
  for (const name in given) {
    if (signature.outputs.has(name) || signature.states.has(name)) continue;
    throw wrongOutput(signature, name, `is not declared${didYouMean(name, signature.outputNames)}`);
  }
  const outputs: Tensors = {};
  for (const name of expectation.outputNames) {
    const tensor = getOwn(given, name);
    if (tensor) {
      checkOutput(signature, signature.outputs.get(name)!, tensor, expectation.batchSize);
      setOwn(outputs, name, tensor);
    } else if (!signature.decoupled && expectation.requires(name)) {
      throw wrongOutput(signature, name, "is missing from its response");
    }
  }
  return outputs;
}

/** The implicit states in a response. Only a decoupled model's response may leave one out. */
export function checkStates({ model, states, decoupled }: Signature, given: Tensors): Tensors {
  const checked: Tensors = {};
  for (const { name, datatype, shape } of states.values()) {
    const state = getOwn(given, name);
    if (!state && decoupled) continue;
    if (state?.datatype !== datatype || !shapeFits(state.shape, shape)) {
      const got = state ? `${state.datatype} ${formatShape(state.shape)}` : "nothing";
      throw new InferenceError(
        "INTERNAL",
        `model ${quote(model)} must give its state ${quote(name)} as ${datatype} ${formatShape(shape)}, but gave ${got}`,
      );
    }
    setOwn(checked, name, state);
  }
  return checked;
}

function checkOutput(signature: Signature, expected: TensorRule, tensor: Tensor, batchSize: number): void {
  const { name } = expected;
  const { datatype, shape } = tensor;
  const dims = expected.modelShape ?? expected.shape;
  if (datatype !== expected.datatype)
    throw wrongOutput(signature, name, `is ${datatype}, but its config says ${expected.datatype}`);
  if (!shapeFits(shape, dims) || (signature.keepsRows && shape[0] !== batchSize)) {
    const wanted = formatShape(signature.keepsRows ? [batchSize, ...dims.slice(1)] : dims);
    const problem = `has shape ${formatShape(shape)}, but its config and the request require ${wanted}`;
    throw wrongOutput(signature, name, problem);
  }
  const count = countElements(tensor);
  if (count !== elementCount(shape))
    throw wrongOutput(signature, name, `has shape ${formatShape(shape)}, but ${count} elements`);
}

function wrongOutput({ model }: Signature, name: string, problem: string): InferenceError {
  return new InferenceError("INTERNAL", `output ${quote(name)} of model ${quote(model)} ${problem}`);
}
