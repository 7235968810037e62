import type { Tokenizer } from "../tokenizer/tokenizer.js";

/** Tokens that only ever begin a text. Some models' BOS token also begins each turn, so it is not dropped on a guess. */
const PLAIN_BOS = /^(?:<s>|<bos>|<\|begin_of_text\|>|<\|startoftext\|>|<｜begin▁of▁sentence｜>)/;

/** Makes sure that the model sees one BOS token, whether the prompt or the server brings it. */
export class BosRule {
  readonly #token: string | undefined;
  readonly #tokenizerAdds: boolean | undefined;
  /** `undefined` when nothing says, and the server is taken to do as most do. */
  readonly serverAdds: boolean | undefined;

  constructor(token: string | undefined, tokenizer: Tokenizer | undefined, serverAdds: boolean | undefined) {
    this.#token = token;
    this.#tokenizerAdds = tokenizer?.addsBos;
    this.serverAdds = serverAdds ?? this.#tokenizerAdds;
  }

  /** The prompt to send. `beginsWithBos` says that a template put its `bos_token` first, if the token is there. */
  apply(prompt: string, beginsWithBos: boolean): string {
    const token = this.#token;
    const hasToken = token !== undefined && prompt.startsWith(token);
    if (this.serverAdds === false) return this.#tokenizerAdds && token && !hasToken ? token + prompt : prompt;
    if (hasToken && (this.serverAdds || beginsWithBos)) return prompt.slice(token.length);
    return beginsWithBos || token !== undefined ? prompt.replace(PLAIN_BOS, "") : prompt;
  }
}
