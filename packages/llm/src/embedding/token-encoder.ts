import type { ModelHandle } from "@x/client";
import { InferenceError, tensor, type Tensors } from "@x/protocol";
import { formatShape, invalidArgument, quote } from "@x/protocol/internal";
import type { Tokenizer } from "../tokenizer/tokenizer.js";
import { chooseBatchSize, splitBatches } from "./batches.js";
import type { Encoder, EncoderInput } from "./encoder.js";
import { chooseOutput, roleOf } from "./kinds.js";
import { recipePooling } from "./recipe.js";
import type { EmbeddingModelOptions } from "./types.js";
import { outputOf, pool, splitVectors } from "./vectors.js";

/** A response has a vector for each token, so this bounds its size: 64 MiB for vectors of 1,024 numbers. */
const MOST_TOKENS_IN_BATCH = 16_384;

/** An encoder that takes `input_ids`, such as an ONNX export of a sentence-transformers model. */
export function tokenEncoder(model: ModelHandle, tokenizer: Tokenizer, options: EmbeddingModelOptions): Encoder {
  const inputs = model.inputs.filter(roleOf);
  const { shape } = inputs.find((input) => roleOf(input) === "input_ids")!;
  const hasRows = shape.length > 1;
  const batchSize = chooseBatchSize(model, hasRows ? shape[0]! : 1, options.batchSize);
  const fixedTokens = shape.at(-1)! > 0 ? shape.at(-1) : undefined;
  // Without a mask, padding would change a text's vector.
  const mayPad = fixedTokens !== undefined || inputs.some((input) => roleOf(input) === "attention_mask");
  const padToken = tokenizer.namedTokens["pad_token"];
  const padId = (padToken === undefined ? undefined : tokenizer.idOf(padToken)) ?? 0;
  const name = chooseOutput(model, options.output, options.pooling !== undefined);
  const perToken = model.outputs.find((output) => output.name === name)!.shape.length > shape.length;
  if (!perToken && options.pooling !== undefined) {
    throw invalidArgument(`output ${quote(name)} of model ${quote(model.name)} is pooled already; leave pooling out`);
  }
  const pooling = perToken ? (options.pooling ?? recipePooling(tokenizer)) : undefined;
  const lengthOf = ({ ids }: EncoderInput): number => ids!.length;

  function tensorsOf(batch: readonly EncoderInput[], length: number): Tensors {
    const entries = inputs.map((input) => {
      const role = roleOf(input);
      const values = new Int32Array(batch.length * length).fill(role === "input_ids" ? padId : 0);
      for (const [row, { ids = [] }] of batch.entries()) {
        const start = row * length;
        if (role === "input_ids") values.set(ids, start);
        else if (role === "attention_mask") values.fill(1, start, start + ids.length);
        else if (role === "position_ids") values.set([...ids.keys()], start);
      }
      const layout = { datatype: input.datatype, shape: hasRows ? [batch.length, length] : [length] };
      return [input.name, tensor(values, layout)] as const;
    });
    return Object.fromEntries(entries);
  }

  return {
    defaultConcurrency: 4,
    fixedTokens,
    group(all) {
      const empty = all.find((input) => lengthOf(input) === 0);
      if (empty) throw invalidArgument(`texts[${empty.index}] has no tokens, so it has no vector; leave it out`);
      // Longest first, so that a batch's first text sets its length, and a server short of memory says so at once.
      const sorted = all.toSorted((a, b) => lengthOf(b) - lengthOf(a));
      return splitBatches(sorted, (batch, input) => {
        const length = fixedTokens ?? lengthOf(batch[0]!);
        const isSmall = !perToken || (batch.length + 1) * length <= MOST_TOKENS_IN_BATCH;
        return batch.length < batchSize && isSmall && (mayPad || lengthOf(input) === length);
      });
    },
    async encode(batch, callOptions) {
      const length = fixedTokens ?? lengthOf(batch[0]!);
      const output = outputOf(await model.infer(tensorsOf(batch, length), { ...callOptions, outputs: [name] }), name);
      if (!pooling) return { vectors: splitVectors(output, name, batch.length) };
      const values = output.toFloat32();
      const width = output.shape.at(-1)!;
      if (output.shape.at(-2) !== length || values.length !== batch.length * length * width) {
        throw new InferenceError(
          "FAILED_PRECONDITION",
          `output ${quote(name)} has shape ${formatShape(output.shape)}, which is not one vector for each token of ${batch.length} texts of ${length}; set output to the one that holds the embeddings`,
        );
      }
      const vectors = batch.map((input, row) => {
        const start = row * length * width;
        return pool(values.subarray(start, start + lengthOf(input) * width), width, pooling);
      });
      return { vectors };
    },
  };
}
