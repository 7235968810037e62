import type { CompletionRequest, GenerationChunk, LanguageModel } from "../language/types.js";
import { answer, type Choice } from "./answer.js";
import { settingsOfChoices } from "./choices.js";
import type { Fields } from "./fields.js";
import { completionLogprobs, MAX_TOP_LOGPROBS } from "./logprobs.js";
import type { RouteContext } from "./route.js";
import { BOOKKEEPING, MAX_CHOICES, readCommon, readTexts } from "./settings.js";

const KIND = { idPrefix: "cmpl", object: "text_completion", chunkObject: "text_completion" };

/** `POST /v1/completions`. */
export async function completions(body: Fields, context: RouteContext): Promise<Response> {
  const common = readCommon(body);
  const { n } = common;
  const prompts = readTexts(body, "prompt", MAX_CHOICES);
  if (prompts.length * n > MAX_CHOICES)
    body.refuse("n", `times the number of prompts must be at most ${MAX_CHOICES}, but is ${prompts.length * n}`);
  const top = body.wholeNumber("logprobs", 0, MAX_TOP_LOGPROBS);
  const echoes = body.boolean("echo") ?? false;
  if (echoes && top !== undefined)
    body.refuse("echo", "cannot be combined with logprobs, since the model gives none for the prompt");
  if (body.string("suffix")) body.refuse("suffix", "is not supported; leave it out", "unsupported_parameter");
  if (![1, n].includes(body.wholeNumber("best_of", 1) ?? n))
    body.refuse("best_of", "is not supported; ask for n answers with logprobs, and choose", "unsupported_parameter");
  body.refuseOthers(BOOKKEEPING);

  const llm = await context.catalog.languageModel(common.model, context.signal);
  const settings = settingsOfChoices({ ...common.settings, logprobs: top === 0 ? true : top }, n);
  const choices = prompts.flatMap((prompt) =>
    settings.map((each) => completionChoice(llm, { ...each, prompt }, echoes, context.signal)),
  );
  return answer(KIND, common, choices, context);
}

function completionChoice(
  llm: LanguageModel,
  request: CompletionRequest,
  echoes: boolean,
  signal: AbortSignal,
): Choice {
  const formatLogprobs = completionLogprobs(request.prompt.length);
  let unsentEcho = echoes ? request.prompt : "";
  const format = ({ text, logprobs, finishReason }: GenerationChunk): object => {
    const choice = { text: unsentEcho + text, logprobs: formatLogprobs(logprobs), finish_reason: finishReason ?? null };
    unsentEcho = "";
    return choice;
  };
  return {
    generate: () => llm.complete(request, { signal }),
    stream: () => llm.completeStream(request, { signal }),
    formatResult: format,
    formatChunk: (chunk) => [format(chunk)],
  };
}
