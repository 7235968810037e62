import { disk } from "#disk";
import type { CallOptions } from "@x/client";
import { checkDuration, checkOptionNames, checkSignal, wrongValue } from "@x/client/internal";
import { InferenceError } from "@x/protocol";
import { isRecord, quote, toInferenceError } from "@x/protocol/internal";
import { download, type DownloadLimits, HUB_ID, readHub } from "./download.js";
import { Tokenizer } from "./tokenizer.js";
import type { HubRepository, LoadedTokenizer, TokenizerFiles, TokenizerSource } from "./types.js";

const CORE_FILES = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"];
/** The files that a language model may need. */
export const LANGUAGE_FILES = [
  ...CORE_FILES,
  "chat_template.jinja",
  "chat_template.json",
  "additional_chat_templates/tool_use.jinja",
];
/** The files that an embedding model may need. The last three are those of sentence-transformers. */
export const EMBEDDING_FILES = [...CORE_FILES, "modules.json", "sentence_bert_config.json", "1_Pooling/config.json"];

const LIMIT_NAMES = new Set(["signal", "timeoutMs"]);

/**
 * Loads a tokenizer once, to count tokens with or to give to several models.
 * @example const count = (await loadTokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")).encode(text).length;
 */
export async function loadTokenizer(
  source: TokenizerSource,
  options: Pick<CallOptions, "signal" | "timeoutMs"> = {},
): Promise<LoadedTokenizer> {
  checkOptionNames(options, LIMIT_NAMES, "loadTokenizer");
  checkSignal(options.signal);
  checkDuration(options.timeoutMs, "timeoutMs");
  return readTokenizer(source, [...new Set([...LANGUAGE_FILES, ...EMBEDDING_FILES])], options);
}

/** Reads some of a tokenizer's files from wherever they are. */
export async function readTokenizer(
  source: TokenizerSource,
  fileNames: readonly string[],
  limits: DownloadLimits,
): Promise<Tokenizer> {
  if (source instanceof Tokenizer) return source;
  const place = typeof source === "string" && /^(https?|file):\/\//i.test(source) ? new URL(source) : source;
  const name = nameOf(place);
  try {
    const files = await readFiles(place, fileNames, limits);
    if (fileNames.some((fileName) => files[fileName] !== undefined)) return new Tokenizer(name, files);
    throw new InferenceError("NOT_FOUND", "it has neither tokenizer.json nor tokenizer_config.json");
  } catch (thrown) {
    const error = toInferenceError(thrown, "INVALID_ARGUMENT");
    const advice = error.code === "CANCELLED" ? "" : ". Give a folder with the tokenizer's files, or its id on the Hub";
    throw error.with({ details: `cannot load the tokenizer ${quote(name)}: ${error.details}${advice}` });
  }
}

function nameOf(source: TokenizerSource): string {
  if (typeof source === "string" && source !== "") return source;
  // The query may hold a signature.
  if (source instanceof URL) return `${source.protocol}//${source.host}${source.pathname}`;
  if (isRecord(source) && "id" in source) return String(source.id);
  if (isRecord(source) && "files" in source && isRecord(source.files)) return "files";
  throw wrongValue("tokenizer", "a folder, a Hub id, a URL, { id } or { files }", source);
}

async function readFiles(
  source: TokenizerSource,
  names: readonly string[],
  limits: DownloadLimits,
): Promise<TokenizerFiles> {
  if (source instanceof URL && source.protocol !== "file:") return download(source, names, limits);
  if (typeof source !== "string" && !(source instanceof URL)) {
    return "files" in source ? source.files : readHub(source as HubRepository, names, limits);
  }
  const files = await disk.readFolder(source, names);
  if (files) return files;
  if (typeof source !== "string" || !HUB_ID.test(source)) {
    throw new InferenceError("NOT_FOUND", "there is no such folder");
  }
  const fromHub = await readHub({ id: source }, names, limits).catch((error: InferenceError) => {
    throw error.with({ details: `there is no such folder, and loading it from the Hub failed: ${error.details}` });
  });
  if (Object.keys(fromHub).length > 0) return fromHub;
  throw new InferenceError("NOT_FOUND", "there is no such folder, and no tokenizer of that name on the Hub");
}
