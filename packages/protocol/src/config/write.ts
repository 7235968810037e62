import type { JsonObject, JsonValue } from "@bufbuild/protobuf";
import { mapValues } from "../records.js";
import { type Field, type MessageType, messageType } from "./fields.js";
import { createModelConfig } from "./read.js";
import type { ModelConfigInit } from "./types.js";

/** How much of a config is written. */
export interface WriteOptions {
  /** Leaves out zeros, empty strings and empty lists, which Triton's config route prints. */
  readonly omitDefaults?: boolean | undefined;
}

/** A config in the JSON form of Triton's HTTP routes: snake_case keys, enum names and bare numbers. */
export function modelConfigToJson(config: ModelConfigInit, options: WriteOptions = {}): JsonObject {
  return writeMessage(messageType(), createModelConfig(config), options);
}

function writeMessage(type: MessageType, message: unknown, options: WriteOptions): JsonObject {
  const json: JsonObject = {};
  for (const field of type.fields) {
    const value = (message as Record<string, unknown>)[field.localName];
    if (value === undefined || (options.omitDefaults && isDefault(field, value))) continue;
    const write = (item: unknown): JsonValue => {
      if (field.message) return writeMessage(field.message, item, options);
      return typeof item === "number" && !Number.isFinite(item) ? String(item) : (item as JsonValue);
    };
    if (field.kind === "list") json[field.name] = (value as unknown[]).map(write);
    else if (field.kind === "map") json[field.name] = mapValues(value as Record<string, unknown>, write);
    else json[field.name] = write(value);
  }
  return json;
}

function isDefault(field: Field, value: unknown): boolean {
  if (field.kind) return field.kind !== "oneof" && Object.keys(value as object).length === 0;
  return field.enum ? value === field.enum.values[0]!.name : value === "" || value === false || value === 0;
}
