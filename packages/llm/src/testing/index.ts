export { type EmbeddingStandIn, embeddingStandIn, type EmbeddingStandInOptions } from "./embedding-stand-in.js";
export { type LanguageStandIn, languageStandIn, type LanguageStandInOptions } from "./language-stand-in.js";
export type { ScriptedReply, ScriptedToolCalls } from "./script.js";
export { STAND_IN_TEMPLATE } from "./template.js";
export type { StandInContext, StandInInputs, StandInModel, StandInRequest } from "./types.js";
