import { createHash, randomInt } from "node:crypto";
import { InferenceError } from "@x/protocol";
import { z } from "zod";

const SETTINGS = z.strictObject({
  max_tokens: z.int().min(1).default(16),
  temperature: z.number().min(0).default(1),
  top_p: z.number().gt(0).max(1).default(1),
  top_k: z.int().min(-1).default(-1),
  seed: z.int().default(() => randomInt(2 ** 32)),
  stop: z.array(z.string().min(1)).default([]),
  ignore_eos: z.boolean().default(false),
  presence_penalty: z.number().min(-2).max(2).default(0),
  frequency_penalty: z.number().min(-2).max(2).default(0),
  repetition_penalty: z.number().gt(0).default(1),
});

/** The keys of vLLM's `sampling_parameters` that this model has, with vLLM's defaults. */
export type Settings = z.infer<typeof SETTINGS>;

/** Reads `sampling_parameters`. A key that the model cannot honour is an error. */
export function readSettings(json: string): Settings {
  try {
    return SETTINGS.parse(JSON.parse(json));
  } catch (cause) {
    const reason = cause instanceof z.ZodError ? z.prettifyError(cause) : "it is not JSON";
    throw new InferenceError("INVALID_ARGUMENT", `this model cannot use these sampling_parameters: ${reason}`);
  }
}

/** Chooses the next token. It changes `logits`. */
export function sample(logits: Float32Array, settings: Settings, prompt: number[], written: number[]): number {
  const { temperature, top_k: topK, top_p: topP, repetition_penalty: penalty } = settings;
  for (const id of new Set([...prompt, ...written])) logits[id]! *= logits[id]! > 0 ? 1 / penalty : penalty;
  for (const id of new Set(written)) logits[id]! -= settings.presence_penalty;
  for (const id of written) logits[id]! -= settings.frequency_penalty;

  const best = logits.reduce((a, b) => Math.max(a, b));
  if (temperature === 0) return logits.indexOf(best);
  const weights = logits.map((logit) => Math.exp((logit - best) / temperature));
  // Sorting the whole vocabulary would cost more than the network does. These tokens are as good as never chosen.
  const likely = [...weights.keys()].filter((id) => weights[id]! > 1e-8).sort((a, b) => weights[b]! - weights[a]!);
  const ranked = topK > 0 ? likely.slice(0, topK) : likely;
  let total = 0;
  const sums = ranked.map((id) => (total += weights[id]!));
  const kept = sums.find((sum) => sum >= topP * total)!;
  const random = createHash("sha256").update(`${settings.seed} ${written.length}`).digest().readUInt32LE() / 2 ** 32;
  return ranked[sums.findIndex((sum) => sum > random * kept)]!;
}
