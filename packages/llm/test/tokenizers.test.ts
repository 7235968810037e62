import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { loadTokenizer } from "@x/llm";
import { beforeEach, expect, test, vi } from "vitest";
import { messages, openStandIn } from "./support.js";
import { tinyTokenizer } from "./tiny-tokenizer.js";

const DEFINITION = JSON.stringify(tinyTokenizer().files["tokenizer.json"]);

let folder: string;
let hub: string;
/** The path and the authorization of each request to the hub. */
let asked: string[];

beforeEach(async () => {
  folder = await mkdtemp(join(tmpdir(), "xinfer-tokenizer-"));
  asked = [];
  const server = createServer(({ url = "", headers }, response) => {
    asked.push(`${url} ${headers.authorization}`);
    if (url.startsWith("/slow/")) return;
    const status = url.startsWith("/gated/") ? 401 : /^\/tiny\/.*\/tokenizer\.json$/.test(url) ? 200 : 404;
    response.writeHead(status).end(DEFINITION);
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  hub = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  vi.stubEnv("HF_ENDPOINT", hub).stubEnv("HF_HOME", folder).stubEnv("HF_TOKEN", "secret").stubEnv("HF_HUB_OFFLINE", "");
  return async () => {
    vi.unstubAllEnvs();
    server.close().closeAllConnections();
    await rm(folder, { recursive: true });
  };
});

test("a folder is read as people save it: with a byte order mark, in UTF-16, and with CRLF", async () => {
  await writeFile(join(folder, "tokenizer.json"), `\uFEFF${DEFINITION}`);
  await writeFile(
    join(folder, "chat_template.jinja"),
    "\uFEFF{% if true %}\r\né {{ messages[0].content }}\r\n{% endif %}",
    "utf16le",
  );
  for (const tokenizer of [
    folder,
    pathToFileURL(folder),
    join(folder, "tokenizer.json"),
    await loadTokenizer(folder),
  ]) {
    const { llm } = await openStandIn("trtllm-llmapi", { replies: ["a b"] }, { tokenizer, chatTemplate: undefined });
    expect(llm.renderPrompt({ messages })).toBe("é Hi\n");
    expect((await llm.chat({ messages })).usage).toEqual({ inputTokens: 3, outputTokens: 2 });
  }
});

test("a Hub repository is downloaded once, and then works offline", async () => {
  expect((await loadTokenizer("tiny/model")).encode("a b", true)).toEqual([2, 10, 11]);
  expect(asked).toContain("/tiny/model/resolve/main/tokenizer.json Bearer secret");
  asked = [];
  vi.stubEnv("HF_HUB_OFFLINE", "1");
  expect((await loadTokenizer("tiny/model")).encode("a b")).toEqual([10, 11]);
  await expect(loadTokenizer({ id: "tiny/model", revision: "v2" })).rejects.toThrow("HF_HUB_OFFLINE forbids");
  expect(asked).toEqual([]);
});

test("a folder on the web is not sent the Hub's token", async () => {
  expect((await loadTokenizer(`${hub}/tiny/files/`)).encode("c")).toEqual([12]);
  expect(asked).toContain("/tiny/files/tokenizer.json undefined");
});

test("a tokenizer that cannot be had is an error that names the cause", async () => {
  await expect(loadTokenizer("gated/model")).rejects.toThrow(/HTTP 401.*needs HF_TOKEN/);
  await expect(loadTokenizer("no/model")).rejects.toThrow("no such folder, and no tokenizer of that name on the Hub");
  await expect(loadTokenizer(join(folder, "missing"))).rejects.toMatchObject({ code: "NOT_FOUND" });
  await expect(loadTokenizer(folder)).rejects.toThrow("neither tokenizer.json nor tokenizer_config.json");
  await expect(loadTokenizer("slow/model", { timeoutMs: 20 })).rejects.toMatchObject({ code: "DEADLINE_EXCEEDED" });
  await expect(loadTokenizer("slow/model", { signal: AbortSignal.abort() })).rejects.toMatchObject({
    code: "CANCELLED",
  });
  await writeFile(join(folder, "tokenizer.json"), "version https://git-lfs.github.com/spec/v1\n");
  await expect(loadTokenizer(folder)).rejects.toThrow("git lfs pull");
  await writeFile(join(folder, "tokenizer.json"), DEFINITION.slice(0, 50));
  await expect(loadTokenizer(folder)).rejects.toThrow("tokenizer.json is not valid JSON");
});
