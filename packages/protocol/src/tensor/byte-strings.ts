import { invalidArgument } from "../errors.js";
import { isAscii, type TextView, textView, utf8Length } from "../platform/index.js";
import { checkWellFormed } from "../text.js";
import { allocateBytes, bytesOf, isDataOf } from "./datatypes.js";
import { elementError } from "./elements.js";

const PREFIX_BYTES = 4;
// Up to this length a loop in JavaScript beats a call into the runtime.
const SHORT = 48;
// A call into the runtime costs more than a short string's bytes do, so runs of such strings share one.
const RUN_TEXTS = 1024;
const LONGEST_MEAN_BYTES = 512;
/** A string cut from a run keeps that run alive, so a run is short. */
const RUN_BYTES = 1024;
/** A length prefix below this is itself ASCII. */
const ASCII_LENGTH_BELOW = 128;
/** What a string can hold in every engine. */
const LONGEST_STRING = 2 ** 28 - 16;
const PREFIX_GAP = "\0".repeat(PREFIX_BYTES);
const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** Turns strings and byte arrays into BYTES elements. Byte arrays are not copied; the strings share one buffer. */
export function packByteStrings(values: ArrayLike<unknown>, subject: string): Uint8Array[] {
  let textBytes = 0;
  for (let index = 0; index < values.length; index++) {
    const value = values[index];
    if (typeof value === "string") textBytes += utf8Length(value);
    else if (!isDataOf("UINT8", value))
      throw elementError(subject, index, value, "BYTES", "it holds strings and Uint8Arrays");
  }
  const memory = new ArrayBuffer(textBytes);
  const text = new Uint8Array(memory);
  const view = textView(text);
  const elements = new Array<Uint8Array>(values.length);
  let offset = 0;
  for (let index = 0; index < values.length; index++) {
    const value = values[index] as string | Uint8Array;
    if (typeof value !== "string") {
      // A plain view, because a Buffer's slice() shares memory where a Uint8Array's copies.
      elements[index] = value.constructor === Uint8Array ? value : bytesOf(value);
      continue;
    }
    const length = writeText(value, text, view, offset, index, subject);
    elements[index] = new Uint8Array(memory, offset, length);
    offset += length;
  }
  return elements;
}

/** Writes a string as UTF-8, and returns its length in bytes. */
function writeText(
  text: string,
  target: Uint8Array,
  view: TextView,
  offset: number,
  index: number,
  subject: string,
): number {
  const length = writeShortAscii(text, target, offset) ? text.length : view.write(text, offset);
  if (length !== text.length) checkWellFormed(text, () => `the string at index ${index} of ${subject}`);
  return length;
}

function writeShortAscii(value: string, target: Uint8Array, offset: number): boolean {
  if (value.length > SHORT) return false;
  for (let index = 0; index < value.length; index++) {
    const code = value.charCodeAt(index);
    if (code > 0x7f) return false;
    target[offset + index] = code;
  }
  return true;
}

/** The text of BYTES elements. One that is not UTF-8 is an error, since replacing its bytes would lose data. */
export function decodeByteStrings(elements: readonly Uint8Array[], subject: string): string[] {
  return elements.map((element, index) => decodeElement(element, index, subject));
}

function decodeElement(element: Uint8Array, index: number, subject: string): string {
  try {
    return utf8.decode(element);
  } catch (cause) {
    throw invalidArgument(`the element at index ${index} of ${subject} is not UTF-8 text; read its bytes from data`, {
      cause,
    });
  }
}

/** The size of BYTES elements on the wire, length prefixes included. */
export function byteStringsSize(elements: readonly Uint8Array[]): number {
  let size = elements.length * PREFIX_BYTES;
  for (const element of elements) size += element.length;
  return size;
}

/** Writes BYTES elements in their wire form, and returns the offset after them. */
export function writeByteStrings(elements: readonly Uint8Array[], target: Uint8Array, offset: number): number {
  for (const element of elements) {
    const { length } = element;
    offset = writeLength(length, target, offset);
    if (length > SHORT) target.set(element, offset);
    else for (let index = 0; index < length; index++) target[offset + index] = element[index]!;
    offset += length;
  }
  return offset;
}

/** BYTES elements in their wire form, in memory of their own. */
export function serializeByteStrings(elements: readonly Uint8Array[]): Uint8Array {
  const bytes = allocateBytes(byteStringsSize(elements));
  writeByteStrings(elements, bytes, 0);
  return bytes;
}

/**
 * Views of the first `count` BYTES elements in `bytes`. What follows them is left alone, as in a shared-memory range,
 * whose used size the server does not report.
 */
