import { type GenerationSettings, languageModel } from "@x/llm";
import { invalidArgument } from "@x/protocol/internal";
import type { Command } from "commander";
import { ChatHistory } from "../chat/conversation.js";
import { chatAtTerminal } from "../chat/terminal.js";
import { readText } from "../files.js";
import { addConnectionOptions, connect, type ConnectionFlags } from "../options/connection.js";
import { addModelOptions, type ModelFlags, readOptionsOfModel } from "../options/language-models.js";
import { addExamples, repeated } from "../options/shared.js";
import { decimalNumber, wholeNumber } from "../values.js";

interface Flags extends ConnectionFlags, ModelFlags, Omit<GenerationSettings, "lora"> {
  readonly modelVersion?: string;
  readonly system?: string;
  readonly lora?: string;
  readonly stats?: boolean;
}

const positive = wholeNumber(1, 2 ** 31 - 1);

/** `xinfer chat`. */
export function define(command: Command): void {
  command
    .description(
      "Talks with a language model. Without a message it holds a conversation in the terminal, or answers piped text.",
    )
    .argument("<model>", "the model to talk with")
    .argument("[message...]", "messages to send in turn, as one conversation; - is standard input")
    .option("-x, --model-version <version>", "the version to use (the server's choice)")
    .option("-s, --system <text>", "the system message")
    .option("--stats", "after each answer, show its tokens and speed")
    .optionsGroup("Sampling:")
    .option("--max-tokens <n>", "the most tokens in each answer (4096)", positive)
    .option("--temperature <t>", "0 is greedy (1)", decimalNumber)
    .option(
      "--top-p <p>",
      "nucleus sampling: use the likeliest tokens whose probabilities add up to this",
      decimalNumber,
    )
    .option("--top-k <n>", "sample from this many of the likeliest tokens", positive)
    .option("--repetition-penalty <x>", "a value above 1 discourages repeated tokens", decimalNumber)
    .option("--seed <n>", "makes sampling repeatable", wholeNumber())
    .option("--stop <text>", "end an answer before this text; may be repeated", repeated(String))
    .option("--lora <adapter>", "a LoRA adapter: its name for vLLM, or its task id for TensorRT-LLM")
    .optionsGroup("Model:");
  addModelOptions(command);
  addConnectionOptions(command);
  addExamples(
    command,
    "xinfer chat llama --tokenizer meta-llama/Llama-3.1-8B-Instruct",
    'xinfer chat qwen "Name a colour." --tokenizer ./qwen --temperature 0',
    'git diff | xinfer chat qwen --tokenizer ./qwen --system "Write a commit message."',
  );
  command.action(chat);
}

async function chat(name: string, given: string[], flags: Flags): Promise<void> {
  const sources = given.length === 0 && !process.stdin.isTTY ? ["-"] : given;
  const messages: string[] = [];
  for (const source of sources) messages.push(source === "-" ? (await readText("-")).trimEnd() : source);
  if (messages.some((message) => message.trim() === ""))
    throw invalidArgument("a message is empty; give one as an argument or on standard input, or use a terminal");

  await using client = await connect(flags);
  const options = { ...(await readOptionsOfModel(flags, name)), version: flags.modelVersion };
  const llm = await languageModel(client, name, options);
  const { maxTokens, temperature, topP, topK, repetitionPenalty, seed, stop, stats: showsStats = false } = flags;
  const lora = llm.dialect !== "vllm" && /^\d+$/.test(flags.lora ?? "") ? Number(flags.lora) : flags.lora;
  const settings = { maxTokens, temperature, topP, topK, repetitionPenalty, seed, stop, lora };
  const conversation = new ChatHistory(llm, flags.system, settings);
  if (messages.length === 0) await chatAtTerminal(conversation, showsStats);
  for (const message of messages) await conversation.ask(message, { showsStats });
}
