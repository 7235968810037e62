import type {
  JSONValue,
  LanguageModelV3,
  LanguageModelV3GenerateResult,
  LanguageModelV3StreamPart,
  LanguageModelV3ToolCall,
} from "@ai-sdk/provider";
import type { ModelCatalog } from "../adapters/model-catalog.js";
import type { FinishReason, GenerationChunk, TokenLogprob, ToolCall, Usage } from "../language/types.js";
import { callOptionsOf, PROVIDER } from "./options.js";
import { chatRequestOf } from "./request.js";

/** One of a catalog's language models, as the SDK wants it. */
export function sdkLanguageModel(catalog: ModelCatalog, modelId: string): LanguageModelV3 {
  return {
    specificationVersion: "v3",
    provider: PROVIDER,
    modelId,
    // The SDK then downloads images itself, which suits every dialect.
    supportedUrls: {},

    async doGenerate(options) {
      const request = chatRequestOf(options);
      const llm = await catalog.languageModel(modelId, options.abortSignal);
      const { text, toolCalls, finishReason, usage, logprobs } = await llm
        .chat(request, callOptionsOf(options))
        .catch((error: unknown) => Promise.reject(failureOf(error, options.abortSignal)));
      return {
        content: [...(text ? [{ type: "text" as const, text }] : []), ...toolCalls.map(toolCallPart)],
        ...ending(finishReason, usage, logprobs),
        request: { body: request },
        warnings: [],
      };
    },

    async doStream(options) {
      const request = chatRequestOf(options);
      const llm = await catalog.languageModel(modelId, options.abortSignal);
      const chunks = llm.chatStream(request, callOptionsOf(options));
      // A failure before the first token fails the call, as a hosted model's does, so that a fallback can take over.
      const first = await chunks
        .next()
        .catch((error: unknown) => Promise.reject(failureOf(error, options.abortSignal)));
      return { stream: partStream(first.value!, chunks, options), request: { body: request } };
    },
  };
}

function partStream(
  first: GenerationChunk,
  rest: AsyncIterator<GenerationChunk>,
  { abortSignal, includeRawChunks }: { abortSignal?: AbortSignal; includeRawChunks?: boolean },
): ReadableStream<LanguageModelV3StreamPart> {
  const partsOf = partWriter(includeRawChunks ?? false);
  let isCancelled = false;
  return new ReadableStream({
    start(controller) {
      controller.enqueue({ type: "stream-start", warnings: [] });
      for (const part of partsOf(first)) controller.enqueue(part);
    },
    async pull(controller) {
      try {
        for (let parts: LanguageModelV3StreamPart[] = []; parts.length === 0;) {
          const next = await rest.next();
          if (isCancelled) return;
          if (next.done) return controller.close();
          for (const part of (parts = partsOf(next.value))) controller.enqueue(part);
        }
      } catch (error) {
        if (abortSignal?.aborted) throw abortSignal.reason;
        // The SDK hands an error part to `onError`, and ends the step in order.
        controller.enqueue({ type: "error", error });
        controller.enqueue({ type: "finish", ...ending("error", {}, undefined) });
        controller.close();
      }
    },
    async cancel() {
      isCancelled = true;
      await rest.return?.();
    },
  });
}

/** Turns the chunks of one answer, in order, into the SDK's parts. */
function partWriter(includesRaw: boolean): (chunk: GenerationChunk) => LanguageModelV3StreamPart[] {
  let [texts, isInText] = [0, false];
  let logprobs: TokenLogprob[] | undefined;
  return (chunk) => {
    const { text, toolCalls = [], finishReason } = chunk;
    const parts: LanguageModelV3StreamPart[] = includesRaw ? [{ type: "raw", rawValue: chunk }] : [];
    for (const entry of chunk.logprobs ?? []) (logprobs ??= []).push(entry);
    if (text && !isInText) parts.push({ type: "text-start", id: String(++texts) });
    if (text) parts.push({ type: "text-delta", id: String(texts), delta: text });
    isInText ||= text !== "";
    if (isInText && (toolCalls.length > 0 || finishReason)) {
      parts.push({ type: "text-end", id: String(texts) });
      isInText = false;
    }
    for (const call of toolCalls.map(toolCallPart)) {
      const { toolCallId: id, toolName, input: delta } = call;
      parts.push({ type: "tool-input-start", id, toolName }, { type: "tool-input-delta", id, delta });
      parts.push({ type: "tool-input-end", id }, call);
    }
    if (finishReason) parts.push({ type: "finish", ...ending(finishReason, chunk.usage ?? {}, logprobs) });
    return parts;
  };
}

function toolCallPart(call: ToolCall): LanguageModelV3ToolCall {
  return { type: "tool-call", toolCallId: call.id, toolName: call.name, input: JSON.stringify(call.arguments) };
}

function ending(
  reason: FinishReason | "error",
  { inputTokens, outputTokens }: Usage,
  logprobs: readonly TokenLogprob[] | undefined,
): Pick<LanguageModelV3GenerateResult, "finishReason" | "usage" | "providerMetadata"> {
  return {
    finishReason: { unified: reason === "tool_calls" ? "tool-calls" : reason, raw: reason },
    usage: {
      inputTokens: { total: inputTokens, noCache: undefined, cacheRead: undefined, cacheWrite: undefined },
      outputTokens: { total: outputTokens, text: undefined, reasoning: undefined },
    },
    ...(logprobs && { providerMetadata: { [PROVIDER]: { logprobs: logprobs as unknown as JSONValue } } }),
  };
}

/** The SDK tells an abort from a failure by the signal's own reason. */
function failureOf(error: unknown, signal: AbortSignal | undefined): unknown {
  return signal?.aborted ? signal.reason : error;
}
