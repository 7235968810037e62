import { TimeDistribution } from "../time-distribution.js";
import type { TokenFigures } from "../results.js";

/** What is known of the tokens of one answer. */
export interface AnswerTokens {
  /** Absent when neither the model nor a tokenizer counts them. */
  readonly input: number | undefined;
  readonly output: number | undefined;
  /** When each response with tokens arrived, by `performance.now()`. */
  readonly arrivals: readonly number[];
}

/** The tokens of one step of a sweep. */
export class TokenRecorder {
  readonly #first = new TimeDistribution();
  readonly #between = new TimeDistribution();
  #answers = 0;
  // An answer without a count makes these NaN, so that no total is ever a part of the truth.
  #input = 0;
  #output = 0;

  add({ input, output, arrivals }: AnswerTokens, startedAt: number): void {
    this.#answers++;
    this.#input += input ?? Number.NaN;
    this.#output += output ?? Number.NaN;
    if (arrivals.length === 0) return;
    this.#first.add(arrivals[0]! - startedAt);
    // A response may hold several tokens. They share its wait, and a stall still shows in the percentiles.
    const tokensEach = Math.max(1, ((output ?? 0) - 1) / (arrivals.length - 1));
    for (let index = 1; index < arrivals.length; index++)
      this.#between.add((arrivals[index]! - arrivals[index - 1]!) / tokensEach);
  }

  /** Absent unless a language model has answered. */
  summary(requestsPerSecond: number): TokenFigures | undefined {
    if (this.#answers === 0) return undefined;
    const mean = (total: number): number | undefined => (Number.isNaN(total) ? undefined : total / this.#answers);
    const outputPerRequest = mean(this.#output);
    return {
      inputPerRequest: mean(this.#input),
      outputPerRequest,
      outputPerSecond: outputPerRequest === undefined ? undefined : outputPerRequest * requestsPerSecond,
      firstTokenMs: this.#first.summary(),
      betweenTokensMs: this.#between.summary(),
    };
  }
}

/** Why a step's token figures may mislead, each with whether it applies. */
export function tokenWarnings(tokens: TokenFigures | undefined): Record<string, boolean> {
  if (!tokens) return {};
  return {
    "the model does not count its tokens, so TBT is the time between responses; give --tokenizer for tokens/s":
      tokens.outputPerRequest === undefined,
    "the model wrote nothing; give it another --prompt": !tokens.firstTokenMs,
    "each answer came in one response, so TTFT is the time to the whole answer":
      tokens.firstTokenMs !== undefined && !tokens.betweenTokensMs,
  };
}
