export { type ConfigPath, locateConfigField } from "./locate.js";
export { ConfigSyntaxError, configText, type ParseOptions, parseModelConfig } from "./parse.js";
export { ConfigFieldError, createModelConfig, modelConfigFromJson, type ReadOptions } from "./read.js";
export type { ModelConfig, ModelConfigInit } from "./types.js";
export { formatModelConfig } from "./format.js";
export { modelConfigToJson, type WriteOptions } from "./write.js";
