import { configTypes, type FieldRow, modelConfigIndex } from "../generated/inference/model_config_fields.js";

/** A message of the config. */
export interface MessageType {
  readonly fields: readonly Field[];
}

/** An enum of the config. The first value is the default. */
export interface EnumType {
  readonly values: readonly { readonly name: string; readonly number: number }[];
}

/** A field of a message. Exactly one of `scalar`, `message` and `enum` gives the type of its values. */
export interface Field {
  readonly name: string;
  /** The name in camelCase. */
  readonly localName: string;
  readonly kind: FieldRow[2];
  /** The type of a map's keys, or the name of a oneof. */
  readonly detail: string | undefined;
  readonly scalar?: string;
  readonly message?: MessageType;
  readonly enum?: EnumType;
}

const messages: MessageType[] = [];

/** The fields of `ModelConfig`, or of the message with another index. */
export function messageType(index = modelConfigIndex): MessageType {
  return (messages[index] ??= { fields: (configTypes[index] as FieldRow[]).map(toField) });
}

function toField([name, type, kind, detail]: FieldRow): Field {
  const field = { name, localName: name.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase()), kind, detail };
  if (typeof type === "string") return { ...field, scalar: type };
  const row = configTypes[type]!;
  if (Array.isArray(row)) return { ...field, message: messageType(type) };
  return { ...field, enum: { values: Object.entries(row).map(([name, number]) => ({ name, number })) } };
}
