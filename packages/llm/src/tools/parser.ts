import type { ToolCall } from "../language/types.js";
import { StringFinder } from "../text/string-finder.js";
import { brokenCall, readCalls } from "./calls.js";
import type { ToolFormat } from "./formats.js";
import { JsonScanner } from "./json-scanner.js";

/** Mistral's newer form has markup in brackets before the JSON, which therefore begins at a brace. */
const NAME_START = /^\w/;
/** How JSON without markup begins if it is a call. This many characters are enough to tell. */
const CALL_START = /^\[?\s*\{\s*"(name|type|function|id|arguments|parameters)"/;
const ENOUGH_TO_TELL = 48;
const SEPARATORS = ",;";
const JSON_GOES_ON = '"}]';
/** A model that reasons aloud may mention the markup, or draft a call that it then does not make. */
const THINK = { open: "<think>", close: "</think>" };

/** A call that is being read. */
interface OpenCall {
  readonly scanner: JsonScanner;
  /** Whether markup announced it. If not, it may turn out to be an answer in JSON. */
  readonly isMarked: boolean;
  text: string;
  awaitsBrace: boolean;
}

/** Separates a model's tool calls from its text, as they come in pieces. */
export class ToolCallParser {
  /** The calls that are whole. The reader takes them out. */
  readonly calls: ToolCall[] = [];
  readonly #format: ToolFormat;
  readonly #toolNames: readonly string[];
  readonly #opening: StringFinder;
  readonly #thoughtEnd = new StringFinder([THINK.close]);
  /** `between` is the start of the answer or the end of a call, where white space and markup are not text. */
  #state: "between" | "text" | "thought" | OpenCall;
  /** The last call's text, until its end shows that its JSON did not close too soon. */
  #unclosed: string | undefined;
  #space = "";
  #markup = "";
  #hasCalled = false;
  #forcedStart: string;

  /** `forcedStart` is the beginning of a call with which `prompt` ends, or empty. */
  constructor(format: ToolFormat, toolNames: readonly string[], forcedStart: string, prompt: string) {
    this.#state = prompt.trimEnd().endsWith(THINK.open) ? "thought" : "between";
    this.#format = format;
    this.#toolNames = toolNames;
    this.#opening = new StringFinder([format.open]);
    this.#forcedStart = forcedStart;
  }

  /** Gives the text that is sure not to belong to a call. */
  push(piece: string): string {
    let rest = piece;
    if (this.#forcedStart) {
      if (rest.trim() === "") return "";
      // A model may ignore the end of its prompt, and begin the call again.
      const beginsAgain = this.#forcedStart.includes("{") && /^\s*[<[{]/.test(rest);
      if (!beginsAgain) rest = this.#forcedStart + rest;
      this.#forcedStart = "";
    }
    let text = "";
    while (rest !== "") {
      const state = this.#state;
      if (state === "text") {
        text += this.#opening.push(rest);
        rest = this.#opening.rest ?? "";
        if (this.#opening.rest !== undefined) this.#open(true);
      } else if (state === "thought") {
        text += this.#thoughtEnd.push(rest);
        rest = this.#thoughtEnd.rest ?? "";
        if (this.#thoughtEnd.rest === undefined) break;
        text += THINK.close;
        this.#thoughtEnd.flush();
        this.#state = "between";
      } else rest = state === "between" ? this.#readBetween(rest) : this.#readCall(state, rest);
    }
    return text;
  }

  /** Adds the last call to `calls`, if it was only waiting for what follows it. */
  closeCall(): void {
    if (this.#unclosed !== undefined) for (const each of readCalls(this.#unclosed)) this.calls.push(each);
    this.#unclosed = undefined;
  }

  /** Gives the text that was held back. A call that is incomplete is an error, unless `wasCut` explains it. */
  finish(wasCut: boolean): string {
    const state = this.#state;
    if (state === "thought") return this.#thoughtEnd.flush();
    if (state === "text") {
      const held = this.#opening.flush();
      return wasCut && held.length > 1 ? "" : held;
    }
    if (state === "between") return this.#hasCalled || (wasCut && this.#markup) ? "" : this.#space + this.#markup;
    if (!state.isMarked && !this.#namesTool(state.text)) return this.#space + state.text;
    if (wasCut) return "";
    throw brokenCall("its JSON is incomplete", state.text);
  }

  #readBetween(piece: string): string {
    const { open, close, bare } = this.#format;
    const text = this.#markup + piece;
    const rest = text.trimStart();
    this.#space += text.slice(0, text.length - rest.length);
    this.#markup = "";
    const unclosed = this.#unclosed;
    const closing = this.#hasCalled ? close : undefined;
    const thinking = this.#hasCalled ? undefined : THINK.open;
    if (rest.startsWith(open)) {
      this.#open(true);
      return rest.slice(open.length);
    }
    if (closing && rest.startsWith(closing)) {
      this.closeCall();
      this.#space = "";
      return rest.slice(closing.length);
    }
    if (thinking && rest.startsWith(thinking)) return this.#asText(rest, "thought");
    if (open.startsWith(rest) || closing?.startsWith(rest) || thinking?.startsWith(rest)) {
      this.#markup = rest;
      return "";
    }
    if (unclosed !== undefined) {
      if (SEPARATORS.includes(rest[0]!)) return rest.slice(1);
      if (close && rest[0] === "{") {
        this.#open(true);
        return rest;
      }
      if (close || JSON_GOES_ON.includes(rest[0]!))
        throw brokenCall("more follows the end of its JSON", unclosed + rest);
      this.closeCall();
    }
    if (rest[0] !== bare) return this.#asText(rest);
    this.#open(false);
    return rest;
  }

  #readCall(call: OpenCall, piece: string): string {
    let rest = piece;
    if (call.text === "") {
      rest = rest.trimStart();
      call.awaitsBrace = NAME_START.test(rest);
    }
    if (call.awaitsBrace) {
      const brace = rest.indexOf("{");
      call.text += brace < 0 ? rest : rest.slice(0, brace);
      if (brace < 0) return "";
      call.awaitsBrace = false;
      rest = rest.slice(brace);
    }
    const end = call.scanner.push(rest);
    const wasShort = call.text.length < ENOUGH_TO_TELL;
    call.text += end < 0 ? rest : rest.slice(0, end);
    if (end < 0) {
      const canTell = !call.isMarked && wasShort && call.text.length >= ENOUGH_TO_TELL;
      return canTell && !CALL_START.test(call.text) ? this.#asText(call.text) : "";
    }
    if (!call.isMarked && !this.#isBareCall(call.text)) return this.#asText(call.text + rest.slice(end));
    this.#unclosed = call.text;
    this.#hasCalled = true;
    this.#space = "";
    this.#state = "between";
    return rest.slice(end);
  }

  #open(isMarked: boolean): void {
    this.closeCall();
    this.#opening.flush();
    this.#state = { scanner: new JsonScanner(), isMarked, text: "", awaitsBrace: false };
  }

  /** Gives back what was held, to be read again as text. */
  #asText(text: string, state: "text" | "thought" = "text"): string {
    const space = this.#space;
    this.#space = "";
    this.#state = state;
    return space + text;
  }

  #isBareCall(text: string): boolean {
    if (!CALL_START.test(text)) return false;
    const hasArguments = /"(arguments|parameters)"\s*:/.test(text);
    return hasArguments ? /"name"\s*:/.test(text) : this.#namesTool(text);
  }

  #namesTool(text: string): boolean {
    const name = /"name"\s*:\s*"([^"]*)/.exec(text)?.[1];
    return CALL_START.test(text) && name !== undefined && this.#toolNames.includes(name);
  }
}
