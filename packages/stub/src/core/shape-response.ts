import type { InferRequest, Tensors } from "@x/protocol";
import { getOwn, mapValues } from "@x/protocol/internal";
import { checkOutputs, type Expectation } from "@x/runtime/internal";
import type { LoadedModel } from "../repository/loaded-model.js";
import { classify } from "./classification.js";
import { reshape } from "./reshape.js";

/** Checks a model's outputs against its config, and gives those that were asked for in the form that was asked for. */
export function shapeOutputs(
  { signature, labels }: LoadedModel,
  given: Tensors,
  job: Expectation & { readonly request: InferRequest },
): Tensors {
  return mapValues(checkOutputs(signature, given, job), (output, name) => {
    const { modelShape, shape } = signature.outputs.get(name)!;
    const tensor = modelShape ? reshape(output, modelShape, shape) : output;
    const classes = getOwn(job.request.outputs, name)?.classification;
    return classes ? classify(name, tensor, classes, signature.maxBatchSize > 0, labels.get(name)) : tensor;
  });
}
