import { existsSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { download, hubUrl } from "../download.ts";

const MODEL = "Xenova/all-MiniLM-L6-v2";

/** Each file's name on the hub, its place in the repository, and the SHA-256 of the copy that was tested. */
const FILES = [
  ["onnx/model.onnx", "minilm/1/model.onnx", "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e"],
  ["tokenizer.json", "tokenizer/1/tokenizer.json", "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0"],
  [
    "tokenizer_config.json",
    "tokenizer/1/tokenizer_config.json",
    "9261e7d79b44c8195c1cada2b453e55b00aeb81e907a6664974b4d7776172ab3",
  ],
] as const;

/** Downloads whichever of the model's files are missing, and gives the path of the model repository. */
export async function prepareRepository(): Promise<string> {
  const repository = fileURLToPath(new URL("models", import.meta.url));
  for (const [name, place, sha256] of FILES) {
    const path = join(repository, place);
    if (existsSync(path)) continue;
    const url = hubUrl(MODEL, name);
    await download(url, path, sha256, name).catch((cause: Error) => {
      throw new Error(`Could not download ${url} (${cause.message}). Try again, or save it as ${path}`, { cause });
    });
  }
  return repository;
}
