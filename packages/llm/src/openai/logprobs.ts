import type { TokenLogprob } from "../language/types.js";

/** The most of the likeliest tokens that a request may ask for at each place. */
export const MAX_TOP_LOGPROBS = 20;

/** OpenAI's value for a token that is as good as impossible, since JSON has no infinity. */
const LEAST_LOGPROB = -9999;

const valueOf = ({ logprob }: TokenLogprob): number => Math.max(logprob, LEAST_LOGPROB);

/** Log probabilities in the form of a chat completion. A token whose text the model does not give is empty. */
export function chatLogprobs(logprobs: readonly TokenLogprob[] | undefined): object | null {
  if (!logprobs) return null;
  const format = (entry: TokenLogprob): object => ({
    token: entry.token ?? "",
    logprob: valueOf(entry),
    bytes: entry.token === undefined ? null : [...new TextEncoder().encode(entry.token)],
  });
  const content = logprobs.map((entry) => ({ ...format(entry), top_logprobs: entry.top?.map(format) ?? [] }));
  return { content, refusal: null };
}

/** Writes one completion's log probabilities, all at once or piece by piece. Its text starts `offset` characters in. */
export function completionLogprobs(offset: number): (logprobs: readonly TokenLogprob[] | undefined) => object | null {
  return (logprobs) => {
    if (!logprobs) return null;
    const tokens = logprobs.map(({ token = "" }) => token);
    return {
      tokens,
      token_logprobs: logprobs.map(valueOf),
      top_logprobs: logprobs.map((entry) =>
        Object.fromEntries([...(entry.top ?? []), entry].map((each) => [each.token ?? "", valueOf(each)])),
      ),
      text_offset: tokens.map((token) => (offset += token.length) - token.length),
    };
  };
}
