import { existsSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { download, hubUrl } from "../download.ts";

const MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";

/** The SHA-256 of each file, in the copy that was tested. */
const FILES = {
  "config.json": "8eb740e8bbe4cff95ea7b4588d17a2432deb16e8075bc5828ff7ba9be94d982a",
  "tokenizer_config.json": "4ec77d44f62efeb38d7e044a1db318f6a939438425312dfa333b8382dbad98df",
  "tokenizer.json": "9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c",
  "model.safetensors": "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c",
};

/** The model repository. */
export const REPOSITORY = fileURLToPath(new URL("models", import.meta.url));

/** The folder with the model's weights and its tokenizer. */
export const WEIGHTS = join(REPOSITORY, "smollm/1/weights");

/** Fetches whichever of the model's files are missing, from the Hub or from a folder that has them. */
export async function fetchWeights(folder?: string): Promise<void> {
  await mkdir(WEIGHTS, { recursive: true });
  for (const [name, sha256] of Object.entries(FILES)) {
    if (existsSync(join(WEIGHTS, name))) continue;
    const source = folder === undefined ? hubUrl(MODEL, name) : join(folder, name);
    await download(source, join(WEIGHTS, name), sha256, name).catch((cause: Error) => {
      const advice = `Try again, or give --from a folder with these files of ${MODEL}: ${Object.keys(FILES).join(", ")}`;
      throw new Error(`Could not get ${source} (${cause.message}). ${advice}`, { cause });
    });
  }
}
