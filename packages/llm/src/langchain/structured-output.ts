import type { BaseLanguageModelInput, StructuredOutputMethodOptions } from "@langchain/core/language_models/base";
import type { BaseChatModelCallOptions, BindToolsInput } from "@langchain/core/language_models/chat_models";
import {
  assembleStructuredOutputPipeline,
  createContentParser,
  createFunctionCallingParser,
} from "@langchain/core/language_models/structured_output";
import type { Runnable } from "@langchain/core/runnables";
import { toJsonSchema } from "@langchain/core/utils/json_schema";
import { invalidArgument, isRecord, quote } from "@x/protocol/internal";
import type { JsonSchema } from "../language/types.js";

/** The call options that make a model write to a schema. */
export type Constraint = Pick<BaseChatModelCallOptions, "tool_choice"> & {
  tools?: BindToolsInput[];
  jsonSchema?: JsonSchema;
};

/** A model under a constraint, followed by LangChain's parser for the schema, which also checks a Zod schema. */
export function structuredOutput(
  constrain: (constraint: Constraint) => Runnable<BaseLanguageModelInput>,
  schema: Record<string, unknown>,
  { method = "jsonSchema", name, includeRaw }: StructuredOutputMethodOptions<boolean> = {},
): Runnable {
  const converted = toJsonSchema(schema) as JsonSchema;
  // A schema may come wrapped as OpenAI's function.
  const wrapper = typeof converted["name"] === "string" && isRecord(converted["parameters"]) ? converted : undefined;
  const jsonSchema = (wrapper?.["parameters"] as JsonSchema | undefined) ?? converted;
  if (method === "jsonSchema" || method === "jsonMode") {
    const model = constrain({ jsonSchema: method === "jsonMode" ? { type: "object" } : jsonSchema });
    return assembleStructuredOutputPipeline(model, createContentParser(schema), includeRaw);
  }
  if (method !== "functionCalling")
    throw invalidArgument(`method must be jsonSchema, functionCalling or jsonMode, but got ${quote(method)}`);
  const toolName = name ?? (wrapper?.["name"] as string | undefined) ?? "extract";
  const tool = { name: toolName, description: converted["description"], parameters: jsonSchema };
  const model = constrain({ tools: [tool], tool_choice: { name: toolName } });
  return assembleStructuredOutputPipeline(model, createFunctionCallingParser(schema, toolName), includeRaw);
}
