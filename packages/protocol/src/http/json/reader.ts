import { type InferenceError, invalidArgument } from "../../errors.js";
import { checkLimit, type Limits } from "../../limits.js";
import { allocatePooled, type TextView, textView } from "../../platform/index.js";
import { narrowInteger } from "../../service/parameters.js";
import { quote } from "../../text.js";
import { decodeJsonString, unescapeString } from "./strings.js";

/** What a JSON value is, judged by its first byte. */
export type JsonKind = "object" | "array" | "string" | "boolean" | "null" | "number";

const code = (character: string): number => character.charCodeAt(0);
const QUOTE = code('"');
const BACKSLASH = code("\\");
const COMMA = code(",");
const COLON = code(":");
const MINUS = code("-");
const PLUS = code("+");
const POINT = code(".");
const ZERO = code("0");
const NINE = code("9");
const SPACE = code(" ");
const LOWER_E = code("e");
const CLOSE_ARRAY = code("]");
const OPEN_OBJECT = code("{");
const CLOSE_OBJECT = code("}");
const KINDS = new Array<JsonKind | undefined>(256).fill(undefined);
for (const [starts, kind] of Object.entries({ "{": "object", "[": "array", '"': "string", tf: "boolean", n: "null" })) {
  for (const start of starts) KINDS[code(start)] = kind as JsonKind;
}
for (const start of "-0123456789NI") KINDS[code(start)] = "number";

/** Up to this many digits, and with these powers of ten, arithmetic on doubles is exact. */
const EXACT_DIGITS = 15;
const POWERS_OF_TEN = Array.from({ length: EXACT_DIGITS + 1 }, (_, power) => Number(`1e${power}`));
/** No 64-bit integer is longer, and converting a longer one to a bigint takes more than linear time. */
const BIGINT_DIGITS = 20;
/** Far above the longest exact spelling of a double. */
const LONGEST_NUMBER = 4096;
/** Keeps recursion within the stack, whatever `maxJsonDepth` is set to. */
const DEEPEST = 2000;

/**
 * A cursor over JSON bytes. Unlike `JSON.parse`, it keeps 64-bit integers exact, reads Triton's bare `NaN` and
 * `Infinity`, tells `1` from `1.0`, and builds nothing for what its caller skips.
 */
export class JsonReader {
  /** The next byte to read. Set it to come back to a value that was skipped. */
  offset = 0;
  /** Whether the last number read was written as an integer. */
  wasInteger = false;
  readonly limits: Limits;
  readonly #bytes: Uint8Array;
  readonly #text: TextView;
  #depth = 0;
  #hasEscapes = false;
  #isAscii = true;

  constructor(bytes: Uint8Array, limits: Limits) {
    checkLimit(limits, "maxJsonBytes", bytes.length, "the JSON is");
    this.#bytes = bytes;
    this.#text = textView(bytes);
    this.limits = limits;
    if (bytes[0] === 0xef && bytes[1] === 0xbb && bytes[2] === 0xbf) this.offset = 3;
  }

