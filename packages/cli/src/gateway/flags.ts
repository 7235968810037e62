import type { OpenAIHandlerOptions } from "@x/llm/openai";
import { mapValues } from "@x/protocol/internal";
import { type ModelFlags, readModelOptions } from "../options/language-models.js";
import { note } from "../output.js";

/** The flags of the OpenAI API, in `xinfer openai` and in `xinfer serve`. */
export interface GatewayFlags extends ModelFlags {
  apiKey?: string[];
  maxBodyBytes?: number;
  maxRequests?: number;
  defaultMaxTokens?: number;
}

/** The help of the flags that are not about models. */
export const GATEWAY_HELP = {
  apiKey: "callers must send it as a bearer token; may be repeated (XINFER_API_KEY, or none)",
  maxBodyBytes: "the limit on a request's body (16777216)",
  maxRequests: "the most requests in progress; further ones get HTTP 429 (4096)",
  defaultMaxTokens: "max_tokens for a request that does not set it (4096)",
} as const;

/** The handler's options. Tokenizers are loaded now, so that a wrong one fails the start and not the first request. */
export async function readGatewayOptions(flags: GatewayFlags): Promise<OpenAIHandlerOptions> {
  const { loadTokenizer } = await import("@x/llm");
  const { models, ...shared } = await readModelOptions(flags);
  if (!flags.tokenizer && !flags.chatTemplate)
    note("warning: without --tokenizer or --chat-template, /v1/chat/completions refuses every request");
  const sources = new Set([shared, ...Object.values(models)].flatMap(({ tokenizer }) => tokenizer ?? []));
  const loaded = new Map(
    await Promise.all([...sources].map(async (each) => [each, await loadTokenizer(each)] as const)),
  );
  const withLoaded = (options: typeof shared): typeof shared =>
    options.tokenizer ? { ...options, tokenizer: loaded.get(options.tokenizer) } : options;
  const { apiKey = process.env["XINFER_API_KEY"], maxBodyBytes, maxRequests, defaultMaxTokens } = flags;
  return {
    ...withLoaded(shared),
    models: mapValues(models, withLoaded),
    apiKey,
    maxBodyBytes,
    maxRequests,
    defaultMaxTokens,
  };
}
