import type { ModelHandle } from "@x/client";
import { tensor } from "@x/protocol";
import { chooseBatchSize, splitBatches } from "./batches.js";
import type { Encoder } from "./encoder.js";
import { chooseOutput } from "./kinds.js";
import type { EmbeddingModelOptions } from "./types.js";
import { outputOf, splitVectors } from "./vectors.js";

/** A model that takes texts and gives their vectors, such as an ensemble with a tokenizer in it. */
export function textEncoder(model: ModelHandle, options: EmbeddingModelOptions): Encoder {
  const input = model.inputs.find(({ optional }) => !optional) ?? model.inputs[0]!;
  const name = chooseOutput(model, options.output, false);
  const givesRows = model.outputs.find((output) => output.name === name)!.shape.length > 1;
  const batchSize = chooseBatchSize(model, givesRows ? (input.shape[0] ?? 1) : 1, options.batchSize);
  return {
    defaultConcurrency: 4,
    group(all) {
      // The model pads each batch to its longest text.
      const sorted = all.toSorted((a, b) => b.text.length - a.text.length);
      return splitBatches(sorted, (batch) => batch.length < batchSize);
    },
    async encode(batch, callOptions) {
      const shape = input.shape.map((_, axis) => (axis === 0 ? batch.length : 1));
      const texts = batch.map(({ text }) => text);
      const response = await model.infer(
        { [input.name]: tensor(texts, { shape }) },
        { ...callOptions, outputs: [name] },
      );
      return { vectors: splitVectors(outputOf(response, name), name, batch.length) };
    },
  };
}
