import type { EmbeddingModelV3 } from "@ai-sdk/provider";
import type { ModelCatalog } from "../adapters/model-catalog.js";
import type { EmbedOptions } from "../embedding/types.js";
import { callOptionsOf, PROVIDER, providerOptionsOf } from "./options.js";

/** One of a catalog's embedding models, as the SDK wants it. */
export function sdkEmbeddingModel(catalog: ModelCatalog, modelId: string): EmbeddingModelV3 {
  return {
    specificationVersion: "v3",
    provider: PROVIDER,
    modelId,
    // Given all the texts at once, `embed` can group them by length.
    maxEmbeddingsPerCall: Infinity,
    supportsParallelCalls: true,
    async doEmbed(options) {
      const own = providerOptionsOf<EmbedOptions>(options, ["dimensions", "truncate"]);
      const model = await catalog.embeddingModel(modelId, options.abortSignal);
      const { embeddings, usage } = await model.embed(options.values, { ...own, ...callOptionsOf(options) });
      return {
        embeddings: embeddings.map((vector) => Array.from(vector)),
        ...(usage.inputTokens !== undefined && { usage: { tokens: usage.inputTokens } }),
        warnings: [],
      };
    },
  };
}
