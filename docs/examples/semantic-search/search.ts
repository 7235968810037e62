// Finds the lines of a text file that are closest in meaning to a question.
// Usage: npm run example:search -- "question" [file.txt]
import { readFile } from "node:fs/promises";
import { getBOMEncoding, TextDecoder } from "@exodus/bytes/encoding-lite.js";
import { GrpcClient } from "@x/grpc";
import { serve } from "@x/stub";
import { prepareRepository } from "./download.ts";

function quit(error: Error): never {
  console.error(error.message);
  process.exit(1);
}

async function readText(path: string | URL): Promise<string> {
  const bytes = await readFile(path);
  try {
    return new TextDecoder(getBOMEncoding(bytes) ?? "utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new Error(`${path.toString()} is not UTF-8 text; save it as UTF-8`);
  }
}

const [question = "Why does my bread not rise?", file = new URL("notes.txt", import.meta.url)] = process.argv.slice(2);
const lines = (await readText(file).catch(quit))
  .split(/\r\n?|\n/)
  .map((text, index) => ({ text: text.trim(), number: index + 1 }))
  .filter(({ text }) => text !== "");
if (lines.length === 0) quit(new Error(`${file.toString()} has no text to search`));

await using server = await serve({ repository: await prepareRepository().catch(quit) });
await using client = new GrpcClient(server.grpcAddress);
const model = await client.model("embed");

const { outputs } = await model.inferBatch({ TEXT: [question, ...lines.map(({ text }) => text)] }, { concurrency: 4 });
const [query, ...vectors] = outputs["VECTOR"]!.rows().map((row) => row.toFloat32());

// The vectors have length 1, so their dot product is their cosine.
const scored = lines.map((line, index) => ({
  ...line,
  score: vectors[index]!.reduce((sum, value, i) => sum + value * query![i]!, 0),
}));
console.log(question);
for (const { score, number, text } of scored.sort((a, b) => b.score - a.score).slice(0, 3)) {
  console.log(`  ${score.toFixed(3)}  line ${number}: ${text}`);
}
