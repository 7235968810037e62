import { type InferenceError, invalidArgument } from "../../errors.js";

const BACKSLASH = 0x5c;
const LOWER_U = 0x75;
const ESCAPES = new Map(
  Object.entries({ '"': '"', "\\": "\\", "/": "/", b: "\b", f: "\f", n: "\n", r: "\r", t: "\t" }).map(
    ([letter, meaning]) => [letter.charCodeAt(0), meaning.charCodeAt(0)],
  ),
);
const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** The text of a JSON string's bytes. `position` places it in errors. */
export function decodeJsonString(bytes: Uint8Array, position: number): string {
  try {
    return utf8.decode(bytes);
  } catch (cause) {
    throw invalidArgument(`the JSON string at byte ${position} is not UTF-8 text`, { cause });
  }
}

/** Copies a JSON string's content with its escapes resolved, which never lengthens it. Returns the offset after it. */
export function unescapeString(
  source: Uint8Array,
  start: number,
  end: number,
  target: Uint8Array,
  offset: number,
): number {
  for (let at = start; at < end;) {
    const byte = source[at]!;
    if (byte !== BACKSLASH) {
      target[offset++] = byte;
      at++;
    } else if (source[at + 1] !== LOWER_U) {
      const meaning = ESCAPES.get(source[at + 1]!);
      if (meaning === undefined) throw badEscape(at, "an unknown escape");
      target[offset++] = meaning;
      at += 2;
    } else {
      const point = readCodePoint(source, at, end);
      offset = writeUtf8(point, target, offset);
      at += point > 0xffff ? 12 : 6;
    }
  }
  return offset;
}

function readCodePoint(source: Uint8Array, at: number, end: number): number {
  const high = readUnit(source, at, end);
  if (high < 0xd800 || high > 0xdfff) return high;
  const isPaired = high < 0xdc00 && source[at + 6] === BACKSLASH && source[at + 7] === LOWER_U;
  const low = isPaired ? readUnit(source, at + 6, end) : 0;
  if (low < 0xdc00 || low > 0xdfff) throw badEscape(at, "half of a surrogate pair");
  return 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00);
}

function readUnit(source: Uint8Array, at: number, end: number): number {
  const digits = String.fromCharCode(...source.subarray(at + 2, Math.min(at + 6, end)));
  if (!/^[\da-f]{4}$/i.test(digits)) throw badEscape(at, "a \\u escape without four hexadecimal digits");
  return Number.parseInt(digits, 16);
}

function writeUtf8(point: number, target: Uint8Array, offset: number): number {
  const following = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  target[offset++] = following === 0 ? point : (0xff80 >> following) | (point >> (6 * following));
  for (let left = following - 1; left >= 0; left--) target[offset++] = 0x80 | ((point >> (6 * left)) & 0x3f);
  return offset;
}

function badEscape(at: number, what: string): InferenceError {
  return invalidArgument(`failed to parse the JSON at byte ${at}: a string has ${what}`);
}