  /** The kind of the next value, which is left unread. */
  peek(): JsonKind {
    const kind = KINDS[this.#nextByte()];
    if (kind === undefined) throw this.#unexpected("a value");
    return kind;
  }

  /** Refuses a next value of another kind. `what` names it in the error. */
  expect(kind: JsonKind, what: string): void {
    const found = this.peek();
    if (found !== kind) throw invalidArgument(`${what} must be a JSON ${kind}, but got a JSON ${found}`);
  }

  /** Enters the object or array that `peek` has seen, and says whether it has a first member. */
  enter(): boolean {
    const close = this.#bytes[this.offset++] === OPEN_OBJECT ? CLOSE_OBJECT : CLOSE_ARRAY;
    checkLimit(this.limits, "maxJsonDepth", ++this.#depth, "the JSON has a nesting depth of at least");
    if (this.#depth > DEEPEST) throw invalidArgument(`the JSON is nested more than ${DEEPEST} levels deep`);
    return !this.#leave(close);
  }

  /** After an element of an array: whether another follows. */
  moreElements(): boolean {
    return this.#more(CLOSE_ARRAY);
  }

  /** After a member of an object: whether another follows. */
  moreMembers(): boolean {
    return this.#more(CLOSE_OBJECT);
  }

  /** Reads a member's name and its colon. */
  key(): string {
    if (this.#nextByte() !== QUOTE) throw this.#unexpected("a name in double quotes");
    const key = this.string();
    if (this.#nextByte() !== COLON) throw this.#unexpected("':'");
    this.offset++;
    return key;
  }

  /** Reads the string that `peek` has seen, which must be UTF-8. */
  string(): string {
    const start = this.#passString();
    const end = this.offset - 1;
    if (this.#isAscii && !this.#hasEscapes) return this.#text.toString("latin1", start, end);
    const raw = this.#bytes.subarray(start, end);
    if (!this.#hasEscapes) return decodeJsonString(raw, start);
    const target = allocatePooled(raw.length);
    return decodeJsonString(target.subarray(0, unescapeString(this.#bytes, start, end, target, 0)), start);
  }

  /** Copies the bytes of the string that `peek` has seen, UTF-8 or not, and returns the offset after them. */
  stringInto(target: Uint8Array, offset: number): number {
    const start = this.#passString();
    return unescapeString(this.#bytes, start, this.offset - 1, target, offset);
  }

  /** Reads the number that `peek` has seen: a bigint for an integer that a number cannot hold exactly. */
  number(): number | bigint {
    const bytes = this.#bytes;
    const start = this.offset;
    const sign = bytes[start] === MINUS ? -1 : 1;
    const first = sign < 0 ? start + 1 : start;
    let at = first;
    let digits = 0;
    for (let byte; (byte = bytes[at]!) >= ZERO && byte <= NINE; at++) digits = digits * 10 + (byte - ZERO);
    const whole = at - first;
    this.wasInteger = false;
    this.offset = first;
    if (whole === 0) return this.#nonFinite(sign);
    if (whole > 1 && bytes[first] === ZERO) throw this.#unexpected("a number with no leading zero");

    let fraction = 0;
    if (bytes[at] === POINT) {
      const point = ++at;
      for (let byte; (byte = bytes[at]!) >= ZERO && byte <= NINE; at++) digits = digits * 10 + (byte - ZERO);
      fraction = at - point;
      this.offset = at;
      if (fraction === 0) throw this.#unexpected("a digit");
    }
    const hasExponent = (bytes[at]! | 0x20) === LOWER_E;
    this.offset = at;
    if (hasExponent) this.#passExponent();
    this.wasInteger = fraction === 0 && !hasExponent;
    if (!hasExponent && whole + fraction <= EXACT_DIGITS) return (sign * digits) / POWERS_OF_TEN[fraction]!;

    if (this.offset - start > LONGEST_NUMBER) throw invalidArgument(`the JSON number at byte ${start} is too long`);
    const text = this.#text.toString("latin1", start, this.offset);
    if (this.wasInteger && whole <= BIGINT_DIGITS) return narrowInteger(BigInt(text));
    const value = Number(text);
    if (!Number.isFinite(value)) throw invalidArgument(`the JSON number ${quote(text)} is too large for a double`);
    return value;
  }

  /** Reads a value that `peek` has found to be neither an object nor an array. */
  scalar(kind: JsonKind): string | number | bigint | boolean | null {
    if (kind === "string") return this.string();
    if (kind === "number") return this.number();
    if (this.#word("true")) return true;
    if (this.#word("false")) return false;
    if (this.#word("null")) return null;
    throw this.#unexpected("a value");
  }

  /** Passes over the next value, and gives its number of elements: those of all nested arrays, or else 1. */
  skip(): number {
    const kind = this.peek();
    if (kind === "array") {
      let count = 0;
      for (let more = this.enter(); more; more = this.moreElements()) count += this.skip();
      return count;
    }
    if (kind === "object") {
      for (let more = this.enter(); more; more = this.moreMembers()) {
        this.key();
        this.skip();
      }
    } else if (kind === "string") this.#passString();
    else this.scalar(kind);
    return 1;
  }

  /** Refuses anything but white space after the value. */
  end(): void {
    if (this.#nextByte() !== -1) throw this.#unexpected("the end");
  }

  /** Passes over white space, and gives the byte after it or -1. */
  #nextByte(): number {
    const bytes = this.#bytes;
    for (; this.offset < bytes.length; this.offset++) {
      const byte = bytes[this.offset]!;
      if (byte > SPACE || (byte !== SPACE && byte !== 0x0a && byte !== 0x0d && byte !== 0x09)) return byte;
    }
    return -1;
  }

  #leave(close: number): boolean {
    if (this.#nextByte() !== close) return false;
    this.offset++;
    this.#depth--;
    return true;
  }

  #more(close: number): boolean {
    if (this.#nextByte() === COMMA) {
      this.offset++;
      return true;
    }
    if (this.#leave(close)) return false;
    throw this.#unexpected(`',' or '${String.fromCharCode(close)}'`);
  }

  /** Moves past a string, and returns where its content starts. */
  #passString(): number {
    const bytes = this.#bytes;
    const start = this.offset + 1;
    let seen = 0;
    let at = start;
    this.#hasEscapes = false;
    for (let byte; at < bytes.length && (byte = bytes[at]!) !== QUOTE && byte >= SPACE; at++) {
      seen |= byte;
      if (byte === BACKSLASH) {
        this.#hasEscapes = true;
        at++;
      }
    }
    this.offset = Math.min(at, bytes.length);
    if (bytes[at] !== QUOTE) throw this.#unexpected("the closing quote of a string");
    this.offset++;
    this.#isAscii = seen < 0x80;
    return start;
  }

  #passExponent(): void {
    const bytes = this.#bytes;
    this.offset++;
    if (bytes[this.offset] === PLUS || bytes[this.offset] === MINUS) this.offset++;
    const start = this.offset;
    while (bytes[this.offset]! >= ZERO && bytes[this.offset]! <= NINE) this.offset++;
    if (this.offset === start) throw this.#unexpected("a digit");
  }

  #nonFinite(sign: number): number {
    if (this.#word("Infinity") || this.#word("Inf")) return sign * Infinity;
    if (this.#word("NaN")) return NaN;
    throw this.#unexpected("a number");
  }

  #word(word: string): boolean {
    for (let index = 0; index < word.length; index++) {
      if (this.#bytes[this.offset + index] !== word.charCodeAt(index)) return false;
    }
    this.offset += word.length;
    return true;
  }

  #unexpected(expected: string): InferenceError {
    const rest = this.#text.toString("utf8", this.offset, this.offset + 20);
    const found = rest ? quote(rest) : "the end";
    return invalidArgument(`failed to parse the JSON at byte ${this.offset}: expected ${expected}, but found ${found}`);
  }
}
