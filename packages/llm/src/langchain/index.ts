export type { CatalogOptions } from "../adapters/model-catalog.js";
export { ChatXinfer, type ChatXinferCallOptions, type ChatXinferInput } from "./chat-model.js";
export { XinferEmbeddings, type XinferEmbeddingsInput } from "./embeddings.js";
