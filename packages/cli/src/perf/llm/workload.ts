import type { ModelHandle } from "@x/client";
import type { GenerationChunk, GenerationSettings } from "@x/llm";
import { invalidArgument, quote } from "@x/protocol/internal";
import type { Route } from "../../infer/send.js";
import type { GivenRequest } from "../../inputs/document.js";
import { readOptionsOfModel } from "../../options/language-models.js";
import { note } from "../../output.js";
import type { SampleOptions } from "../samples.js";
import type { Completion, Workload, WorkloadOptions } from "../workload.js";
import type { LanguageFlags } from "./flags.js";
import { promptSource } from "./prompts.js";

type Flags = LanguageFlags & SampleOptions & Pick<WorkloadOptions, "sharedMemory">;

const LANGUAGE_ONLY = {
  prompt: "--prompt",
  prompts: "--prompts",
  promptWords: "--prompt-words",
  ignoreEos: "--ignore-eos",
  temperature: "--temperature",
  chat: "--chat",
  tokenizer: "--tokenizer",
  chatTemplate: "--chat-template",
  dialect: "--dialect",
} as const;

const WRITTEN_BY_DIALECTS =
  /^(text_input|stream(ing)?|max_tokens|(stop|bad)_words|sampling_param.*|exclude_input_in_output|return_.*)$/;

/** The requests of a run on a language model. Gives nothing for another model, or when the flags spell out its inputs. */
export async function openLanguageWorkload(
  { client, model }: Route,
  given: readonly GivenRequest[],
  flags: Flags,
  signal: AbortSignal,
): Promise<(Workload & AsyncDisposable & { readonly dialect: string }) | undefined> {
  const demand = Object.entries(LANGUAGE_ONLY).find(([name]) => flags[name as keyof Flags] !== undefined)?.[1];
  const { languageModel, recognizeDialect } = await import("@x/llm");
  if (!(model.config && recognizeDialect(model.config))) {
    if (demand)
      throw invalidArgument(
        `${demand} is for language models, and model ${quote(model.name)} is not a language model of a known dialect`,
      );
    return undefined;
  }
  const plain = reasonForPlainInputs(model, given, flags);
  if (plain && demand) throw invalidArgument(`${demand} cannot go with ${plain}; leave one of them out`);
  if (plain) {
    if (!flags.tensors) note(`note: with ${plain}, requests are sent as they are given, and tokens are not measured`);
    return undefined;
  }

  const options = await readOptionsOfModel(flags, model.name);
  const llm = await languageModel(client, model.name, { ...options, version: model.version });
  const nextPrompt = await promptSource(flags, given);
  const { maxTokens, temperature } = flags;
  const settings = { maxTokens, temperature, extra: flags.ignoreEos ? fullLength(model, maxTokens) : undefined };
  const chatOf = (content: string) => ({ ...settings, messages: [{ role: "user" as const, content }] });
  // A missing template is one message now, and not a hundred failed requests.
  if (flags.chat) llm.renderPrompt(chatOf("Hello"));
  return {
    dialect: llm.dialect,
    send: () =>
      timeAnswer(
        flags.chat
          ? llm.chatStream(chatOf(nextPrompt()), { signal })
          : llm.completeStream({ ...settings, prompt: nextPrompt() }, { signal }),
      ),
    finish: (inFlight) => inFlight,
    [Symbol.asyncDispose]: () => Promise.resolve(),
  };
}

/** What in the flags a dialect could not keep, if anything. */
function reasonForPlainInputs(model: ModelHandle, given: readonly GivenRequest[], flags: Flags): string | undefined {
  if (flags.tensors) return "--tensors";
  if (flags.sharedMemory !== "none") return "--shared-memory";
  if ((flags.batchSize ?? 1) > 1) return "--batch-size";
  const names = [...given.flatMap(({ inputs }) => Object.keys(inputs)), ...(flags.shape ?? []).map(([name]) => name)];
  const input = names.find((name) => name !== "text_input");
  if (input !== undefined) return `the input ${quote(input)}`;
  const [parameter] = given.flatMap(({ parameters = {} }) => Object.keys(parameters));
  if (parameter !== undefined) return `the parameter ${quote(parameter)}`;
  const unknown = model.inputs.find(({ name, optional }) => !optional && !WRITTEN_BY_DIALECTS.test(name));
  if (unknown) return `the required input ${quote(unknown.name)}`;
  if (given.some(({ expected }) => expected)) return "validation_data";
  return given.some(({ outputs }) => outputs) ? "a list of outputs" : undefined;
}

/** The setting that keeps a model from ending an answer early. */
function fullLength({ name, inputs }: ModelHandle, maxTokens: number): GenerationSettings["extra"] {
  const names = inputs.map((input) => input.name);
  if (names.includes("sampling_parameters")) return { ignore_eos: true };
  const least = names.find((each) => /^(sampling_param_)?min_(tokens|length)$/.test(each));
  if (least !== undefined) return { [least]: maxTokens };
  throw invalidArgument(`model ${quote(name)} has no input that --ignore-eos could set; leave it out`);
}

async function timeAnswer(chunks: AsyncIterable<GenerationChunk>): Promise<Completion> {
  const arrivals: number[] = [];
  let responses = 0;
  let usage: GenerationChunk["usage"];
  for await (const chunk of chunks) {
    responses++;
    usage = chunk.usage;
    // The token that ends an answer has no text, and counts like any other.
    if (chunk.text || (usage?.outputTokens ?? 0) > arrivals.length) arrivals.push(performance.now());
  }
  const tokens = { input: usage?.inputTokens, output: usage?.outputTokens, arrivals };
  return { rows: 1, responses, firstResponseAt: arrivals[0], tokens };
}
