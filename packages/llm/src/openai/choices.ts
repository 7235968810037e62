import { Channel, toInferenceError } from "@x/protocol/internal";
import type { GenerationChunk, GenerationSettings, Usage } from "../language/types.js";

/** A piece of one of a request's answers. */
export interface ChoiceChunk {
  readonly index: number;
  readonly chunk: GenerationChunk;
}

/** The settings of each of `n` answers. With one seed, they would all be the same. */
export function settingsOfChoices(settings: GenerationSettings, n: number): GenerationSettings[] {
  const { seed } = settings;
  return Array.from({ length: n }, (_, index) =>
    seed === undefined ? settings : { ...settings, seed: seed > n ? seed - index : seed + index },
  );
}

/** The chunks of all the streams as they come, without those that say nothing. The first failure ends it. */
export function interleave(streams: readonly AsyncIterable<GenerationChunk>[]): AsyncIterableIterator<ChoiceChunk> {
  const channel = new Channel<ChoiceChunk>({ capacity: streams.length });
  const copies = streams.map(async (stream, index) => {
    for await (const chunk of stream) {
      if (!(chunk.text || chunk.toolCalls?.length || chunk.logprobs?.length || chunk.finishReason)) continue;
      const room = channel.push({ index, chunk });
      if (room) await room;
    }
  });
  Promise.all(copies).then(
    () => channel.end(),
    (error: unknown) => channel.end(toInferenceError(error)),
  );
  return channel;
}

/** OpenAI's usage, in which the `n` answers to a prompt count it once. It is absent unless every count is known. */
export function totalUsage(usages: readonly (Usage | undefined)[], n: number): object | undefined {
  let [input, output] = [0, 0];
  for (const [index, usage] of usages.entries()) {
    if (usage?.inputTokens === undefined || usage.outputTokens === undefined) return undefined;
    if (index % n === 0) input += usage.inputTokens;
    output += usage.outputTokens;
  }
  return { prompt_tokens: input, completion_tokens: output, total_tokens: input + output };
}
