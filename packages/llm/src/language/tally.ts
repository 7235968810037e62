import type { DialectReply } from "../dialects/dialect.js";
import type { Tokenizer } from "../tokenizer/tokenizer.js";
import type { Usage } from "./types.js";

/** Adds up what the responses to one request say about its tokens and its end. */
export class Tally {
  /** The last word of the model on whether it has finished. */
  finishReason: DialectReply["finishReason"];
  responses = 0;
  readonly #tokenizer: Tokenizer | undefined;
  #inputTokens: number | undefined;
  #outputTokens: number | undefined;
  /** Kept only while the tokenizer may have to count it. */
  #generated = "";
  #endsEmpty = false;

  constructor(tokenizer: Tokenizer | undefined) {
    this.#tokenizer = tokenizer?.canEncode ? tokenizer : undefined;
  }

  add(reply: DialectReply, delta: string): void {
    this.responses++;
    if (reply.finishReason !== undefined) this.finishReason ??= reply.finishReason;
    this.#inputTokens ??= reply.inputTokens;
    if (reply.outputTokens !== undefined) this.#outputTokens = (this.#outputTokens ?? 0) + reply.outputTokens;
    else if (this.#tokenizer) this.#generated += delta;
    this.#endsEmpty = delta === "";
  }

  /** The counts. `prompt` is absent when its text is not all that the model read. */
  usage(prompt: string | undefined, serverAddsBos: boolean): Usage {
    const tokenizer = this.#tokenizer;
    const inputTokens =
      this.#inputTokens ?? (prompt === undefined ? undefined : tokenizer?.encode(prompt, serverAddsBos).length);
    this.#outputTokens ??= tokenizer?.encode(this.#generated, false).length;
    const outputTokens = this.#outputTokens;
    return { ...(inputTokens !== undefined && { inputTokens }), ...(outputTokens !== undefined && { outputTokens }) };
  }

  /** Whether the generation ended at its limit. Call it after `usage`. */
  reachedLimit(maxTokens: number, streamed: boolean): boolean {
    if (this.finishReason) return this.finishReason === "length";
    // Each response of a stream holds a token at least, but an empty last one is the model's own end.
    const atLeast = streamed ? this.responses - Number(this.#endsEmpty) : 0;
    return Math.max(this.#outputTokens ?? 0, atLeast) >= maxTokens;
  }
}
