import { checkChoice, checkName, checkOptionNames, wrongValue } from "@x/client/internal";
import { checkWellFormed, didYouMean, invalidArgument, isRecord, quote } from "@x/protocol/internal";
import { toImageUrl } from "./images.js";
import type { ChatRequest, Message, Tool, ToolCall } from "./types.js";

/** A message that has been checked. */
export interface CheckedMessage {
  readonly role: Message["role"];
  /** Texts, with neighbours joined, and images. */
  readonly parts: readonly (string | { readonly url: string })[];
  readonly toolCalls: readonly ToolCall[];
  readonly toolCallId: string | undefined;
}

/** The messages and tools of a chat request, checked. */
export interface Conversation {
  readonly messages: readonly CheckedMessage[];
  /** Empty when the model must not call any. */
  readonly tools: readonly Tool[];
  /** `true` when the model must call a tool, or the name of the one that it must call. */
  readonly mustCall: boolean | string;
}

const ROLES = ["system", "user", "assistant", "tool"] as const;
const MESSAGE_NAMES = new Set(["role", "content", "toolCalls", "toolCallId"]);
const TOOL_NAMES = new Set(["name", "description", "parameters"]);

/** Checks the parts of a request that only `chat` has. */
export function checkConversation({ messages, tools = [], toolChoice = "auto" }: ChatRequest): Conversation {
  if (!Array.isArray(messages as unknown)) throw wrongValue("messages", "an array of { role, content }", messages);
  if (messages.length === 0) throw invalidArgument("messages is empty; give at least one");
  const names = checkTools(tools);
  let mustCall: Conversation["mustCall"];
  if (isRecord(toolChoice)) {
    mustCall = checkName(toolChoice.name, "toolChoice.name");
    if (!names.has(mustCall)) {
      throw invalidArgument(`toolChoice names ${quote(mustCall)}, which is not in tools${didYouMean(mustCall, names)}`);
    }
  } else mustCall = checkChoice(toolChoice, "toolChoice", ["auto", "none", "required"]) === "required";
  if (mustCall && names.size === 0) throw invalidArgument('toolChoice is "required", but there are no tools');
  return {
    messages: Array.from(messages, (message, index) => checkMessage(message, `messages[${index}]`)),
    tools: toolChoice === "none" ? [] : tools,
    mustCall,
  };
}

function checkTools(tools: readonly Tool[]): Set<string> {
  if (!Array.isArray(tools as unknown))
    throw wrongValue("tools", "an array of { name, description, parameters }", tools);
  const names = new Set<string>();
  for (const [index, tool] of tools.entries()) {
    const subject = `tools[${index}]`;
    checkOptionNames(tool, TOOL_NAMES, subject);
    const { name, description = "", parameters = {} } = tool;
    if (typeof name !== "string" || !/^[\p{L}\p{N}_.:/ -]+$/u.test(name)) {
      throw wrongValue(`${subject}.name`, "letters, digits, spaces and _ . : / -", name);
    }
    if (typeof description !== "string") throw wrongValue(`${subject}.description`, "a string", description);
    checkSchema(parameters, `${subject}.parameters`);
    if (names.has(name)) throw invalidArgument(`two tools are named ${quote(name)}; rename one`);
    names.add(name);
  }
  return names;
}

/** Refuses what is not a JSON Schema, such as a validation library's own object. */
export function checkSchema(schema: unknown, name: string): void {
  if (!isRecord(schema)) throw wrongValue(name, "a JSON Schema, as an object", schema);
  if (typeof schema["safeParse"] === "function") {
    throw invalidArgument(`${name} must be a JSON Schema, but got a Zod schema; convert it with z.toJSONSchema()`);
  }
}

function checkMessage(message: Message, subject: string): CheckedMessage {
  if (!isRecord(message as unknown)) throw wrongValue(subject, "{ role, content }", message);
  checkOptionNames(message, MESSAGE_NAMES, subject);
  const role = checkChoice(message.role, `${subject}.role`, ROLES);
  const { toolCalls = [], toolCallId } = message;
  if (!Array.isArray(toolCalls as unknown)) throw wrongValue(`${subject}.toolCalls`, "an array", toolCalls);
  if (toolCalls.length > 0 && role !== "assistant") {
    throw invalidArgument(`${subject} has toolCalls, which only an assistant's message may have`);
  }
  for (const [index, call] of toolCalls.entries()) {
    const name = `${subject}.toolCalls[${index}]`;
    if (!isRecord(call as unknown)) throw wrongValue(name, "{ id, name, arguments }", call);
    checkName(call.id, `${name}.id`);
    checkName(call.name, `${name}.name`);
    if (!isRecord(call.arguments)) throw wrongValue(`${name}.arguments`, "an object, not its JSON", call.arguments);
  }
  if (toolCallId !== undefined) checkName(toolCallId, `${subject}.toolCallId`);
  const content = message.content ?? (toolCalls.length > 0 ? "" : undefined);
  return { role, parts: checkContent(content, `${subject}.content`), toolCalls, toolCallId };
}

function checkContent(content: unknown, subject: string): CheckedMessage["parts"] {
  if (typeof content === "string") return [checkWellFormed(content, () => subject)];
  if (!Array.isArray(content)) throw wrongValue(subject, "a string, or an array of text and image parts", content);
  const parts: CheckedMessage["parts"][number][] = [];
  for (const [index, part] of (content as unknown[]).entries()) {
    const name = `${subject}[${index}]`;
    if (!isRecord(part)) throw wrongValue(name, '{ type: "text", text } or { type: "image", image }', part);
    const { type, text, image } = part;
    if (checkChoice(type, `${name}.type`, ["text", "image"]) === "image") {
      parts.push({ url: toImageUrl(image, `${name}.image`) });
    } else if (typeof text === "string") {
      // Joined before they are escaped, so that a special token cannot be spelt across two parts.
      const before = typeof parts.at(-1) === "string" ? (parts.pop() as string) : "";
      parts.push(before + checkWellFormed(text, () => `${name}.text`));
    } else throw wrongValue(`${name}.text`, "a string", text);
  }
  return parts;
}