export function readByteStrings(bytes: Uint8Array, count: number, subject: string): Uint8Array[] {
  measureByteStrings(bytes, count, subject);
  const { buffer, byteOffset } = bytes;
  const elements = new Array<Uint8Array>(count);
  for (let index = 0, offset = 0; index < count; index++) {
    const length = lengthAt(bytes, offset);
    offset += PREFIX_BYTES;
    elements[index] = new Uint8Array(buffer, byteOffset + offset, length);
    offset += length;
  }
  return elements;
}

/** Checks that `bytes` starts with `count` whole elements, and gives their size. */
export function measureByteStrings(bytes: Uint8Array, count: number, subject: string): number {
  const end = bytes.length;
  if (count * PREFIX_BYTES > end) {
    throw invalidArgument(
      `expected ${count} string elements for ${subject}, but its ${end} bytes cannot hold that many`,
    );
  }
  let offset = 0;
  for (let index = 0; index < count; index++) {
    if (offset === end) throw invalidArgument(`expected ${count} string elements for ${subject}, got ${index}`);
    if (offset + PREFIX_BYTES > end) {
      throw invalidArgument(
        `incomplete string length indicator for ${subject} at index ${index}: ${end - offset} of 4 bytes`,
      );
    }
    const length = lengthAt(bytes, offset);
    offset += PREFIX_BYTES;
    if (length > end - offset) {
      throw invalidArgument(
        `incomplete string data for ${subject} at index ${index}: its length is ${length}, but ${end - offset} bytes remain`,
      );
    }
    offset += length;
  }
  return offset;
}

function lengthAt(bytes: Uint8Array, offset: number): number {
  return (bytes[offset]! | (bytes[offset + 1]! << 8) | (bytes[offset + 2]! << 16) | (bytes[offset + 3]! << 24)) >>> 0;
}

/** Writes a length prefix, and returns the offset after it. */
function writeLength(length: number, target: Uint8Array, offset: number): number {
  target[offset] = length;
  target[offset + 1] = length >>> 8;
  target[offset + 2] = length >>> 16;
  target[offset + 3] = length >>> 24;
  return offset + PREFIX_BYTES;
}

/** The wire form of strings, made without an object for each. */
export function serializeTexts(texts: readonly string[], subject: string): Uint8Array {
  const ascii = serializeAscii(texts);
  if (ascii) return ascii;
  let size = texts.length * PREFIX_BYTES;
  for (const text of texts) size += utf8Length(text);
  const bytes = allocateBytes(size);
  const view = textView(bytes);
  for (let index = 0, offset = 0; index < texts.length; index++) {
    const length = writeText(texts[index]!, bytes, view, offset + PREFIX_BYTES, index, subject);
    offset = writeLength(length, bytes, offset) + length;
  }
  return bytes;
}

/** Writes the strings a run at a time, with gaps for their lengths. Gives nothing unless all of them are ASCII. */
function serializeAscii(texts: readonly string[]): Uint8Array | undefined {
  let size = texts.length * PREFIX_BYTES;
  for (const text of texts) size += text.length;
  if (size > texts.length * LONGEST_MEAN_BYTES || size > LONGEST_STRING) return undefined;
  const bytes = allocateBytes(size);
  const view = textView(bytes);
  for (let index = 0, offset = 0; index < texts.length; index += RUN_TEXTS) {
    const run = Array.prototype.slice.call(texts, index, index + RUN_TEXTS) as string[];
    const joined = run.join(PREFIX_GAP);
    if (utf8Length(joined) !== joined.length) return undefined;
    view.write(joined, offset + PREFIX_BYTES, "latin1");
    for (const { length } of run) offset = writeLength(length, bytes, offset) + length;
  }
  return bytes;
}

/** The text of checked wire bytes, read without an object for each element. */
export function deserializeTexts(wire: Uint8Array, count: number, subject: string): string[] {
  const source = textView(wire);
  const texts = new Array<string>(count);
  // A stretch of the wire, and its text if that is all ASCII, so that short strings can be cut from it.
  let runStart = 0;
  let runEnd = 0;
  let run: string | undefined;
  for (let index = 0, end = 0; index < count; index++) {
    const start = end + PREFIX_BYTES;
    end = start + lengthAt(wire, end);
    if (end > runEnd && end - start < ASCII_LENGTH_BELOW) {
      runStart = start;
      runEnd = Math.min(start + RUN_BYTES, wire.length);
      run = isAscii(wire.subarray(runStart, runEnd)) ? source.toString("latin1", runStart, runEnd) : undefined;
    }
    if (run !== undefined && end <= runEnd) {
      texts[index] = run.slice(start - runStart, end - runStart);
      continue;
    }
    const text = source.toString("utf8", start, end);
    // This decoder replaces bad bytes, so a replacement character needs the strict one's verdict.
    const isSuspect = text.includes("\uFFFD");
    texts[index] = isSuspect ? decodeElement(wire.subarray(start, end), index, subject) : text;
  }
  return texts;
}
