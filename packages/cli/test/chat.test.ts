import { spawn } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { endless, serveLlm } from "./llm-support.js";
import { eventually } from "./serve-support.js";
import { expectRefusal, launch, stdoutOf, xinfer } from "./support.js";

const BIN = fileURLToPath(new URL("../bin/xinfer.js", import.meta.url));
/** Makes Node take the command's pipes for a terminal, so that keys reach its line editor. */
const AS_TERMINAL = "data:text/javascript,for (const s of ['stdin', 'stdout', 'stderr']) process[s].isTTY = true";
const turnsOf = (prompt: string): string[] =>
  [...prompt.matchAll(/<\|im_start\|>(\w+)\n(.*?)<\|im_end\|>/gs)].map(([, role, text]) => `${role}: ${text}`);

test("sends its messages as one conversation, with the settings", async () => {
  const { url, folder, requests } = await serveLlm({ replies: ["Madrid.", "Rome, of course."] });
  const settings = ["--temperature", "0.5", "--max-tokens", "2", "--seed", "7", "--stop", "X", "--lora", "12"];
  const args = ["chat", "llm", "Spain?", "Italy?", ...url, "--tokenizer", folder, "-s", "Be brief.", "--stats"];
  const { stdout, stderr } = await xinfer([...args, ...settings]);
  expect(stdout).toBe("Madrid.\nRome, of\n");
  expect(stderr).toMatch(/1 tokens out, first token after \d+ ms.*\nnote: the answer was cut/);
  expect(turnsOf(requests[1]!.prompt)).toEqual([
    "system: Be brief.",
    "user: Spain?",
    "assistant: Madrid.",
    "user: Italy?",
  ]);
  expect(requests[1]!.inputs).toMatchObject({ temperature: 0.5, seed: 7, stop: ["X"], lora_name: "12" });
});

test("takes piped text as one message, however it was saved", async () => {
  const { url, template, requests } = await serveLlm({ replies: ["Done.\n"] });
  const stdin = Buffer.from("\uFEFFtwo\nlines é\n", "utf16le");
  expect(await stdoutOf(["chat", "llm", ...url, "--chat-template", template], { stdin })).toBe("Done.\n");
  expect(turnsOf(requests[0]!.prompt)).toEqual(["user: two\nlines é"]);
});

test("stops the engine when its reader leaves", async () => {
  const { url, template, requests } = await serveLlm({ replies: endless, tokenDelayMs: 20 });
  const { child, done } = launch(["chat", "llm", "Go", ...url, "--chat-template", template]);
  await once(child.stdout, "data");
  child.stdout.destroy();
  expect(await done).toMatchObject({ code: 0, stderr: "" });
  expect(await requests[0]!.ended).toBe("cancelled");
});

test("at a terminal, survives an interruption and a failure, and keeps the model from driving the screen", async () => {
  const replies = [endless(), new Error("out of memory"), "\u001b[2Jred", "Fresh."];
  const { url, template, requests } = await serveLlm({ replies, tokenDelayMs: 20 });
  const child = spawn(process.execPath, [
    "--import",
    AS_TERMINAL,
    BIN,
    "chat",
    "llm",
    ...url,
    "--chat-template",
    template,
  ]);
  onTestFinished(() => void child.kill("SIGKILL"));
  let [screen, answers] = ["", ""];
  child.stdout.on("data", (text) => (answers += String(text)));
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (screen += String(text)));
  const type = async (keys: string, expected: string): Promise<void> => {
    child.stdin.write(keys);
    await eventually(() => expect(screen).toContain(expected));
  };
  await type("", "> ");
  await type("Go\r", " more");
  child.stdin.write("\u0003");
  expect(await requests[0]!.ended).toBe("cancelled");
  await type("Fail\r", "out of memory");
  await type('"""\rtwo\rlines\r"""\r', "red");
  await type("/clear\rAgain\r", "Fresh.");
  child.stdin.write("\u0004");
  expect(await once(child, "close")).toEqual([0, null]);

  expect(answers).toMatch(/^( more)+\n\\x1b\[2Jred\nFresh\.\n$/);
  expect(turnsOf(requests[2]!.prompt)).toEqual([
    "user: Go",
    expect.stringMatching(/^assistant: ( more)+$/),
    "user: two\nlines",
  ]);
  expect(turnsOf(requests[3]!.prompt)).toEqual(["user: Again"]);
});

test("a mistake is one message, in the words of the command line", async () => {
  const { url, template } = await serveLlm({ replies: ["Hi"] });
  const known = [...url, "--chat-template", template];
  await expectRefusal(["chat", "llm", "Hi", ...url], "Give --tokenizer (a folder or a Hub id) or --chat-template");
  await expectRefusal(["chat", "echo", "Hi", ...known], "is not a language model");
  await expectRefusal(["chat", "llm", ...known], "a message is empty");
  await expectRefusal(["chat", "llm", "Hi", ...known, "--top-p", "3"], "--top-p must be a number above 0");
  await expectRefusal(["chat", "llm", "Hi", ...known, "--dialect", "lm=vllm"], "a flag names model 'lm'");
});
