import { createInterface } from "node:readline";
import { describeFailure } from "../failures.js";
import { note } from "../output.js";
import type { ChatHistory } from "./conversation.js";

const HELP = 'Ctrl-C stops an answer, /clear starts again, and /exit or Ctrl-D leaves. Put several lines between """.';
const FENCE = '"""';

/** Takes turns from a person at a terminal until they leave. A turn that fails does not end the chat. */
export async function chatAtTerminal(conversation: ChatHistory, showsStats: boolean): Promise<void> {
  // The prompt goes with the notes, so that stdout holds only the answers.
  const terminal = createInterface({ input: process.stdin, output: process.stderr, historySize: 1000 });
  let answering: AbortController | undefined;
  let fenced: string[] | undefined;
  let isClosed = false;
  const prompt = (): void => {
    terminal.setPrompt(fenced ? "… " : "> ");
    if (!isClosed) terminal.prompt();
  };
  terminal.on("close", () => (isClosed = true));
  terminal.on("SIGINT", () => {
    if (answering) answering.abort();
    else if (terminal.line === "") terminal.close();
    else for (const name of ["e", "u"]) terminal.write(null, { ctrl: true, name });
  });

  const ask = async (message: string): Promise<void> => {
    answering = new AbortController();
    await conversation
      .ask(message, { signal: answering.signal, showsStats })
      .catch((error: unknown) => process.stderr.write(`error: ${describeFailure(error)}\n`));
    answering = undefined;
    process.stderr.write("\n");
  };

  note(HELP);
  prompt();
  for await (const line of terminal) {
    const word = line.trim();
    if (fenced && word === FENCE) {
      const message = fenced.join("\n");
      fenced = undefined;
      if (message.trim() !== "") await ask(message);
    } else if (fenced) fenced.push(line);
    else if (word === FENCE) fenced = [];
    else if (word === "/exit") break;
    else if (word === "/clear") conversation.clear();
    else if (/^\/[\w?]+$/.test(word)) note(HELP);
    else if (word !== "") await ask(line);
    prompt();
  }
  if (isClosed) process.stderr.write("\n");
  terminal.close();
  // A read that is still pending would keep the process alive.
  process.stdin.destroy();
}
