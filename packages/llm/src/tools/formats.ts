import type { ToolFormatName } from "../language/types.js";

/** How a family of models writes tool calls. Each call is JSON with a name and arguments. */
export interface ToolFormat {
  readonly name: ToolFormatName;
  /** What comes before a call. */
  readonly open: string;
  /** What ends one, unless the answer ends first. */
  readonly close: string | undefined;
  /** The character that begins an answer whose calls come without `open`, which a server may have dropped. */
  readonly bare: string | undefined;
  /** A call up to its name. */
  readonly start: string;
  /** Whether the markup is special tokens that are worth asking the server to keep. */
  readonly needsSpecialTokens: boolean;
}

/** The formats by name. */
export const TOOL_FORMATS: Readonly<Record<ToolFormatName, ToolFormat>> = {
  hermes: {
    name: "hermes",
    open: "<tool_call>",
    close: "</tool_call>",
    bare: undefined,
    start: '<tool_call>\n{"name": "',
    needsSpecialTokens: false,
  },
  llama3: {
    name: "llama3",
    open: "<|python_tag|>",
    close: undefined,
    bare: "{",
    start: '{"name": "',
    needsSpecialTokens: false,
  },
  mistral: {
    name: "mistral",
    open: "[TOOL_CALLS]",
    close: undefined,
    bare: "[",
    start: '[TOOL_CALLS][{"name": "',
    needsSpecialTokens: true,
  },
};

/** The beginning of a call, to the tool named if one is. A prompt that ends with it leaves the model no other way on. */
export function forcedStartOf(format: ToolFormat, template: string, name: string | undefined): string {
  // Mistral's newer models write the name first, and only the arguments as JSON.
  if (format.name === "mistral" && template.includes("[ARGS]")) return format.open + (name ? `${name}[ARGS]` : "");
  return name ? `${format.start}${name}",` : format.start;
}

/** The format that a chat template writes tool calls in, if it is a known one. */
export function recognizeToolFormat(template: string): ToolFormatName | undefined {
  // Some models put XML, not JSON, between Hermes's tags.
  if (template.includes("<tool_call>")) return /<function=|<arg_key>/.test(template) ? undefined : "hermes";
  if (template.includes("[TOOL_CALLS]")) return "mistral";
  return /<\|start_header_id\|>|<\|python_tag\|>/.test(template) ? "llama3" : undefined;
}
