import { Embeddings } from "@langchain/core/embeddings";
import type { InferenceClient } from "@x/client";
import { type CatalogOptions, ModelCatalog } from "../adapters/model-catalog.js";
import type { EmbeddingModelOptions } from "../embedding/types.js";
import { checkModelName } from "./model-name.js";

/** What `XinferEmbeddings` takes: a client, a model's name, and the options of `embeddingModel`. */
export interface XinferEmbeddingsInput extends EmbeddingModelOptions, Pick<CatalogOptions, "models"> {
  readonly client: InferenceClient;
  readonly model: string;
  /** The length of each vector. Only vLLM can shorten them, for models that were trained for it. */
  readonly dimensions?: number | undefined;
}

/**
 * An embedding model for LangChain.js. Nothing is sent until it is used.
 * @example new XinferEmbeddings({ client, model: "minilm", tokenizer: "sentence-transformers/all-MiniLM-L6-v2" });
 */
export class XinferEmbeddings extends Embeddings {
  readonly model: string;
  readonly #catalog: ModelCatalog;
  readonly #dimensions: number | undefined;

  constructor({ client, model, dimensions, models, ...options }: XinferEmbeddingsInput) {
    super({});
    this.model = checkModelName("XinferEmbeddings", model);
    this.#catalog = new ModelCatalog("XinferEmbeddings", client, {
      models: { [model]: { ...options, ...models?.[model] } },
    });
    this.#dimensions = dimensions;
  }

  async embedDocuments(documents: string[]): Promise<number[][]> {
    const model = await this.#catalog.embeddingModel(this.model);
    const { embeddings } = await model.embed(documents, { dimensions: this.#dimensions });
    return embeddings.map((vector) => Array.from(vector));
  }

  async embedQuery(document: string): Promise<number[]> {
    return (await this.embedDocuments([document]))[0]!;
  }
}
