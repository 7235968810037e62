import { checkChoice, wrongValue } from "@x/client/internal";
import type { ModelConfig } from "@x/protocol";
import { invalidArgument, quote } from "@x/protocol/internal";
import type { Dialect, DialectName } from "./dialect.js";
import { declares } from "./inputs.js";
import { trtllmLlmApi } from "./trtllm-llmapi.js";
import { trtllmBls, trtllmEnsemble } from "./trtllm.js";
import { vllm } from "./vllm.js";

/** In the order in which they are tried: a BLS model has the ensemble's inputs too. */
const DIALECTS = [vllm, trtllmLlmApi, trtllmBls, trtllmEnsemble];

/** The names of the dialects that are built in. */
export const DIALECT_NAMES: readonly DialectName[] = DIALECTS.map(({ name }) => name as DialectName);

/** The built-in dialect that a model speaks, or `undefined` if it is no language model that this package knows. */
export function recognizeDialect(config: ModelConfig): DialectName | undefined {
  return DIALECTS.find((dialect) => dialect.matches(config))?.name as DialectName | undefined;
}

/** The dialect that the caller asks for, or else the one that the model's config shows. */
export function chooseDialect(config: ModelConfig, wanted: DialectName | Dialect | undefined): Dialect {
  const subject = `model ${quote(config.name)}`;
  const inputs = `its inputs are ${config.input.map(({ name }) => quote(name)).join(", ")}`;
  if (typeof wanted === "object") {
    if (typeof wanted?.prepare !== "function" || typeof wanted.matches !== "function") {
      throw wrongValue("dialect", "a name, or an object with name, matches and prepare", wanted);
    }
    if (wanted.matches(config)) return wanted;
    throw invalidArgument(`${subject} does not speak the dialect ${quote(String(wanted.name))}: ${inputs}`);
  }
  const name = wanted === undefined ? recognizeDialect(config) : checkChoice(wanted, "dialect", DIALECT_NAMES);
  const dialect = DIALECTS.find((each) => each.name === name);
  // An ensemble that is named as a BLS model has no accumulate_tokens, and is read rightly all the same.
  if (dialect && (dialect === trtllmBls ? trtllmEnsemble : dialect).matches(config)) return dialect;
  if (dialect) {
    throw invalidArgument(
      `${subject} does not speak the dialect ${quote(dialect.name)}: ${inputs}. Leave dialect out to have it detected`,
    );
  }
  const advice = declares(config, "request_output_len")
    ? "This looks like TensorRT-LLM's inner model; name the ensemble or the BLS model that calls it"
    : "For another signature, give a dialect of your own";
  throw invalidArgument(
    `${subject} is not a language model of a known dialect (${DIALECT_NAMES.join(", ")}): ${inputs}. ${advice}`,
  );
}
