import type { InferenceClient } from "@x/client";
import { GrpcClient } from "@x/grpc";
import { HttpClient } from "@x/http";
import { type DialectName, languageModel, type LanguageModelOptions } from "@x/llm";
import { languageStandIn, type LanguageStandInOptions, STAND_IN_TEMPLATE } from "@x/llm/testing";
import { serve } from "@x/stub";
import { onTestFinished } from "vitest";

export type TransportName = "http" | "grpc" | "memory";

/** A user's greeting, for a test in which the messages do not matter. */
export const messages = [{ role: "user", content: "Hi" }] as const;

/** Serves a model as `m` until the test ends, and gives a client. */
export async function clientOf(model: object, transport: TransportName = "memory"): Promise<InferenceClient> {
  const usesSockets = transport !== "memory";
  const server = await serve({ models: { m: model }, allowMetrics: false, exitTimeoutMs: 0 });
  const client = !usesSockets
    ? server.client
    : transport === "http"
      ? new HttpClient(server.httpAddress)
      : new GrpcClient(server.grpcAddress);
  onTestFinished(async () => {
    await client.close({ timeoutMs: 0 });
    await server.close();
  });
  return client;
}

/** Serves a stand-in, and opens it. */
export async function openStandIn(
  dialect: DialectName,
  script: LanguageStandInOptions,
  options: LanguageModelOptions = {},
  transport?: TransportName,
) {
  const standIn = languageStandIn(dialect, script);
  const client = await clientOf(standIn, transport);
  const llm = await languageModel(client, "m", { chatTemplate: STAND_IN_TEMPLATE, ...options });
  return { llm, client, requests: standIn.requests };
}

/** Everything that a stream gives. */
export async function collect<T>(stream: AsyncIterable<T>): Promise<T[]> {
  const items: T[] = [];
  for await (const item of stream) items.push(item);
  return items;
}
