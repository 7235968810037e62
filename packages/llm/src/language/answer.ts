import { InferenceError } from "@x/protocol";
import { quote } from "@x/protocol/internal";
import { StringFinder } from "../text/string-finder.js";
import { ToolCallParser } from "../tools/parser.js";
import type { Prompt, PromptTools } from "./prompts.js";
import type { FinishReason, GenerationChunk, TokenLogprob, ToolCall, Usage } from "./types.js";

/** Turns what a model generates into what the caller gets: the text before any stop string, and the tool calls apart. */
export class Answer {
  /** Whether the rest of the generation is not wanted. */
  isComplete = false;
  readonly #stops: StringFinder | undefined;
  readonly #parser: ToolCallParser | undefined;
  readonly #mustCall: PromptTools["mustCall"];
  #text = "";
  #toolCalls: ToolCall[] | undefined;
  #logprobs: TokenLogprob[] | undefined;
  #hasCalled = false;

  constructor(stop: readonly string[], { tools, text }: Prompt) {
    this.#stops = stop.length > 0 ? new StringFinder(stop) : undefined;
    this.#parser = tools && new ToolCallParser(tools.format, tools.names, tools.forcedStart, text);
    this.#mustCall = tools?.mustCall ?? false;
  }

  /** Adds new text. */
  push(delta: string, logprobs?: readonly TokenLogprob[]): void {
    if (this.isComplete) return;
    if (logprobs) for (const each of logprobs) (this.#logprobs ??= []).push(each);
    const stops = this.#stops;
    this.#addBeforeStop(stops ? stops.push(delta) : delta);
    if (stops?.rest !== undefined) this.isComplete = true;
  }

  /** What is new since the last chunk, if anything is. */
  take(): GenerationChunk | undefined {
    const text = this.#text;
    const toolCalls = this.#toolCalls;
    const logprobs = this.#logprobs;
    this.#text = "";
    if (!toolCalls && !logprobs) return text === "" ? undefined : { text };
    this.#toolCalls = this.#logprobs = undefined;
    return { text, ...(toolCalls && { toolCalls }), ...(logprobs && { logprobs }) };
  }

  /** The last chunk. `reachedLimit` says that the generation ended at `maxTokens`. */
  finish(reachedLimit: boolean, usage: Usage): GenerationChunk {
    const wasCut = reachedLimit && !this.isComplete;
    if (!this.isComplete && this.#stops) this.#addBeforeStop(this.#stops.flush());
    const parser = this.#parser;
    if (parser) {
      parser.closeCall();
      this.#takeCalls(parser);
      if (!(this.#hasCalled && typeof this.#mustCall === "string")) this.#text += parser.finish(wasCut);
    }
    if (this.#mustCall && !this.#hasCalled && !wasCut) throw disobeyed("made none");
    const finishReason: FinishReason = wasCut ? "length" : this.#hasCalled ? "tool_calls" : "stop";
    return { text: "", ...this.take(), finishReason, usage };
  }

  #addBeforeStop(text: string): void {
    const parser = this.#parser;
    this.#text += parser ? parser.push(text) : text;
    if (parser && parser.calls.length > 0) this.#takeCalls(parser);
  }

  #takeCalls(parser: ToolCallParser): void {
    for (const call of parser.calls.splice(0)) {
      if (typeof this.#mustCall === "string" && call.name !== this.#mustCall) {
        if (!this.#hasCalled) throw disobeyed(`called ${quote(call.name)}, not ${quote(this.#mustCall)}`);
        continue;
      }
      (this.#toolCalls ??= []).push(call);
      this.#hasCalled = true;
    }
  }
}

function disobeyed(deed: string): InferenceError {
  const details = `toolChoice demands a tool call, but the model ${deed}; try again, or check toolFormat`;
  return new InferenceError("INTERNAL", details, { delivery: "answered" });
}
