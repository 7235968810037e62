import { createHash } from "node:crypto";
import { createWriteStream } from "node:fs";
import { open, rename, rm } from "node:fs/promises";
import { pipeline } from "node:stream/promises";

const BAR_WIDTH = 20;

/** The address of a model's file on the Hugging Face Hub, or on the hub that `HF_ENDPOINT` names. */
export function hubUrl(model: string, file: string): string {
  return `${process.env["HF_ENDPOINT"] || "https://huggingface.co"}/${model}/resolve/main/${file}`;
}

/** Copies a URL or a local file, with a progress bar. The copy appears at `path` only when it is whole and right. */
export async function download(source: string, path: string, sha256: string, title: string): Promise<void> {
  const { body, totalBytes } = await openSource(source);
  const hash = createHash("sha256");
  const draft = `${path}.${process.pid}.part`;

  async function* observe(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
    let bytes = 0;
    let shownBytes = 0;
    for await (const chunk of chunks) {
      hash.update(chunk);
      bytes += chunk.length;
      if (bytes - shownBytes >= (process.stderr.isTTY ? 5e5 : 2e7))
        showProgress(title, (shownBytes = bytes), totalBytes);
      yield chunk;
    }
    showProgress(title, bytes, bytes, "\n");
  }

  try {
    await pipeline(body, observe, createWriteStream(draft));
    if (hash.digest("hex") !== sha256) throw new Error("its SHA-256 is not the expected one");
    await rename(draft, path);
  } finally {
    await rm(draft, { force: true });
  }
}

async function openSource(source: string): Promise<{ body: AsyncIterable<Uint8Array>; totalBytes: number }> {
  if (!/^https?:\/\//.test(source)) {
    const file = await open(source);
    return { totalBytes: (await file.stat()).size, body: file.createReadStream() };
  }
  const response = await fetch(source);
  if (!response.ok || !response.body) throw new Error(`HTTP ${response.status}`);
  return { body: response.body, totalBytes: Number(response.headers.get("content-length")) };
}

function showProgress(
  title: string,
  bytes: number,
  totalBytes: number,
  end = process.stderr.isTTY ? "\r" : "\n",
): void {
  const share = bytes / totalBytes;
  const bar = share <= 1 ? `[${"#".repeat(BAR_WIDTH * share).padEnd(BAR_WIDTH)}] ${Math.floor(100 * share)}% ` : "";
  process.stderr.write(`Downloading ${title}: ${bar}${(bytes / 1e6).toFixed(1)} MB${end}`);
}
