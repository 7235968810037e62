import type { EmbeddingModelV3, LanguageModelV3, ProviderV3 } from "@ai-sdk/provider";
import type { InferenceClient } from "@x/client";
import { invalidArgument, quote } from "@x/protocol/internal";
import { type CatalogOptions, ModelCatalog } from "../adapters/model-catalog.js";
import { sdkEmbeddingModel } from "./embedding-model.js";
import { sdkLanguageModel } from "./language-model.js";

/** The options of `createXinfer`. */
export type XinferProviderOptions = CatalogOptions;

/** A provider for the AI SDK. Calling it is short for `languageModel`. */
export interface XinferProvider extends ProviderV3 {
  (model: string): LanguageModelV3;
  textEmbeddingModel(model: string): EmbeddingModelV3;
}

/**
 * A server's models for the `ai` package, version 6 or 7. Nothing is sent until a model is used.
 * @example await generateText({ model: createXinfer(client, { tokenizer })("llama"), prompt: "Hello" });
 */
export function createXinfer(client: InferenceClient, options: XinferProviderOptions = {}): XinferProvider {
  const catalog = new ModelCatalog("createXinfer", client, options);
  const languageModel = (model: string): LanguageModelV3 => sdkLanguageModel(catalog, model);
  const embeddingModel = (model: string): EmbeddingModelV3 => sdkEmbeddingModel(catalog, model);
  return Object.assign((model: string) => languageModel(model), {
    specificationVersion: "v3" as const,
    languageModel,
    embeddingModel,
    textEmbeddingModel: embeddingModel,
    imageModel(modelId: string): never {
      throw invalidArgument(`this provider has no image models; call ${quote(modelId)} through client.model()`);
    },
  });
}
