import { embeddingStandIn, languageStandIn } from "@x/llm/testing";
import { InferenceError, serve } from "@x/stub";
import { doubler } from "../programs.js";

/** What `exercise` in scenario.mjs reports when all is well. */
export const REPORT = {
  tokens: ["één", "😀", "three"],
  left: ["no error", "cancelled"],
  aborted: ["CANCELLED", "cancelled"],
  megabyte: true,
  gzip: true,
  deflate: true,
  handle: [6],
  config: "TYPE_FP32",
  error: "FAILED_PRECONDITION",
  deadline: "DEADLINE_EXCEEDED",
  response: [404, "één😀three"],
  chat: "Hello there, ¿qué tal?",
  embedding: [[7, 0.5], 2],
};

const TEXT = { datatype: "BYTES", dims: [1] };
const textModel = { inputs: { text_input: TEXT }, outputs: { text_output: TEXT }, concurrency: Infinity };

/** Serves the scenario's models. */
export function serveScenario(corsOrigins: string[]) {
  const endings: Promise<unknown>[] = [];
  const words = {
    ...textModel,
    decoupled: true,
    async *execute({ inputs }) {
      for (const word of inputs.text_input.strings()[0].split(" ")) yield { text_output: [word] };
    },
  };
  const endless = {
    ...textModel,
    decoupled: true,
    async *execute(_, { signal }) {
      const ending = new Promise((resolve) => signal.addEventListener("abort", resolve));
      yield { text_output: [String(endings.push(ending) - 1)] };
      await ending;
    },
  };
  const ending = {
    ...textModel,
    async execute({ inputs }) {
      await endings[Number(inputs.text_input.strings()[0])]!.then();
      return { text_output: ["cancelled"] };
    },
  };
  const failing = { ...textModel, execute: () => Promise.reject(new InferenceError("FAILED_PRECONDITION", "no")) };
  const llama = languageStandIn("vllm", { replies: [REPORT.chat] });
  const embedder = embeddingStandIn("text", { embed: (text) => [text.length, 0.5] });
  return serve({ models: { doubler, words, endless, ending, failing, llama, embedder }, corsOrigins });
}
