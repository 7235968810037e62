/** Finds the first of some strings in text that comes in pieces. The cost of a piece does not depend on the text before. */
export class StringFinder {
  /** After `push` has found a string: the text that follows it. */
  rest: string | undefined;
  readonly #searches: Search[];
  #held = "";

  constructor(strings: readonly string[]) {
    this.#searches = strings.map((string) => ({ string, fallbacks: fallbacksOf(string), matched: 0 }));
  }

  /** Gives the text that is sure to come before any of the strings. The string that ends first counts. */
  push(piece: string): string {
    let end = piece.length;
    let foundLength = 0;
    let heldLength = 0;
    for (const search of this.#searches) {
      const { string, fallbacks } = search;
      let { matched } = search;
      let index = 0;
      while (index < end && matched < string.length) {
        const code = piece.charCodeAt(index++);
        while (matched > 0 && string.charCodeAt(matched) !== code) matched = fallbacks[matched - 1]!;
        if (string.charCodeAt(matched) === code) matched++;
      }
      if (matched === string.length && (index < end || matched > foundLength)) [end, foundLength] = [index, matched];
      search.matched = matched;
      if (matched > heldLength) heldLength = matched;
    }
    if (heldLength === 0 && this.#held === "") return piece;
    if (foundLength > 0) {
      const text = this.flush() + piece.slice(0, end);
      this.rest = piece.slice(end);
      return text.slice(0, -foundLength);
    }
    const text = this.#held + piece;
    this.#held = text.slice(text.length - heldLength);
    return text.slice(0, text.length - heldLength);
  }

  /** Gives the text that was held back because a string may begin with it, and starts afresh. */
  flush(): string {
    const held = this.#held;
    this.#held = "";
    this.rest = undefined;
    for (const search of this.#searches) search.matched = 0;
    return held;
  }
}

/** One string's state in the Knuth-Morris-Pratt algorithm. */
interface Search {
  readonly string: string;
  readonly fallbacks: readonly number[];
  matched: number;
}

/** For each prefix of `string`, the length of the longest shorter prefix that it ends with. */
function fallbacksOf(string: string): number[] {
  const fallbacks = [0];
  for (let index = 1, matched = 0; index < string.length; index++) {
    while (matched > 0 && string[matched] !== string[index]) matched = fallbacks[matched - 1]!;
    if (string[matched] === string[index]) matched++;
    fallbacks.push(matched);
  }
  return fallbacks;
}
