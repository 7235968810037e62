import { copyFile, mkdir, readFile, rename, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { createModelConfig, formatModelConfig } from "@x/protocol/config";
import { fromRoot } from "../../paths.js";
import { SCRIPTED_MODELS, type ScriptedModel } from "./configs.js";

/** What the engines say until the next script. */
export interface Script {
  readonly text: string;
  /** Said instead when the request has a JSON schema. */
  readonly json?: string;
  /** Said instead by TensorRT-LLM when it is sent a temperature of 0. */
  readonly garbled?: string;
  /** Whether the text is repeated until the limit. */
  readonly endless?: boolean;
}

/** An engine's note that it has started on a request, or ended. */
export interface JournalEntry {
  readonly event: "started" | "ended";
  readonly inputs?: Record<string, unknown>;
  /** vLLM's sampling parameters. */
  readonly settings?: Record<string, unknown>;
  /** The prompt's token ids. */
  readonly ids?: number[];
  readonly tokens?: number;
}

/** The special tokens, in the order of their ids. */
export const SPECIAL_TOKENS = ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"];

const WORDS = "Deep learning is a branch of machine science The capital Spain Madrid. and on".split(" ");
const TEMPLATE = [
  "{{ bos_token }}{% if tools %}Call these in <tool_call></tool_call>: {{ tools | tojson }}{% endif %}",
  "{% for message in messages %}<|start_header_id|>{{ message.role }}<|end_header_id|>",
  "{{ message.content }}<|eot_id|>{% endfor %}<|start_header_id|>assistant<|end_header_id|>",
].join("");

/** Writes the scripted models into an empty folder. The folder also holds their tokenizer's files. */
export async function writeLlmRepository(root: string): Promise<void> {
  const source = (file: string) => fromRoot("tools/interop/llm/models", file);
  for (const [name, { file, config }] of Object.entries<ScriptedModel>(SCRIPTED_MODELS)) {
    const version = join(root, name, "1");
    await mkdir(version, { recursive: true });
    const python = file && { backend: "python", instanceGroup: [{ kind: "KIND_CPU" as const }] };
    await writeFile(join(root, name, "config.pbtxt"), formatModelConfig(createModelConfig({ ...config, ...python })));
    if (!file) continue;
    await copyFile(source(file), join(version, "model.py"));
    await copyFile(source("engine.py"), join(version, "engine.py"));
  }
  await writeFile(join(root, "tokenizer.json"), JSON.stringify(tokenizerDefinition()));
  const settings = { bos_token: SPECIAL_TOKENS[0], eos_token: SPECIAL_TOKENS[3], chat_template: TEMPLATE };
  await writeFile(join(root, "tokenizer_config.json"), JSON.stringify(settings));
}

/** Tells the engines what to say, and gives the function that reads their journal from now on. */
export async function writeScript(root: string, script: Script): Promise<() => Promise<JournalEntry[]>> {
  const id = crypto.randomUUID();
  await writeFile(join(root, `${id}.jsonl`), "");
  await writeFile(join(root, "draft.json"), JSON.stringify({ ...script, id }));
  await rename(join(root, "draft.json"), join(root, "script.json"));
  return async () => {
    const lines = (await readFile(join(root, `${id}.jsonl`), "utf8")).split("\n").slice(0, -1);
    return lines.map((line) => JSON.parse(line) as JournalEntry);
  };
}

/** In the manner of Llama 2's: a space belongs to the word after it, and other words are spelt in bytes. */
function tokenizerDefinition(): object {
  const bytes = Array.from({ length: 256 }, (_, byte) => `<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`);
  const pieces = [...SPECIAL_TOKENS, "▁", ...bytes, ...WORDS.map((word) => `▁${word}`)];
  const single = [{ SpecialToken: { id: SPECIAL_TOKENS[0], type_id: 0 } }, { Sequence: { id: "A", type_id: 0 } }];
  const replace = (from: string, content: string) => ({ type: "Replace", pattern: { String: from }, content });
  return {
    added_tokens: SPECIAL_TOKENS.map((content, id) => ({ id, content, special: true, normalized: false })),
    normalizer: { type: "Sequence", normalizers: [{ type: "Prepend", prepend: "▁" }, replace(" ", "▁")] },
    pre_tokenizer: { type: "Split", pattern: { Regex: "▁[^▁]*" }, behavior: "Isolated", invert: false },
    post_processor: { type: "TemplateProcessing", single, pair: single, special_tokens: {} },
    decoder: {
      type: "Sequence",
      decoders: [
        replace("▁", " "),
        { type: "ByteFallback" },
        { type: "Fuse" },
        { type: "Strip", content: " ", start: 1, stop: 0 },
      ],
    },
    model: {
      type: "BPE",
      byte_fallback: true,
      ignore_merges: true,
      vocab: Object.fromEntries(pieces.map((piece, id) => [piece, id])),
      merges: [],
    },
  };
}
