import { resolve } from "node:path";
import { createInterface } from "node:readline";
import { parseArgs } from "node:util";
import { HttpClient } from "@x/http";
import { languageModel, type Message } from "@x/llm";
import { serve } from "@x/stub";
import { fetchWeights, REPOSITORY, WEIGHTS } from "./weights.ts";

/** The model's 2,048 tokens hold the conversation and the answer. Older turns are forgotten past this many. */
const MEMORY_TOKENS = 1400;

/** The messages on the command line, or else the lines that are typed. */
async function* questions(given: string[]): AsyncGenerator<string> {
  if (given.length > 0) return yield* given;
  const { stdin: input, stderr: output } = process;
  if (input.isTTY) output.write("SmolLM2 is ready. Type a message; Ctrl-D leaves.\n> ");
  for await (const line of createInterface({ input })) {
    if (line.trim() !== "") yield line;
    if (input.isTTY) output.write("\n> ");
  }
}

async function main(): Promise<void> {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: { from: { type: "string" }, temperature: { type: "string", default: "0" } },
  });
  // npm runs a script at the top of the clone, wherever it was typed.
  await fetchWeights(values.from && resolve(process.env["INIT_CWD"] ?? ".", values.from));

  await using server = await serve({ repository: REPOSITORY });
  await using client = new HttpClient(server.httpAddress);
  const llm = await languageModel(client, "smollm", { tokenizer: WEIGHTS });
  const settings = { temperature: Number(values.temperature), maxTokens: 256 };

  const messages: Message[] = [];
  for await (const content of questions(positionals)) {
    if (positionals.length > 0) console.log(`> ${content}`);
    messages.push({ role: "user", content });
    let answer = "";
    for await (const { text, usage } of llm.chatStream({ messages, ...settings })) {
      process.stdout.write(text);
      answer += text;
      if (usage && usage.inputTokens! > MEMORY_TOKENS) messages.splice(0, 2 * Math.floor(messages.length / 3));
    }
    console.log();
    messages.push({ role: "assistant", content: answer });
  }
}

await main().catch((error: Error) => {
  console.error(error.message);
  process.exitCode = 1;
});
