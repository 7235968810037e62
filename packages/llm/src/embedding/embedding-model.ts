import type { CallOptions, InferenceClient, ModelHandle } from "@x/client";
import {
  callOptionNames,
  checkChoice,
  checkCount,
  checkFlag,
  checkOptionNames,
  checkSignal,
  onAbort,
  wrongValue,
} from "@x/client/internal";
import { InferenceError } from "@x/protocol";
import { checkWellFormed, clockMs, invalidArgument, nextTurn, quote, toInferenceError } from "@x/protocol/internal";
import { shareDeadline } from "../calls/deadline.js";
import { OPEN_NAMES, openModel } from "../calls/open-model.js";
import { EMBEDDING_FILES } from "../tokenizer/load.js";
import type { Tokenizer } from "../tokenizer/tokenizer.js";
import type { Encoder, EncoderInput } from "./encoder.js";
import { kindOf } from "./kinds.js";
import { recipeMaxTokens, recipeTidier } from "./recipe.js";
import { textEncoder } from "./text-encoder.js";
import { TextLimit } from "./text-limit.js";
import { tokenEncoder } from "./token-encoder.js";
import type { EmbeddingKind, EmbeddingModel, EmbeddingModelOptions, EmbedOptions, EmbedResult } from "./types.js";
import { normalize } from "./vectors.js";
import { vllmEncoder } from "./vllm-encoder.js";

/** The options that only an embedding model has. */
export const EMBEDDING_NAMES = [
  "pooling",
  "normalize",
  "maxTokens",
  "truncate",
  "output",
  "batchSize",
  "concurrency",
] as const;
const NAMES = {
  open: callOptionNames(...OPEN_NAMES, ...EMBEDDING_NAMES),
  embed: callOptionNames("truncate", "dimensions"),
};
/** How long tokenizing may keep the event loop from other work. */
const TURN_MS = 10;

/**
 * Opens an embedding model on a server: one that vLLM runs, one that takes texts, or an encoder that takes `input_ids`.
 * @example
 * const minilm = await embeddingModel(client, "minilm", { tokenizer: "sentence-transformers/all-MiniLM-L6-v2" });
 * const { embeddings } = await minilm.embed(["Hello", "Goodbye"]);
 */
export async function embeddingModel(
  client: InferenceClient,
  name: string,
  options: EmbeddingModelOptions = {},
): Promise<EmbeddingModel> {
  checkOptionNames(options, NAMES.open, "embeddingModel");
  if (options.pooling !== undefined) checkChoice(options.pooling, "pooling", ["mean", "max", "cls", "last"]);
  if (options.maxTokens !== undefined) checkCount(options.maxTokens, "maxTokens");
  const { handle, loadTokenizer } = await openModel(client, name, options);
  const kind = checkKind(handle, options);
  const loaded = await loadTokenizer(EMBEDDING_FILES);
  const tokenizer = kind === "tokens" || loaded?.canEncode ? loaded : undefined;
  const encoder =
    kind === "vllm"
      ? vllmEncoder(client, handle, options)
      : kind === "text"
        ? textEncoder(handle, options)
        : tokenEncoder(handle, tokenizer!, options);
  const prepare = textPreparer(name, kind, tokenizer, chooseMaxTokens(name, encoder, tokenizer, options));
  const concurrency = checkCount(options.concurrency ?? encoder.defaultConcurrency, "concurrency");
  const normalizes = checkFlag(options.normalize ?? kind === "tokens", "normalize");
  const truncates = checkFlag(options.truncate, "truncate");

  async function embed(texts: readonly string[], embedOptions: EmbedOptions = {}): Promise<EmbedResult> {
    checkOptionNames(embedOptions, NAMES.embed, "embed");
    const { truncate = truncates, dimensions, ...callOptions } = embedOptions;
    checkFlag(truncate, "truncate");
    if (!Array.isArray(texts as unknown)) throw wrongValue("texts", "an array of strings", texts);
    if (dimensions !== undefined) checkCount(dimensions, "dimensions");
    const embeddings = Array<Float32Array>(texts.length);
    let inputTokens: number | undefined = 0;

    await withSharedSignal(callOptions, async (remaining) => {
      const inputs: EncoderInput[] = [];
      let turnEnd = clockMs() + TURN_MS;
      for (const [index, text] of [...texts].entries()) {
        inputs.push(prepare(text, index, truncate));
        if (clockMs() < turnEnd) continue;
        await new Promise<void>(nextTurn);
        const { signal, timeoutMs } = remaining();
        signal.throwIfAborted();
        if (timeoutMs === 0) throw new InferenceError("DEADLINE_EXCEEDED", "timeoutMs ran out while tokenizing");
        turnEnd = clockMs() + TURN_MS;
      }
      const batches = encoder.group(inputs);
      const waiting = batches.values();
      const work = async (): Promise<void> => {
        for (const batch of waiting) {
          const { vectors, inputTokens: counted = countTokens(batch) } = await encoder.encode(
            batch,
            remaining(),
            dimensions,
          );
          inputTokens = inputTokens === undefined || counted === undefined ? undefined : inputTokens + counted;
          for (const [row, vector] of vectors.entries()) {
            checkDimensions(name, vector, dimensions);
            if (normalizes) normalize(vector);
            embeddings[batch[row]!.index] = vector;
          }
        }
      };
      await Promise.all(Array.from({ length: Math.min(concurrency, batches.length) }, work));
    });
    return { embeddings, usage: inputTokens === undefined ? {} : { inputTokens } };
  }

  return { name, kind, embed };
}

