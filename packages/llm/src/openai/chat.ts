import type { ChatRequest, LanguageModel, ToolCall } from "../language/types.js";
import { answer, type Choice } from "./answer.js";
import { settingsOfChoices } from "./choices.js";
import type { Fields } from "./fields.js";
import { chatLogprobs, MAX_TOP_LOGPROBS } from "./logprobs.js";
import { readMessages, readTools } from "./messages.js";
import type { RouteContext } from "./route.js";
import { BOOKKEEPING, readCommon } from "./settings.js";

const KIND = {
  idPrefix: "chatcmpl",
  object: "chat.completion",
  chunkObject: "chat.completion.chunk",
  opening: { delta: { role: "assistant", content: "" }, logprobs: null, finish_reason: null },
};

/** `POST /v1/chat/completions`. */
export async function chatCompletions(body: Fields, context: RouteContext): Promise<Response> {
  const common = readCommon(body);
  const conversation = { messages: readMessages(body), ...readTools(body), logprobs: readLogprobs(body) };
  const maxCalls = body.boolean("parallel_tool_calls") === false ? 1 : Infinity;
  if (body.strings("modalities")?.some((modality) => modality !== "text"))
    body.refuse("modalities", "can only be ['text']");
  body.refuseOthers(BOOKKEEPING);

  const llm = await context.catalog.languageModel(common.model, context.signal);
  const choices = settingsOfChoices(common.settings, common.n).map((settings) =>
    chatChoice(llm, { ...settings, ...conversation }, maxCalls, context.signal),
  );
  return answer(KIND, common, choices, context);
}

function readLogprobs(body: Fields): ChatRequest["logprobs"] {
  const [isWanted, top] = [body.boolean("logprobs"), body.wholeNumber("top_logprobs", 0, MAX_TOP_LOGPROBS)];
  if (top && !isWanted) body.refuse("top_logprobs", "needs logprobs to be true");
  return isWanted ? top || true : undefined;
}

function chatChoice(llm: LanguageModel, request: ChatRequest, maxCalls: number, signal: AbortSignal): Choice {
  let callsSent = 0;
  return {
    generate: () => llm.chat(request, { signal }),
    stream: () => llm.chatStream(request, { signal }),
    formatResult({ text, toolCalls, logprobs, finishReason }) {
      const calls = toolCalls.length > 0 ? toolCalls.slice(0, maxCalls).map(formatToolCall) : undefined;
      const message = { role: "assistant", content: calls && !text ? null : text, refusal: null, tool_calls: calls };
      return { message, logprobs: chatLogprobs(logprobs), finish_reason: finishReason };
    },
    formatChunk({ text, toolCalls = [], logprobs, finishReason }) {
      const events: object[] = [];
      if (text || logprobs?.length)
        events.push({ delta: { content: text }, logprobs: chatLogprobs(logprobs), finish_reason: null });
      for (const call of toolCalls.slice(0, maxCalls - callsSent)) {
        const delta = { tool_calls: [{ index: callsSent++, ...formatToolCall(call) }] };
        events.push({ delta, logprobs: null, finish_reason: null });
      }
      if (finishReason) events.push({ delta: {}, logprobs: null, finish_reason: finishReason });
      return events;
    },
  };
}

function formatToolCall(call: ToolCall): object {
  return { id: call.id, type: "function", function: { name: call.name, arguments: JSON.stringify(call.arguments) } };
}
