import { checkChoice, checkCount, checkOptionNames, wrongValue } from "@x/client/internal";
import { plainInputs } from "./language-stand-in.js";
import { normalize } from "../embedding/vectors.js";
import { splitTokens } from "./script.js";
import { SIGNATURES } from "./signatures.js";
import type { StandInModel } from "./types.js";

/** The options of {@link embeddingStandIn}. */
export interface EmbeddingStandInOptions {
  /** The length of the default vectors, which are close for texts that share words. 384 by default. */
  readonly dimensions?: number | undefined;
  /** Gives a text's vector instead. */
  readonly embed?: ((text: string) => ArrayLike<number>) | undefined;
}

/** A model that gives a vector for each text. */
export interface EmbeddingStandIn extends StandInModel {
  /** Every text so far, in the order of arrival. */
  readonly texts: string[];
}

interface VllmRequest {
  readonly input: string;
  readonly pooling_params?: { readonly dimensions?: readonly number[] };
}

const OPTION_NAMES = new Set(["dimensions", "embed"]);

/**
 * Makes a stand-in for an embedding model: vLLM's, or one with the input `text` and the output `embedding`.
 * @example await using server = await serve({ models: { embedder: embeddingStandIn("text") } });
 */
export function embeddingStandIn(kind: "vllm" | "text", options: EmbeddingStandInOptions = {}): EmbeddingStandIn {
  checkChoice(kind, "the kind", ["vllm", "text"]);
  checkOptionNames(options, OPTION_NAMES, "embeddingStandIn");
  const dimensions = checkCount(options.dimensions ?? 384, "dimensions");
  const { embed = (text) => countWords(text, dimensions) } = options;
  if (typeof embed !== "function") throw wrongValue("embed", "a function", embed);
  const texts: string[] = [];
  const vectorOf = (text: string): number[] => {
    texts.push(text);
    return Array.from(embed(text));
  };
  if (kind === "text") {
    return {
      texts,
      concurrency: 1,
      config: {
        maxBatchSize: 32,
        input: [{ name: "text", dataType: "TYPE_STRING", dims: [1] }],
        output: [{ name: "embedding", dataType: "TYPE_FP32", dims: [-1] }],
      },
      execute: async ({ inputs }) => ({ embedding: inputs["text"]!.strings().map(vectorOf) }),
    };
  }
  return {
    texts,
    concurrency: Infinity,
    config: { ...SIGNATURES.vllm, modelTransactionPolicy: { decoupled: true } },
    async execute(request, { send }) {
      const inputs = plainInputs(request);
      const json = inputs["embedding_request"];
      if (typeof json !== "string") throw new Error("this model only embeds, and does not support 'generate' requests");
      const { input, pooling_params: pooling } = JSON.parse(json) as VllmRequest;
      await send({
        text_output: [JSON.stringify(vectorOf(input).slice(0, pooling?.dimensions?.[0]))],
        ...(inputs["return_num_input_tokens"] === true && { num_input_tokens: [splitTokens(input).length] }),
      });
      return undefined;
    },
  };
}

/** A vector of length 1 in which each word adds to the place that its FNV-1a hash picks. */
function countWords(text: string, dimensions: number): Float32Array {
  const vector = new Float32Array(dimensions);
  for (const word of text.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [""]) {
    let hash = 0x811c9dc5;
    for (const character of word) hash = Math.imul(hash ^ character.codePointAt(0)!, 0x01000193);
    vector[(hash >>> 0) % dimensions]! += 1;
  }
  normalize(vector);
  return vector;
}
