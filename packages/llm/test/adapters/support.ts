import { type LanguageStandInOptions, embeddingStandIn, languageStandIn, STAND_IN_TEMPLATE } from "@x/llm/testing";
import { serve } from "@x/stub";
import { onTestFinished } from "vitest";
import type { DialectName } from "../../src/index.js";

export { collect } from "../support.js";

export const chatTemplate = STAND_IN_TEMPLATE;

/** A server with the language model `llm`, the embedding model `embedder`, and `adder`, which is neither. */
export async function serveStandIns(replies: LanguageStandInOptions["replies"], dialect: DialectName = "vllm") {
  const llm = languageStandIn(dialect, { replies });
  const embedder = embeddingStandIn("text", { embed: (text) => [text.length, 0.5, -1] });
  const numbers = { X: { datatype: "INT32", dims: [1] } } as const;
  const adder = { inputs: numbers, outputs: { Y: numbers.X }, execute: () => ({ Y: [1] }) };
  const server = await serve({ models: { llm, embedder, adder } });
  onTestFinished(() => server.close());
  return { server, client: server.client, requests: llm.requests, texts: embedder.texts };
}

/** An answer that goes on until it is cancelled. */
export async function* endless(): AsyncGenerator<string> {
  for (;;) yield await new Promise<string>((resolve) => setTimeout(resolve, 2, " more"));
}

/** An answer that fails after its first words. */
export function* broken(): Generator<string> {
  yield "So";
  yield " far";
  throw new Error("the engine died");
}

/** The schema that vLLM was asked to hold an answer to. */
export function schemaSent({ inputs }: { inputs: Readonly<Record<string, unknown>> }): unknown {
  return (JSON.parse(inputs["structured_outputs"] as string) as { json: unknown }).json;
}

/** One transparent pixel. */
export const PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYAAAAAYAAjCB0C8AAAAASUVORK5CYII=";

export const WEATHER_CALL = { toolCalls: [{ name: "weather", arguments: { city: "Oslo" } }] };
