import { createFileRegistry, type DescMessage, type FileRegistry, fromBinary } from "@bufbuild/protobuf";
import { FileDescriptorSetSchema } from "@bufbuild/protobuf/wkt";
import { modelConfigDescriptorSet } from "../generated/inference/model_config_descriptor.js";
import { fromBase64 } from "../platform/index.js";

let registry: FileRegistry | undefined;

/** The descriptors of the config's messages and enums, decoded on first use. */
export function configRegistry(): FileRegistry {
  registry ??= createFileRegistry(fromBinary(FileDescriptorSetSchema, fromBase64(modelConfigDescriptorSet)));
  return registry;
}

/** The descriptor of `ModelConfig`. */
export function configSchema(): DescMessage {
  return configRegistry().getMessage("inference.ModelConfig")!;
}
