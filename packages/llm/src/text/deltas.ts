import { InferenceError } from "@x/protocol";
import { Utf8Pieces, decodeUtf8 } from "./utf8.js";

/** What a tokenizer gives for a part of a character. */
export const REPLACEMENT = "\uFFFD";

/** Turns the texts of a model's responses into what is new in each, in whole characters. */
export class Deltas {
  readonly #cumulative: boolean;
  readonly #pieces = new Utf8Pieces();
  #echoes: readonly string[];
  /** For cumulative responses: the part of the last one that has been given out or skipped. */
  #seen = "";
  #held = "";

  /** `echoes` are the forms in which the first text may repeat the prompt. */
  constructor(cumulative: boolean, echoes: readonly string[]) {
    this.#cumulative = cumulative;
    this.#echoes = echoes;
  }

  /** The new text in one response. */
  push(raw: string | Uint8Array): string {
    const cumulative = this.#cumulative;
    let text = typeof raw === "string" ? raw : cumulative ? decodeUtf8(raw) : this.#pieces.push(raw);
    if (text === "") return "";
    if (this.#echoes.length > 0) {
      const end = this.#echoes.map((echo) => endOfPrefix(text, echo)).find((index) => index >= 0) ?? 0;
      this.#echoes = [];
      if (cumulative) this.#seen = text.slice(0, end);
      else text = text.slice(end);
    }
    if (!cumulative) text = this.#held + text;
    let end = text.length;
    while (end > 0 && text[end - 1] === REPLACEMENT) end--;
    this.#held = text.slice(end);
    text = text.slice(0, end);
    return cumulative ? this.#after(text) : text;
  }

  /** What was held back in case the next response completed it. */
  flush(): string {
    return this.#held + this.#pieces.flush();
  }

  #after(text: string): string {
    // SentencePiece spoils a whole run of byte tokens until its last character is complete.
    if (text.length < this.#seen.length && this.#seen.startsWith(text)) return "";
    const start = endOfPrefix(text, this.#seen);
    if (start < 0) {
      throw new InferenceError(
        "DATA_LOSS",
        "a response does not begin with the text of the one before, although this model should repeat the text so far; check the dialect, and that beam search is off",
      );
    }
    this.#seen = text;
    return text.slice(start);
  }
}

/** Where `prefix` ends in `text`, or -1. White space may differ, since tokenizers tidy it as they decode. */
export function endOfPrefix(text: string, prefix: string): number {
  if (text.startsWith(prefix)) return prefix.length;
  let index = 0;
  for (const character of prefix) {
    if (!isSpace(character)) while (isSpace(text[index])) index++;
    if (text.startsWith(character, index)) index += character.length;
    else if (!isSpace(character)) return -1;
  }
  return index;
}

function isSpace(character: string | undefined): boolean {
  return character === " " || character === "\n" || character === "\t" || character === "\r";
}
