import type { BindToolsInput, ToolChoice as LangChainToolChoice } from "@langchain/core/language_models/chat_models";
import { AIMessage, type BaseMessage, ChatMessage, type ContentBlock, ToolMessage } from "@langchain/core/messages";
import { convertToOpenAITool } from "@langchain/core/utils/function_calling";
import { getOwn, invalidArgument, isRecord, quote } from "@x/protocol/internal";
import type { ImagePart, Message, TextPart, Tool, ToolChoice } from "../language/types.js";

const ROLES: Readonly<Record<string, Message["role"]>> = {
  system: "system",
  developer: "system",
  human: "user",
  user: "user",
  ai: "assistant",
  assistant: "assistant",
  tool: "tool",
};

/** A message of LangChain's as one of ours. */
export function messageOf(message: BaseMessage, index: number): Message {
  const type = ChatMessage.isInstance(message) ? message.role : message.type;
  const role = getOwn(ROLES, type);
  if (!role)
    throw invalidArgument(`messages[${index}] has the role ${quote(type)}; use a system, human, AI or tool message`);
  const calls = AIMessage.isInstance(message) ? message.tool_calls : undefined;
  return {
    role,
    content:
      typeof message.content === "string"
        ? message.content
        : message.contentBlocks.flatMap((block) => partsOf(block, index)),
    toolCalls: calls?.length ? calls.map(({ id = "", name, args }) => ({ id, name, arguments: args })) : undefined,
    toolCallId: ToolMessage.isInstance(message) ? message.tool_call_id : undefined,
  };
}

function partsOf(block: ContentBlock.Standard, index: number): (TextPart | ImagePart)[] {
  if (block.type === "text") return [{ type: "text", text: block.text }];
  // Calls are in the message's `tool_calls` too, and chat templates leave earlier reasoning out.
  if (["tool_call", "tool_call_chunk", "reasoning"].includes(block.type)) return [];
  const image = block.type === "image" ? ((block["data"] ?? block["url"]) as ImagePart["image"]) : undefined;
  if (image) return [{ type: "image", image }];
  throw invalidArgument(`messages[${index}] has a block of type ${quote(block.type)}; send text, or an image's data`);
}

/** A tool in any of the forms that `bindTools` takes: LangChain's, OpenAI's, or one of ours. */
export function toolOf(tool: BindToolsInput): Tool {
  const converted = convertToOpenAITool(tool);
  const { name, description, parameters } = converted.function ?? (tool as Tool);
  return { name, description, parameters: parameters as Tool["parameters"] };
}

/** LangChain's `tool_choice`: a keyword, a tool's name, or OpenAI's object. */
export function toolChoiceOf(choice: LangChainToolChoice | undefined): ToolChoice | undefined {
  if (choice === undefined || choice === "auto" || choice === "none" || choice === "required") return choice;
  if (typeof choice === "string") return choice === "any" ? "required" : { name: choice };
  return { name: (isRecord(choice["function"]) ? choice["function"] : choice)["name"] as string };
}
