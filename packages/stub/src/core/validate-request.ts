import type { InferRequest, Tensor } from "@x/protocol";
import { didYouMean, elementCount, formatShape, getOwn, invalidArgument, quote, shapeFits } from "@x/protocol/internal";
import type { Signature, TensorRule } from "@x/runtime/internal";
import { checkClassifiable } from "./classification.js";

/** Checks a request against its model, in Triton's order and with its phrases. Gives the batch size. */
export function validateRequest(signature: Signature, { inputs, outputs }: InferRequest): number {
  if (outputs) {
    for (const name of Object.keys(outputs)) {
      const output = signature.outputs.get(name);
      if (!output) throw unexpectedName("output", name, signature);
      if (outputs[name]!.classification) checkClassifiable(output);
    }
  }
  const names = Object.keys(inputs);
  const { requiredInputs, maxBatchSize } = signature;
  if (names.length < requiredInputs.length || names.length > signature.inputs.size) throw wrongInputs(signature, names);
  for (const name of names) if (!signature.inputs.has(name)) throw unexpectedName("input", name, signature);
  if (names.length < signature.inputs.size && requiredInputs.some((name) => !getOwn(inputs, name)))
    throw wrongInputs(signature, names);
  const batchSize = maxBatchSize > 0 && names.length > 0 ? checkBatch(signature, names, inputs) : 1;
  for (const name of names) checkInput(signature, signature.inputs.get(name)!, inputs[name]!);
  return batchSize;
}

function checkBatch(signature: Signature, names: readonly string[], inputs: InferRequest["inputs"]): number {
  const { model, maxBatchSize } = signature;
  const batchSize = inputs[names[0]!]!.shape[0];
  for (const name of names) {
    const { shape } = inputs[name]!;
    if (shape.length === 0) {
      throw invalidArgument(`input ${quote(name)} has no shape but model requires batch dimension for ${quote(model)}`);
    }
    if (shape[0] !== batchSize) {
      throw invalidArgument(
        `input ${quote(name)} batch size does not match other inputs for ${quote(model)}: it has ${shape[0]} rows, and ${quote(names[0]!)} has ${batchSize}`,
      );
    }
  }
  if (batchSize! <= maxBatchSize) return batchSize!;
  const { name, shape: expected } = signature.inputs.get(names[0]!)!;
  const { shape } = inputs[name]!;
  const detail =
    shape.length === expected.length
      ? `has ${batchSize} rows`
      : `has the wrong rank. ${shapeMismatch(signature, expected, shape)}`;
  throw invalidArgument(
    `inference request batch-size must be <= ${maxBatchSize} for ${quote(model)}, but input ${quote(name)} ${detail}`,
  );
}

function checkInput(signature: Signature, expected: TensorRule, { datatype, shape }: Tensor): void {
  const { name } = expected;
  if (datatype !== expected.datatype) {
    throw invalidArgument(
      `inference input ${quote(name)} data-type is '${datatype}', but model ${quote(signature.model)} expects '${expected.datatype}'`,
    );
  }
  if (!shapeFits(shape, expected.shape)) {
    throw invalidArgument(
      `unexpected shape for input ${quote(name)} for model ${quote(signature.model)}. ${shapeMismatch(signature, expected.shape, shape)}`,
    );
  }
  if (shape.some((size) => size < 0)) elementCount(shape, `input ${quote(name)}`);
}

function shapeMismatch({ maxBatchSize }: Signature, expected: readonly number[], shape: readonly number[]): string {
  const lacksBatch = maxBatchSize > 0 && shape.length < expected.length;
  const note = lacksBatch ? ". The model batches, so the first dimension is the number of rows" : "";
  return `Expected ${formatShape(expected)}, got ${formatShape(shape)}${note}`;
}

function unexpectedName(kind: "input" | "output", name: string, signature: Signature): Error {
  const names = [...signature[`${kind}s`].keys()];
  const hint = didYouMean(name, names) || `; it has ${list(names)}`;
  return invalidArgument(`unexpected inference ${kind} ${quote(name)} for model ${quote(signature.model)}${hint}`);
}

function wrongInputs({ model, inputs, requiredInputs }: Signature, names: readonly string[]): Error {
  const counts =
    requiredInputs.length === inputs.size
      ? `expected ${inputs.size} inputs but got ${names.length} inputs`
      : `expected number of inputs between ${requiredInputs.length} and ${inputs.size} but got ${names.length} inputs`;
  const missing = requiredInputs.filter((name) => !names.includes(name));
  const fault =
    missing.length > 0
      ? `missing required input(s) ${list(missing)}`
      : `it has no input(s) ${list(names.filter((name) => !inputs.has(name)))}`;
  return invalidArgument(`${counts} for model ${quote(model)}. Got input(s) ${list(names)}, but ${fault}`);
}

function list(names: readonly string[]): string {
  return `[${names.slice(0, 32).map(quote).join(",")}${names.length > 32 ? ",..." : ""}]`;
}
