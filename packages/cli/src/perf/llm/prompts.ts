import { invalidArgument } from "@x/protocol/internal";
import { fileSubject, readText } from "../../files.js";
import type { GivenRequest } from "../../inputs/document.js";
import type { SampleOptions } from "../samples.js";
import { DEFAULT_PROMPT_WORDS, type LanguageFlags } from "./flags.js";

/** Common words, which most tokenizers keep whole, so that a prompt has about as many tokens as words. */
const WORDS = `
  time year people way day man thing woman life child world school state family student group country problem hand part
  place case week company system program question work number night point home water room mother area money story fact
  month book eye job word business side kind head house service friend father power hour game line end member law car
  city name team minute idea body back parent face level office door health person art war history party result change
  morning reason girl moment air teacher force foot boy age music market river tree road light food`
  .trim()
  .split(/\s+/);

/** Gives each request's prompt: the given ones in turn, or else new random words, which no prefix cache has seen. */
export async function promptSource(
  flags: LanguageFlags & Pick<SampleOptions, "stringData">,
  given: readonly GivenRequest[],
): Promise<() => string> {
  const prompts = [
    ...(flags.prompt ?? []),
    ...(flags.prompts === undefined ? [] : await readPrompts(flags.prompts)),
    ...(flags.stringData ? [flags.stringData] : []),
    ...given.flatMap(({ inputs }) => inputs["text_input"]?.strings() ?? []),
  ];
  if (prompts.length === 0) {
    const length = flags.promptWords ?? DEFAULT_PROMPT_WORDS;
    return () => Array.from({ length }, () => WORDS[Math.floor(Math.random() * WORDS.length)]).join(" ");
  }
  if (flags.promptWords !== undefined) throw invalidArgument("give either --prompt-words or prompts of your own");
  let next = 0;
  return () => prompts[next++ % prompts.length]!;
}

async function readPrompts(path: string): Promise<string[]> {
  const lines = (await readText(path)).split(/\r\n?|\n/).filter((line) => line.trim() !== "");
  if (lines.length === 0) throw invalidArgument(`${fileSubject(path)} has no prompts; write one on each line`);
  return lines;
}
