import type { DialectRequest } from "./dialect.js";
import type { InputWriter } from "./inputs.js";

/** A temperature this small overflows the engine's numbers, or is 0 as an FP32. */
const GREEDY_BELOW = 1e-5;

/** Writes the sampling settings of any TensorRT-LLM model, whose input names begin with `prefix`. Gives the seed, if it picks one. */
export function writeSampling(writer: InputWriter, request: DialectRequest, prefix: string): number | undefined {
  const { temperature, topK, topP, seed } = request;
  const seedNames = [`${prefix}seed`, "random_seed"] as const;
  writer.require("maxTokens", request.maxTokens, `${prefix}max_tokens`);
  writer.require("presencePenalty", request.presencePenalty, `${prefix}presence_penalty`);
  writer.require("frequencyPenalty", request.frequencyPenalty, `${prefix}frequency_penalty`);
  writer.require("repetitionPenalty", request.repetitionPenalty, `${prefix}repetition_penalty`);
  writer.require("seed", seed, ...seedNames);
  // The engine divides by the temperature, so 0 gives wrong text.
  if (temperature !== undefined && temperature < GREEDY_BELOW) {
    writer.require("temperature 0", 1, `${prefix}top_k`);
    return undefined;
  }
  writer.require("temperature", temperature, `${prefix}temperature`);
  writer.require("topK", topK, `${prefix}top_k`);
  writer.require("topP", topP, `${prefix}top_p`);
  // Left alone, the engine is greedy at any temperature, and every request has the seed 0.
  if (topK === undefined && topP === undefined) writer.offer(1, `${prefix}top_p`);
  const picked = Math.floor(Math.random() * 2 ** 31);
  return seed === undefined && writer.offer(picked, ...seedNames) ? picked : undefined;
}
