import type { StreamSink } from "@x/client/internal";
import { InferenceError, isInferenceError, type ModelConfig } from "@x/protocol";
import { quote } from "@x/protocol/internal";
import { shareDeadline } from "../calls/deadline.js";
import type { ModelEndpoint } from "../calls/endpoint.js";
import type { Dialect, DialectCall, DialectRequest } from "../dialects/dialect.js";
import { Deltas, endOfPrefix, REPLACEMENT } from "../text/deltas.js";
import { decodeUtf8 } from "../text/utf8.js";
import type { Tokenizer } from "../tokenizer/tokenizer.js";
import { Answer } from "./answer.js";
import type { Prompt, Prompts } from "./prompts.js";
import type { CheckedSettings } from "./settings.js";
import { Tally } from "./tally.js";
import type { GenerationChunk, GenerationOptions } from "./types.js";

/** What all the generations of one model share. */
export interface OpenModel {
  readonly config: ModelConfig;
  readonly dialect: Dialect;
  readonly endpoint: ModelEndpoint;
  readonly prompts: Prompts;
  readonly tokenizer: Tokenizer | undefined;
}

/** One request's way from its prompt to its last chunk. */
export class Generation {
  readonly #model: OpenModel;
  readonly #prompt: Prompt;
  readonly #request: Omit<DialectRequest, "stream">;
  readonly #options: () => GenerationOptions;
  readonly #answer: Answer;
  /** Absent when the caller wants the whole answer at once. */
  readonly #sink: StreamSink<GenerationChunk> | undefined;
  /** What a stream of singly decoded tokens has given so far, in case it has to be asked for again. */
  #given = { text: "", logprobs: 0 };

  constructor(
    model: OpenModel,
    prompt: Prompt,
    settings: CheckedSettings,
    options: GenerationOptions,
    sink?: StreamSink<GenerationChunk>,
  ) {
    const keepSpecialTokens = prompt.tools?.format.needsSpecialTokens ?? false;
    const { eosToken } = model.prompts;
    this.#model = model;
    this.#prompt = prompt;
    this.#request = { ...settings, prompt: prompt.text, images: prompt.images, keepSpecialTokens };
    this.#options = shareDeadline(options);
    this.#answer = new Answer(keepSpecialTokens && eosToken ? [...settings.stop, eosToken] : settings.stop, prompt);
    this.#sink = sink;
  }

  /** Pushes every chunk but the last, and gives the last. */
  async run(): Promise<GenerationChunk> {
    const { endpoint, tokenizer } = this.#model;
    // A whole answer is streamed too, since over HTTP Triton sees that a caller has left only when it has something to send.
    let stream = endpoint.isDecoupled;
    let call = this.#prepare(stream);
    if (stream && call.decodesSingly && (!this.#sink || tokenizer?.dropsLeadingSpace)) {
      call = this.#prepare((stream = false));
    }
    for (;;) {
      const tally = new Tally(tokenizer);
      try {
        const held = await this.#read(call, stream, tally);
        if (held !== undefined) return this.#finish(tally, stream, held);
        call = this.#prepare((stream = false), call);
      } catch (error) {
        const next = tally.responses === 0 && isInferenceError(error) ? call.recover?.(error) : undefined;
        if (!next || isInferenceError(next)) throw next ?? error;
        call = next;
      }
    }
  }

  /** With `like`, the call repeats that one, so it keeps the seed that the dialect picked. */
  #prepare(stream: boolean, like?: DialectCall): DialectCall {
    const seed = this.#request.seed ?? like?.seed;
    return this.#model.dialect.prepare({ ...this.#request, seed, stream }, this.#model.config);
  }

  /** Reads one call. Gives the part of a character that it ended with, or nothing if the stream spoilt a character. */
  async #read(call: DialectCall, stream: boolean, tally: Tally): Promise<string | undefined> {
    const { endpoint } = this.#model;
    const answer = this.#answer;
    const sink = this.#sink;
    const deltas = new Deltas(call.cumulative ?? false, this.#echoes(call));
    const isFragile = stream && call.decodesSingly;
    const responses = endpoint.send(call.inputs, this.#options());
    let hasLeft = false;
    if (sink) sink.onLeave = () => void ((hasLeft = true), responses.return());
    for await (const response of responses) {
      const reply = call.read(endpoint.outputsOf(response));
      const { text = "", logprobs } = reply;
      if (isFragile && (typeof text === "string" ? text : decodeUtf8(text)).includes(REPLACEMENT)) return undefined;
      const delta = deltas.push(text);
      tally.add(reply, delta);
      if (stream) answer.push(delta, logprobs);
      else answer.push(this.#afterGiven(delta), logprobs?.slice(this.#given.logprobs));
      if (isFragile) {
        this.#given.text += delta;
        this.#given.logprobs += logprobs?.length ?? 0;
      }
      // The last response goes out with the finish reason, and its call is left to end by itself.
      if (!stream || reply.finishReason) continue;
      if (answer.isComplete) break;
      const chunk = sink && answer.take();
      const room = chunk && sink.push(chunk);
      if (room) await room;
    }
    if (hasLeft) throw new InferenceError("CANCELLED", "the reader left the stream");
    return deltas.flush();
  }

  #echoes({ echoesPrompt }: DialectCall): string[] {
    if (!echoesPrompt) return [];
    const { text, isChat } = this.#prompt;
    const { tokenizer } = this.#model;
    // Decoded together with the prompt, a SentencePiece answer gains a space that it would not have alone.
    const gap = isChat && echoesPrompt === "maybe" && tokenizer?.dropsLeadingSpace ? " " : "";
    // An echo that has been through the tokenizer lacks the special tokens.
    return [text + gap, (tokenizer?.withoutSpecialTokens(text) ?? text.replace(/<\|\w+\|>|<\/?s>/g, "")) + gap];
  }

  #afterGiven(text: string): string {
    const end = endOfPrefix(text, this.#given.text);
    if (end >= 0) return text.slice(end);
    throw new InferenceError(
      "DATA_LOSS",
      `model ${quote(this.#model.config.name)} decodes each streamed token separately, which corrupted a character, and a retry without streaming gave a different answer; use a BLS model with accumulate_tokens, or do not stream`,
    );
  }

  #finish(tally: Tally, stream: boolean, held: string): GenerationChunk {
    const { config, prompts } = this.#model;
    const { text, images } = this.#prompt;
    const neverAnswered = tally.responses === 0 && config.output.some(({ name }) => name === "finish_reason");
    if (neverAnswered || (stream && tally.finishReason === null && !this.#answer.isComplete)) {
      const details = `model ${quote(config.name)} ended its stream before the answer was complete; see the server's log`;
      throw new InferenceError("ABORTED", details, { delivery: "answered" });
    }
    const usage = tally.usage(images.length > 0 ? undefined : text, prompts.bos.serverAdds ?? true);
    const reachedLimit = tally.reachedLimit(this.#request.maxTokens, stream);
    // At the limit it is half a character. Otherwise the model meant it.
    if (!reachedLimit) this.#answer.push(held);
    return this.#answer.finish(reachedLimit, usage);
  }
}
