const SPECIAL = ["<unk>", "<pad>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"];

/** The words that the tiny tokenizer knows. The first has the id 10, and the others follow. */
export const WORDS = ["a", "b", "c", "d", "one", "two", "three", "four"];

/** A tokenizer in which each word is a token. It puts `<s>` (2) before a text and, with `closes`, `</s>` (3) after it. */
export function tinyTokenizer({ closes = false, config = {}, more = {} } = {}) {
  const special = (id: string) => ({ SpecialToken: { id, type_id: 0 } });
  const single = [special("<s>"), { Sequence: { id: "A", type_id: 0 } }, ...(closes ? [special("</s>")] : [])];
  const vocab = Object.fromEntries([
    ...SPECIAL.map((token, id) => [token, id]),
    ...WORDS.map((word, at) => [word, 10 + at]),
  ]);
  const definition = {
    added_tokens: SPECIAL.map((content, id) => ({ id, content, special: true })),
    pre_tokenizer: { type: "WhitespaceSplit" },
    post_processor: { type: "TemplateProcessing", single, pair: single, special_tokens: {} },
    model: { type: "WordPiece", unk_token: "<unk>", continuing_subword_prefix: "##", vocab },
  };
  const settings = { bos_token: "<s>", eos_token: "</s>", pad_token: "<pad>", ...config };
  return { files: { "tokenizer.json": definition, "tokenizer_config.json": settings, ...more } };
}