function checkKind(model: ModelHandle, options: EmbeddingModelOptions): EmbeddingKind {
  const subject = `model ${quote(model.name)}`;
  const kind = kindOf(model.inputs, model.outputs);
  if (!kind) {
    const inputs = model.inputs.map(({ name }) => name);
    const advice = inputs.includes("sampling_parameters")
      ? "vLLM's backend has embeddings from November 2025 on"
      : "It must take one input of texts, or input_ids, and give floating-point vectors; for others, use client.model()";
    throw invalidArgument(
      `${subject} is not an embedding model of a known kind: its inputs are ${inputs.map(quote).join(", ")}. ${advice}`,
    );
  }
  if (kind === "tokens" && options.tokenizer === undefined) {
    throw invalidArgument(`${subject} takes input_ids, so it needs a tokenizer: give its folder, or its id on the Hub`);
  }
  const unused = kind !== "tokens" && options.pooling ? "pooling" : kind === "vllm" && options.output && "output";
  if (unused) throw invalidArgument(`${subject} gives one vector for each text by itself; leave ${unused} out`);
  return kind;
}

function chooseMaxTokens(
  name: string,
  { fixedTokens = Infinity }: Encoder,
  tokenizer: Tokenizer | undefined,
  { maxTokens }: EmbeddingModelOptions,
): number {
  if (maxTokens === undefined) return Math.min(fixedTokens, (tokenizer && recipeMaxTokens(tokenizer)) ?? Infinity);
  if (!tokenizer) throw invalidArgument("maxTokens needs a tokenizer to count with; give the model's");
  if (maxTokens <= fixedTokens) return maxTokens;
  throw invalidArgument(`maxTokens is ${maxTokens}, but model ${quote(name)} takes at most ${fixedTokens}`);
}

/** Gives the function that checks one text, tokenizes it where that can be done, and cuts it where that is allowed. */
function textPreparer(name: string, kind: EmbeddingKind, tokenizer: Tokenizer | undefined, maxTokens: number) {
  const limit = tokenizer && new TextLimit(tokenizer, name, maxTokens);
  const tidy = tokenizer && kind === "tokens" ? recipeTidier(tokenizer) : (text: string) => text;
  return (text: unknown, index: number, truncate: boolean): EncoderInput => {
    if (typeof text !== "string") throw wrongValue(`texts[${index}]`, "a string", text);
    checkWellFormed(text, () => `texts[${index}]`);
    if (truncate && maxTokens === Infinity) {
      throw invalidArgument(
        `truncate needs to know how many tokens model ${quote(name)} reads; give ${tokenizer ? "maxTokens" : "its tokenizer"}`,
      );
    }
    if (!limit) return { index, text, ids: undefined };
    const { ids, wasCut } = limit.ids(tidy(text), index, truncate);
    if (!wasCut || kind === "tokens") return { index, text, ids };
    const beginning = limit.cut(text);
    return { index, text: beginning, ids: limit.ids(beginning, index, true).ids };
  };
}

function countTokens(batch: readonly EncoderInput[]): number | undefined {
  return batch[0]?.ids && batch.reduce((total, { ids = [] }) => total + ids.length, 0);
}

function checkDimensions(name: string, { length }: Float32Array, dimensions = length): void {
  if (length === dimensions) return;
  throw invalidArgument(
    `dimensions is ${dimensions}, but model ${quote(name)} gives vectors of ${length} numbers and cannot change that; leave it out`,
  );
}

/** Runs many calls under one signal and one deadline. When the work fails, those that are in flight are cancelled. */
async function withSharedSignal(
  options: CallOptions,
  work: (remaining: () => CallOptions & { readonly signal: AbortSignal }) => Promise<void>,
): Promise<void> {
  const controller = new AbortController();
  const signal = checkSignal(options.signal);
  const remaining = shareDeadline({ ...options, signal: controller.signal });
  const stopListening = signal && onAbort(signal, (reason) => controller.abort(reason));
  try {
    controller.signal.throwIfAborted();
    await work(remaining);
  } catch (error) {
    controller.abort(error);
    throw toInferenceError(controller.signal.reason);
  } finally {
    stopListening?.();
  }
}
