import { isRecord, messageOf } from "@x/protocol/internal";
import type { ImagePart, Message, TextPart, Tool, ToolCall, ToolChoice } from "../language/types.js";
import { quoteUnsafeNumbers } from "../text/json.js";
import { parseBounded } from "./body.js";
import type { Fields } from "./fields.js";

/** The conversation of a chat request. */
export function readMessages(body: Fields): Message[] {
  return (body.objects("messages") ?? body.missing("messages")).map((message) => {
    const role = message.oneOf("role", "system", "developer", "user", "assistant", "tool") ?? message.missing("role");
    const toolCalls = message.objects("tool_calls")?.map(readToolCall);
    return {
      role: role === "developer" ? "system" : role,
      content: Array.isArray(message.get("content"))
        ? message.objects("content")!.map(readPart)
        : (message.string("content") ?? message.string("refusal")),
      toolCalls: toolCalls?.length ? toolCalls : undefined,
      toolCallId: message.string("tool_call_id"),
    };
  });
}

function readPart(part: Fields): TextPart | ImagePart {
  const type = part.oneOf("type", "text", "refusal", "image_url") ?? part.missing("type");
  if (type !== "image_url") return { type: "text", text: part.string(type) ?? part.missing(type) };
  const image = part.object(type) ?? part.missing(type);
  const url = image.string("url") ?? image.missing("url");
  // The server would fetch an address from inside its own network, for whoever asked.
  if (!url.startsWith("data:")) image.refuse("url", "must hold the image itself, as data:image/png;base64,...");
  return { type: "image", image: url };
}

function readToolCall(call: Fields): ToolCall {
  const { name, described } = readFunction(call);
  const json = described.string("arguments")?.trim() || "{}";
  let parsed: unknown;
  try {
    parsed = parseBounded(quoteUnsafeNumbers(json), "it");
  } catch (error) {
    described.refuse("arguments", `must be the text of a JSON object, but ${messageOf(error)}`);
  }
  if (!isRecord(parsed)) return described.refuse("arguments", "must be the text of a JSON object");
  return { id: call.string("id") ?? call.missing("id"), name, arguments: parsed };
}

/** The tools of a chat request, and which of them the model may call. */
export function readTools(body: Fields): { tools: Tool[] | undefined; toolChoice: ToolChoice | undefined } {
  const tools = body.objects("tools")?.map((tool) => {
    const { name, described } = readFunction(tool);
    return { name, description: described.string("description"), parameters: described.record("parameters") };
  });
  const toolChoice = isRecord(body.get("tool_choice"))
    ? { name: readFunction(body.object("tool_choice")!).name }
    : body.oneOf("tool_choice", "auto", "none", "required");
  return { tools: tools?.length ? tools : undefined, toolChoice };
}

/** Tools, calls and choices all have the form `{ type: "function", function: { name } }`. */
function readFunction(wrapper: Fields): { name: string; described: Fields } {
  wrapper.oneOf("type", "function");
  const described = wrapper.object("function") ?? wrapper.missing("function");
  return { name: described.string("name") ?? described.missing("name"), described };
}
