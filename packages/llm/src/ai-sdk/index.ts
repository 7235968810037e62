export type { CatalogOptions } from "../adapters/model-catalog.js";
export { createXinfer, type XinferProvider, type XinferProviderOptions } from "./provider.js";
