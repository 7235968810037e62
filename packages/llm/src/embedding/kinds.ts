import type { TensorDescription } from "@x/client";
import { fromConfigDataType, type ModelConfig } from "@x/protocol";
import { didYouMean, invalidArgument, quote } from "@x/protocol/internal";
import type { EmbeddingKind } from "./types.js";

type Declared = Pick<TensorDescription, "name" | "datatype" | "optional">;

/** What an encoder may take, besides inputs that are optional. */
const TOKEN_INPUTS = ["input_ids", "attention_mask", "token_type_ids", "position_ids"] as const;
/** The usual names of a text's vector, and of its tokens' vectors. `pooler_output` is not trained to be an embedding. */
const POOLED_OUTPUT = /^(sentence_|text_)?embed(ding)?s?$/i;
const TOKEN_OUTPUT = /^(last_hidden_states?|token_embeddings)$/i;

/** How a model takes texts to embed, or `undefined` if it does not look like an embedding model. */
export function recognizeEmbedding({ input, output }: ModelConfig): EmbeddingKind | undefined {
  return kindOf(
    input.map(({ name, dataType, optional }) => ({ name, datatype: fromConfigDataType(dataType), optional })),
    output.map(({ name, dataType }) => ({ name, datatype: fromConfigDataType(dataType) })).filter(mayHoldVectors),
  );
}

/** {@link recognizeEmbedding} for a model's tensors, which a server without configs gives too. */
export function kindOf(inputs: readonly Declared[], outputs: readonly Declared[]): EmbeddingKind | undefined {
  if (inputs.some(({ name }) => name === "embedding_request")) return "vllm";
  // A language model's floating-point outputs are log probabilities.
  if (!outputs.some(isFloat) || outputs.some(({ name }) => /log_?probs?$/.test(name))) return undefined;
  const required = inputs.filter(({ optional }) => !optional);
  if (inputs.some((input) => roleOf(input) === "input_ids") && required.every(roleOf)) return "tokens";
  const needed = required.length > 0 ? required : inputs;
  return needed.length === 1 && needed[0]!.datatype === "BYTES" ? "text" : undefined;
}

/** Which of an encoder's usual inputs this is, in any case of letters. */
export function roleOf({ name }: Declared): (typeof TOKEN_INPUTS)[number] | undefined {
  return TOKEN_INPUTS.find((role) => role === name.toLowerCase());
}

/** The name of the output that holds the vectors. `pools` says that the caller has asked for a kind of pooling. */
export function chooseOutput(
  model: { readonly name: string; readonly outputs: readonly Declared[] },
  wanted: string | undefined,
  pools: boolean,
): string {
  const floats = model.outputs.filter(isFloat);
  const names = floats.map(({ name }) => name);
  const subject = `model ${quote(model.name)}`;
  if (wanted !== undefined) {
    if (names.includes(wanted)) return wanted;
    throw invalidArgument(`${subject} has no floating-point output ${quote(wanted)}${didYouMean(wanted, names)}`);
  }
  const [pooled, perToken] = [POOLED_OUTPUT, TOKEN_OUTPUT].map((usual) => names.find((name) => usual.test(name)));
  const candidates = floats.filter(mayHoldVectors);
  const chosen = (pools ? perToken : undefined) ?? pooled ?? perToken;
  if (chosen !== undefined || candidates.length === 1) return chosen ?? candidates[0]!.name;
  throw invalidArgument(
    `it is not clear which output of ${subject} holds embeddings; set output to one of ${names.map(quote).join(", ")}`,
  );
}

function isFloat({ datatype }: Declared): boolean {
  return datatype !== undefined && /^(FP|BF)/.test(datatype);
}

/** A classifier or a reranker has an encoder's inputs too. */
function mayHoldVectors(output: Declared): boolean {
  return isFloat(output) && !/logits|^scores?$/i.test(output.name);
}
