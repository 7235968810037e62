export type { CatalogOptions } from "../adapters/model-catalog.js";
export { openaiHandler, type OpenAIHandlerOptions } from "./handler.js";
