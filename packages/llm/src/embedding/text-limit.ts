import { invalidArgument, quote } from "@x/protocol/internal";
import type { Tokenizer } from "../tokenizer/tokenizer.js";

/** Cutting a text changes fewer tokens than this before the cut. */
const MARGIN = 128;
const CHARACTERS_PER_TOKEN = 8;

/** Tokenizes texts for a model that reads only so many tokens, at a cost that does not grow with what is past the limit. */
export class TextLimit {
  readonly #tokenizer: Tokenizer;
  readonly #model: string;
  readonly #maxTokens: number;
  /** The tokens that the tokenizer puts around every text, such as `[CLS]` and `[SEP]`. */
  readonly #before: readonly number[];
  readonly #after: readonly number[];
  /** What they leave for the text's own. */
  readonly #room: number;

  constructor(tokenizer: Tokenizer, model: string, maxTokens: number) {
    const [bare, wrapped] = [tokenizer.encode("a", false), tokenizer.encode("a", true)];
    const start = wrapped.findIndex((_, at) => bare.every((id, index) => wrapped[at + index] === id));
    this.#tokenizer = tokenizer;
    this.#model = model;
    this.#maxTokens = maxTokens;
    this.#before = wrapped.slice(0, start);
    this.#after = wrapped.slice(start + bare.length);
    this.#room = maxTokens - (wrapped.length - bare.length);
    if (this.#room < 1)
      throw invalidArgument(`maxTokens is ${maxTokens}, which leaves no room for text after the special tokens`);
  }

  /** The ids of a text, or of its beginning if it is too long and may be cut. */
  ids(text: string, index: number, truncate: boolean): { ids: number[]; wasCut: boolean } {
    const { ids, end } = this.#beginning(text);
    const wasCut = ids.length > this.#room;
    if (!wasCut || truncate) return { ids: [...this.#before, ...ids.slice(0, this.#room), ...this.#after], wasCut };
    const count = end < text.length ? `more than ${this.#maxTokens}` : this.#maxTokens + ids.length - this.#room;
    throw invalidArgument(
      `texts[${index}] has ${count} tokens, but model ${quote(this.#model)} reads at most ${this.#maxTokens}; split the text, or set truncate: true to embed its beginning`,
    );
  }

  /** The beginning of a text that is too long, for a model that tokenizes by itself. */
  cut(text: string): string {
    let fits = 0;
    for (let tooLong = this.#beginning(text).end; tooLong - fits > 1;) {
      const middle = (fits + tooLong) >>> 1;
      if (this.#tokenizer.encode(head(text, middle), false).length <= this.#room) fits = middle;
      else tooLong = middle;
    }
    return head(text, fits);
  }

  /** The ids of the text up to `end`, which is its length unless that much already shows it to be too long. */
  #beginning(text: string): { ids: number[]; end: number } {
    const enough = this.#room + MARGIN;
    for (let end = enough * CHARACTERS_PER_TOKEN; ; end *= 4) {
      const ids = this.#tokenizer.encode(head(text, end), false);
      if (end >= text.length || ids.length > enough) return { ids, end: Math.min(end, text.length) };
    }
  }
}

/** The first `length` code units of a text, less half a character. */
function head(text: string, length: number): string {
  return length >= text.length ? text : text.slice(0, text.codePointAt(length - 1)! > 0xffff ? length - 1 : length);
}
