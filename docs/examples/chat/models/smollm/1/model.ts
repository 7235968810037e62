import { readFile } from "node:fs/promises";
import { join } from "node:path";
import * as tokenizers from "@huggingface/tokenizers";
import { defineModel, InferenceError } from "@x/stub";
import type { LlamaConfig } from "./graph.ts";
import { type Continuation, loadNetwork } from "./network.ts";
import { readSettings, sample, type Settings } from "./sampling.ts";

// The library's own type declarations do not resolve under Node's module rules.
interface Tokenizer {
  encode(text: string): { ids: number[] };
  decode(ids: number[], options: { skip_special_tokens: boolean }): string;
}
const { Tokenizer } = tokenizers as { Tokenizer: new (definition: object, config: object) => Tokenizer };

/** The prompt and the answer together. The cache takes 46 KB for each token. */
const CONTEXT_TOKENS = 2048;
/** A long prompt is read in pieces, so that a cancel or another request does not wait for all of it. */
const PROMPT_PIECE_TOKENS = 64;

let tokenizer: Tokenizer;
let config: LlamaConfig;
let startText: () => Continuation;

/** Yields once for each token, with the whole answer so far. The last has a finish reason. */
async function* generate(
  prompt: number[],
  settings: Settings,
  signal: AbortSignal,
): AsyncGenerator<{ text: string; reason: string }, void, void> {
  const feed = startText();
  let logits!: Float32Array;
  for (let start = 0; start < prompt.length; start += PROMPT_PIECE_TOKENS) {
    signal.throwIfAborted();
    logits = await feed(prompt.slice(start, start + PROMPT_PIECE_TOKENS));
  }
  const limit = Math.min(settings.max_tokens, CONTEXT_TOKENS - prompt.length);
  const heldBack = Math.max(1, ...settings.stop.map((stop) => stop.length)) - 1;
  for (const written: number[] = []; ; signal.throwIfAborted()) {
    const id = sample(logits, settings, prompt, written);
    written.push(id);
    const text = tokenizer.decode(written, { skip_special_tokens: true });
    const stopAt = Math.min(...settings.stop.map((stop) => text.indexOf(stop)).filter((index) => index >= 0));
    const hasEnded = id === config.eos_token_id && !settings.ignore_eos;
    if (stopAt < Infinity || hasEnded) return yield { text: text.slice(0, stopAt), reason: "stop" };
    if (written.length === limit) return yield { text, reason: "length" };
    // The end may be the start of a stop string, or half of a character.
    const settled = text.slice(0, Math.max(0, text.length - heldBack)).replace(/(\uFFFD+|[\uD800-\uDBFF])$/, "");
    yield { text: settled, reason: "None" };
    logits = await feed([id]);
  }
}

const flag = { datatype: "BOOL", dims: [1], optional: true } as const;

/** SmolLM2 on the CPU, with the inputs and outputs of Triton's vLLM backend. */
export default defineModel({
  decoupled: true,
  concurrency: 4,
  inputs: {
    text_input: { datatype: "BYTES", dims: [1] },
    sampling_parameters: { datatype: "BYTES", dims: [1], optional: true },
    stream: flag,
    exclude_input_in_output: flag,
    return_finish_reason: flag,
    return_num_input_tokens: flag,
    return_num_output_tokens: flag,
  },
  outputs: {
    text_output: { datatype: "BYTES", dims: [-1] },
    finish_reason: { datatype: "BYTES", dims: [-1] },
    num_input_tokens: { datatype: "UINT32", dims: [1] },
    num_output_tokens: { datatype: "UINT32", dims: [-1] },
  },

  async initialize({ versionDirectory = "." }) {
    const folder = join(versionDirectory, "weights");
    const read = async (name: string) => JSON.parse(await readFile(join(folder, name), "utf8")) as object;
    tokenizer = new Tokenizer(await read("tokenizer.json"), await read("tokenizer_config.json"));
    config = (await read("config.json")) as LlamaConfig;
    startText = await loadNetwork(folder, config);
  },

  async *execute({ inputs, parameters }, { signal }) {
    // As in vLLM, a request's parameters are the settings when the input is absent.
    const settings = readSettings(inputs.sampling_parameters?.strings()[0] ?? JSON.stringify(parameters));
    const input = inputs.text_input.strings()[0]!;
    const prompt = tokenizer.encode(input).ids;
    if (prompt.length === 0 || prompt.length >= CONTEXT_TOKENS) {
      const message = `the prompt has ${prompt.length} tokens, and this model takes 1 to ${CONTEXT_TOKENS - 1}`;
      throw new InferenceError("INVALID_ARGUMENT", message);
    }
    const streams = Boolean(inputs.stream?.data[0]);
    const echo = streams || inputs.exclude_input_in_output?.data[0] ? "" : input;

    let [sentLength, unsentTokens] = [0, 0];
    for await (const { text, reason } of generate(prompt, settings, signal)) {
      unsentTokens++;
      if (!streams && reason === "None") continue;
      yield {
        text_output: [echo + text.slice(sentLength)],
        finish_reason: [reason],
        num_input_tokens: [prompt.length],
        num_output_tokens: [unsentTokens],
      };
      [sentLength, unsentTokens] = [Math.max(sentLength, text.length), 0];
    }
  },
});
