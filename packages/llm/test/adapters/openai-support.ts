import { openaiHandler, type OpenAIHandlerOptions } from "@x/llm/openai";
import OpenAI from "openai";
import { chatTemplate, serveStandIns } from "./support.js";

export const messages = [{ role: "user" as const, content: "Hi" }];

/** OpenAI's own client, whose requests go straight to a handler. */
export async function gateway(
  replies: Parameters<typeof serveStandIns>[0],
  options: OpenAIHandlerOptions = {},
  dialect?: Parameters<typeof serveStandIns>[1],
) {
  const served = await serveStandIns(replies, dialect);
  const handle = openaiHandler(served.client, { chatTemplate, ...options });
  const send = (path: string, init?: RequestInit) => handle(new Request(`http://localhost${path}`, init));
  const openai = new OpenAI({
    baseURL: "http://localhost/api/v1",
    apiKey: "secret",
    maxRetries: 0,
    fetch: (url, init) => handle(new Request(url, init)),
  });
  return { ...served, openai, send };
}
