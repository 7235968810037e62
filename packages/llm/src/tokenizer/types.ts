/** A Hugging Face tokenizer's files by name, such as `tokenizer.json`. Each is its text, or its parsed JSON. */
export type TokenizerFiles = Readonly<Record<string, string | object | undefined>>;

/** A repository on the Hugging Face Hub. */
export interface HubRepository {
  /** Such as `HuggingFaceTB/SmolLM2-135M-Instruct`. */
  readonly id: string;
  /** A branch, tag or commit. `main` by default. */
  readonly revision?: string | undefined;
  /** For a gated or private repository. `HF_TOKEN` by default. */
  readonly token?: string | undefined;
  /** `HF_ENDPOINT` by default, or else `https://huggingface.co`. */
  readonly endpoint?: string | undefined;
}

/** What `loadTokenizer` gives. Any number of models can share it. */
export interface LoadedTokenizer {
  readonly name: string;
  /**
   * The ids of a text's tokens. With `wrapped`, it includes the special tokens that the tokenizer adds around every
   * text.
   */
  encode(text: string, wrapped?: boolean): number[];
}

/** A tokenizer: a folder, a Hub id, the URL of a folder, a Hub repository, its files, or one that has been loaded. */
export type TokenizerSource = string | URL | HubRepository | { readonly files: TokenizerFiles } | LoadedTokenizer;
