import { wrongValue } from "@x/client/internal";
import { isRecord } from "@x/protocol/internal";
import type { ToolCall, ToolFormatName } from "../language/types.js";

/** An answer that calls tools, which the stand-in writes in its `toolFormat`. */
export interface ScriptedToolCalls {
  /** What the model says before the calls. */
  readonly text?: string | undefined;
  readonly toolCalls: readonly Omit<ToolCall, "id">[];
}

/** One answer: a text, in which each word is a token; the tokens themselves; tool calls; or an error to fail with. */
export type ScriptedReply = string | Iterable<string> | AsyncIterable<string> | ScriptedToolCalls | Error;

/** A text's tokens, as a stand-in counts them: each word, with the white space before it. */
export function splitTokens(text: string): string[] {
  return text.match(/\s*\S+|\s+/g) ?? [];
}

/** The tokens that a model would generate to give a reply. */
export function tokensOf(reply: ScriptedReply, format: ToolFormatName): Iterable<string> | AsyncIterable<string> {
  if (reply instanceof Error) throw reply;
  if (typeof reply === "string") return splitTokens(reply);
  if (typeof reply === "object" && reply !== null) {
    if (Symbol.iterator in reply || Symbol.asyncIterator in reply) return reply;
    if (Array.isArray(reply.toolCalls) && reply.toolCalls.every(isRecord))
      return splitTokens(writeCalls(reply, format));
  }
  throw wrongValue("a stand-in's reply", "a text, a list of tokens, { toolCalls } or an Error", reply);
}

function writeCalls({ text = "", toolCalls }: ScriptedToolCalls, format: ToolFormatName): string {
  const key = format === "llama3" ? "parameters" : "arguments";
  const calls = toolCalls.map(
    ({ name, arguments: values }) => `{"name": ${JSON.stringify(name)}, "${key}": ${JSON.stringify(values ?? {})}}`,
  );
  if (format === "mistral") return `${text}[TOOL_CALLS][${calls.join(", ")}]`;
  if (format === "llama3") return `${text && `${text}<|python_tag|>`}${calls.join("; ")}`;
  return text + calls.map((call) => `<tool_call>\n${call}\n</tool_call>`).join("\n");
}
