import type { GenerationChunk, GenerationSettings, LanguageModel, Message } from "@x/llm";
import { isInferenceError } from "@x/protocol";
import { note, offer } from "../output.js";

/** A model's text must not drive the terminal, so control characters but the tab and the line break are spelled out. */
const CONTROLS = /[^\P{Cc}\t\n]/gu;

/** The turns of one chat, with each answer written to stdout as it comes. */
export class ChatHistory {
  readonly #llm: LanguageModel;
  readonly #settings: GenerationSettings;
  readonly #opening: readonly Message[];
  #turns: Message[] = [];

  constructor(llm: LanguageModel, system: string | undefined, settings: GenerationSettings) {
    this.#llm = llm;
    this.#settings = settings;
    this.#opening = system === undefined ? [] : [{ role: "system", content: system }];
    // A missing template is better known before the user has typed anything.
    llm.renderPrompt({ messages: [...this.#opening, { role: "user", content: "Hello" }] });
  }

  /** Forgets everything but the system message. */
  clear(): void {
    this.#turns = [];
  }

  /** One turn. An interrupted answer is kept as far as it got, and a failed turn is forgotten. */
  async ask(content: string, { signal, showsStats }: { signal?: AbortSignal; showsStats?: boolean }): Promise<void> {
    const question: Message = { role: "user", content };
    const request = { ...this.#settings, messages: [...this.#opening, ...this.#turns, question] };
    const startedAt = performance.now();
    let [answer, firstAt] = ["", 0];
    let last: GenerationChunk | undefined;
    try {
      for await (last of this.#llm.chatStream(request, { signal })) {
        firstAt ||= performance.now();
        answer += last.text;
        if (!(await offer(process.stdout.isTTY ? printable(last.text) : last.text))) break;
      }
    } catch (error) {
      if (!(signal?.aborted && isInferenceError(error))) throw error;
    } finally {
      if (last && !answer.endsWith("\n")) await offer("\n");
    }
    if (answer) this.#turns.push(question, { role: "assistant", content: answer });
    if (last?.finishReason === "length") note("note: the answer was cut at its limit of tokens; see --max-tokens");
    if (showsStats && last?.usage) note(describeSpeed(last.usage, firstAt - startedAt, performance.now() - startedAt));
  }
}

function printable(text: string): string {
  return text
    .replaceAll("\r", "")
    .replace(CONTROLS, (control) => `\\x${control.charCodeAt(0).toString(16).padStart(2, "0")}`);
}

function describeSpeed(usage: NonNullable<GenerationChunk["usage"]>, firstMs: number, totalMs: number): string {
  const { inputTokens, outputTokens } = usage;
  return [
    inputTokens !== undefined && `${inputTokens} tokens in`,
    outputTokens !== undefined && `${outputTokens} tokens out`,
    `first token after ${firstMs.toFixed(0)} ms`,
    outputTokens !== undefined && `${((1000 * outputTokens) / totalMs).toFixed(1)} tokens/s`,
  ]
    .filter(Boolean)
    .join(", ");
}
