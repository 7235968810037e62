import { checkChoice, checkDuration, checkFlag, checkOptionNames, wrongValue } from "@x/client/internal";
import type { Tensor } from "@x/protocol";
import { deferred, invalidArgument, mapValues, plainValues } from "@x/protocol/internal";
import { DIALECT_NAMES } from "../dialects/choose.js";
import type { DialectName } from "../dialects/dialect.js";
import type { ToolFormatName } from "../language/types.js";
import { StringFinder } from "../text/string-finder.js";
import { TOOL_FORMATS } from "../tools/formats.js";
import { type EngineRequest, type EngineStep, HABITS } from "./habits.js";
import { type ScriptedReply, splitTokens, tokensOf } from "./script.js";
import { SIGNATURES } from "./signatures.js";
import type { StandInInputs, StandInModel, StandInRequest } from "./types.js";

/** The options of {@link languageStandIn}. */
export interface LanguageStandInOptions {
  /** One for each request in turn, with the last one repeated; or a function that gives a request's. */
  readonly replies: readonly ScriptedReply[] | ((request: StandInRequest) => ScriptedReply | Promise<ScriptedReply>);
  /** How replies with `toolCalls` are written. `hermes` by default. */
  readonly toolFormat?: ToolFormatName | undefined;
  /** The time that each token takes. None by default. */
  readonly tokenDelayMs?: number | undefined;
  /** `false` makes a model that cannot stream. */
  readonly decoupled?: boolean | undefined;
}

/** A model with a dialect's inputs, outputs and habits, and scripted answers. */
export interface LanguageStandIn extends StandInModel {
  /** Every request so far, oldest first. */
  readonly requests: StandInRequest[];
}

const OPTION_NAMES = new Set(["replies", "toolFormat", "tokenDelayMs", "decoupled"]);

/**
 * Makes a stand-in for a language model.
 * @example await using server = await serve({ models: { llama: languageStandIn("vllm", { replies: ["Madrid."] }) } });
 */
export function languageStandIn(dialect: DialectName, options: LanguageStandInOptions): LanguageStandIn {
  const habits = HABITS[checkChoice(dialect, "the dialect", DIALECT_NAMES)];
  checkOptionNames(options, OPTION_NAMES, "languageStandIn");
  const { replies, toolFormat = "hermes", decoupled = true } = options;
  if (typeof replies !== "function" && !(Array.isArray(replies as unknown) && replies.length > 0)) {
    throw wrongValue("replies", "an array of one reply or more, or a function", replies);
  }
  checkChoice(toolFormat, "toolFormat", Object.keys(TOOL_FORMATS));
  const delayMs = checkDuration(options.tokenDelayMs, "tokenDelayMs");
  const requests: StandInRequest[] = [];
  let turn = 0;

  return {
    requests,
    concurrency: Infinity,
    config: {
      ...SIGNATURES[dialect],
      modelTransactionPolicy: { decoupled: checkFlag(decoupled, "decoupled") },
      parameters: dialect === "trtllm-bls" ? { accumulate_tokens: { stringValue: "true" } } : {},
    },
    async execute(given, { config, signal, send }) {
      const inputs = plainInputs(given);
      const engine = habits.read(inputs, config);
      const { stream, maxTokens, stop } = engine;
      const canStream = config.modelTransactionPolicy?.decoupled;
      if (stream && !canStream) throw invalidArgument("streaming needs a model that is decoupled");
      const prompt = String([inputs["text_input"]].flat()[0]);
      const ended = deferred<Awaited<StandInRequest["ended"]>>();
      const request = { prompt, stream, maxTokens, stop, inputs, outputTokens: 0, ended: ended.promise };
      requests.push(request);
      signal.addEventListener("abort", () => ended.resolve("cancelled"));
      try {
        const reply =
          typeof replies === "function" ? await replies(request) : replies[Math.min(turn++, replies.length - 1)]!;
        const paced = async function* (): AsyncGenerator<string> {
          for await (const token of tokensOf(reply, toolFormat)) {
            if (delayMs !== undefined) await new Promise((resolve) => setTimeout(resolve, delayMs));
            signal.throwIfAborted();
            request.outputTokens++;
            yield token;
          }
        };
        for await (const step of generate(paced(), prompt, engine)) {
          if (step.finishReason) ended.resolve(step.finishReason);
          const written = Object.entries(habits.write(step, inputs));
          const outputs = Object.fromEntries(written.filter(([name]) => given.outputNames.includes(name)));
          if (!canStream) return outputs;
          await send(outputs);
        }
        return undefined;
      } finally {
        ended.resolve("failed");
      }
    },
  };
}

/** The responses that an engine makes of a model's tokens. */
async function* generate(
  script: AsyncIterable<string>,
  prompt: string,
  { stream, maxTokens, stop, keepsStop, echoesPrompt, cumulative }: EngineRequest,
): AsyncGenerator<EngineStep> {
  const stops = new StringFinder(stop);
  const inputTokens = splitTokens(prompt).length;
  let text = echoesPrompt ? prompt : "";
  let tokens: string[] = [];
  let count = 0;
  let finishReason: "stop" | "length" = "stop";
  for await (const token of script) {
    const beforeStop = stops.push(token);
    text += keepsStop ? token : beforeStop;
    tokens.push(token);
    if (stops.rest !== undefined) break;
    if (++count >= maxTokens) {
      finishReason = "length";
      break;
    }
    if (!stream) continue;
    yield { text, tokens, inputTokens, finishReason: undefined };
    tokens = [];
    if (!cumulative) text = "";
  }
  yield { text: keepsStop ? text : text + stops.flush(), tokens, inputTokens, finishReason };
}

/** A request's inputs as plain values, with vLLM's sampling parameters among them. */
export function plainInputs({ inputs }: StandInInputs): Record<string, unknown> {
  const { sampling_parameters: json = "{}", ...others } = mapValues(inputs as Record<string, Tensor>, (input) => {
    const values = Array.from(plainValues(input), (value) => (typeof value === "bigint" ? Number(value) : value));
    return values.length === 1 ? values[0] : values;
  });
  return { ...(JSON.parse(String(json)) as object), ...others };
}
