/** Finds the end of a JSON object or array that comes in pieces, without parsing it. */
export class JsonScanner {
  #depth = 0;
  #isInString = false;
  #isEscaped = false;

  /** The index after the closing bracket if it is in this piece, or else -1. */
  push(piece: string): number {
    for (let index = 0; index < piece.length; index++) {
      const character = piece[index];
      if (this.#isEscaped) this.#isEscaped = false;
      else if (this.#isInString) {
        if (character === "\\") this.#isEscaped = true;
        else if (character === '"') this.#isInString = false;
      } else if (character === '"') this.#isInString = true;
      else if (character === "{" || character === "[") this.#depth++;
      else if ((character === "}" || character === "]") && --this.#depth <= 0) return index + 1;
    }
    return -1;
  }
}
