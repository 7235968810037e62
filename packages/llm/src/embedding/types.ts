import type { CallOptions, ModelHandleOptions } from "@x/client";
import type { TokenizerSource } from "../tokenizer/types.js";

/** How a model takes texts: in vLLM's `embedding_request`, as they are, or as `input_ids`. */
export type EmbeddingKind = "vllm" | "text" | "tokens";

/** How the vectors of a text's tokens become one: their mean or maximum, the first token's, or the last token's. */
export type Pooling = "mean" | "max" | "cls" | "last";

/** The options of `embeddingModel`. The call options among them apply to opening the model only. */
export interface EmbeddingModelOptions extends ModelHandleOptions {
  /** Needed by a model that takes `input_ids`. For the others it counts tokens, and finds texts that are too long. */
  readonly tokenizer?: TokenizerSource | undefined;
  /** For a model that gives a vector for each token. By default what the tokenizer's folder says, or else `mean`. */
  readonly pooling?: Pooling | undefined;
  /** Whether vectors are scaled to length 1. By default only those of a model that takes `input_ids` are. */
  readonly normalize?: boolean | undefined;
  /** The most tokens in one text. By default what the model's config or the tokenizer's folder says. */
  readonly maxTokens?: number | undefined;
  /** The default for `truncate` in `embed`. Without it, a text that is too long is an error. */
  readonly truncate?: boolean | undefined;
  /** The output that holds the vectors, when the model has several that could. */
  readonly output?: string | undefined;
  /** The most texts in one request. By default the model's limit. */
  readonly batchSize?: number | undefined;
  /** The most requests in flight: 4 by default, and 32 for vLLM, which takes one text in each. */
  readonly concurrency?: number | undefined;
}

/** The options of `embed`. `timeoutMs` limits the whole call, not each request. */
export interface EmbedOptions extends CallOptions {
  /** Whether a text that is too long is truncated. */
  readonly truncate?: boolean | undefined;
  /** The length of each vector. Only vLLM can shorten them, for models that were trained for it. */
  readonly dimensions?: number | undefined;
}

/** What `embed` gives. */
export interface EmbedResult {
  /** One for each text, in the texts' order. */
  readonly embeddings: Float32Array[];
  /** The count is absent when neither the model nor a tokenizer gives it. */
  readonly usage: { readonly inputTokens?: number };
}

/** An embedding model on a server. Every failure is an `InferenceError`. */
export interface EmbeddingModel {
  readonly name: string;
  readonly kind: EmbeddingKind;
  /** The vectors of any number of texts, in as many requests as that takes. */
  embed(texts: readonly string[], options?: EmbedOptions): Promise<EmbedResult>;
}
