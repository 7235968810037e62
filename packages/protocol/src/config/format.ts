import { fromJson } from "@bufbuild/protobuf";
import { toText } from "@bufbuild/protobuf/txtpb";
import { configSchema } from "./schema.js";
import type { ModelConfigInit } from "./types.js";
import { modelConfigToJson } from "./write.js";

/** A config as the text of a `config.pbtxt`. */
export function formatModelConfig(config: ModelConfigInit): string {
  return toText(configSchema(), fromJson(configSchema(), modelConfigToJson(config, { omitDefaults: true })));
}
