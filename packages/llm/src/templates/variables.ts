import { isRecord } from "@x/protocol/internal";
import type { CheckedMessage } from "../language/conversation.js";
import type { Tool } from "../language/types.js";
import { toJson } from "../text/json.js";

/** How one template wants its messages. */
export interface MessageStyle {
  readonly escape: (text: string) => string;
  /** Whether it writes a placeholder for an image part. */
  readonly takesImages: boolean;
  /** Whether it reads content only as a list of parts. */
  readonly needsParts: boolean;
  /** Whether the id of a tool call must be nine letters and digits. */
  readonly needsShortIds: boolean;
}

/** The `messages` variable, in the form that Hugging Face's templates expect. */
export function templateMessages(messages: readonly CheckedMessage[], style: MessageStyle): object[] {
  const { escape } = style;
  const shortIds = new Map<string, string>();
  const toolNames = new Map<string, string>();
  const idOf = (id: string): string => {
    if (!style.needsShortIds || /^[A-Za-z0-9]{9}$/.test(id)) return escape(id);
    if (!shortIds.has(id)) shortIds.set(id, `call${shortIds.size.toString(36).padStart(5, "0")}`);
    return shortIds.get(id)!;
  };
  return messages.map(({ role, parts, toolCalls, toolCallId }) => {
    const calls = toolCalls.map(({ id, name, arguments: values }) => {
      toolNames.set(id, name);
      const call = escapeJson({ name, arguments: values }, "a tool call's arguments", escape);
      return { id: idOf(id), type: "function", function: call };
    });
    const toolName = toolCallId === undefined ? undefined : toolNames.get(toolCallId);
    return {
      role,
      content: contentOf(parts, style),
      ...(calls.length > 0 && { tool_calls: calls }),
      ...(toolCallId !== undefined && { tool_call_id: idOf(toolCallId) }),
      ...(toolName !== undefined && { name: escape(toolName) }),
    };
  });
}

/** The `tools` variable. */
export function templateTools(tools: readonly Tool[], { escape }: MessageStyle): object[] {
  return tools.map(({ name, description, parameters }) => ({
    type: "function",
    function: escapeJson({ name, description, parameters }, "a tool's parameters", escape),
  }));
}

function contentOf(parts: CheckedMessage["parts"], style: MessageStyle): string | object[] {
  const texts = parts.filter((part) => typeof part === "string");
  const showsImages = style.takesImages && texts.length < parts.length;
  if (!showsImages && !style.needsParts) return style.escape(texts.join(""));
  return parts.map((part) =>
    typeof part === "string" ? { type: "text", text: style.escape(part) } : { type: "image" },
  );
}

/** A value as JSON would carry it, with every key and string escaped. */
function escapeJson(value: object, subject: string, escape: (text: string) => string): unknown {
  return JSON.parse(toJson(value, subject), (_, each: unknown) => {
    if (typeof each === "string") return escape(each);
    return isRecord(each) ? Object.fromEntries(Object.entries(each).map(([key, item]) => [escape(key), item])) : each;
  });
}
