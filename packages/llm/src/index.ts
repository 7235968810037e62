export { DIALECT_NAMES, recognizeDialect } from "./dialects/choose.js";
export type {
  Dialect,
  DialectCall,
  DialectName,
  DialectOutputs,
  DialectReply,
  DialectRequest,
} from "./dialects/dialect.js";
export { embeddingModel } from "./embedding/embedding-model.js";
export { recognizeEmbedding } from "./embedding/kinds.js";
export type {
  EmbeddingKind,
  EmbeddingModel,
  EmbeddingModelOptions,
  EmbedOptions,
  EmbedResult,
  Pooling,
} from "./embedding/types.js";
export { languageModel } from "./language/language-model.js";
export type { LanguageModelOptions } from "./language/options.js";
export type {
  ChatRequest,
  CompletionRequest,
  FinishReason,
  GenerationChunk,
  GenerationOptions,
  GenerationResult,
  GenerationSettings,
  ImagePart,
  JsonSchema,
  LanguageModel,
  Lora,
  Message,
  TextPart,
  TokenLogprob,
  Tool,
  ToolCall,
  ToolChoice,
  ToolFormatName,
  Usage,
} from "./language/types.js";
export { loadTokenizer } from "./tokenizer/load.js";
export type { HubRepository, LoadedTokenizer, TokenizerFiles, TokenizerSource } from "./tokenizer/types.js";
