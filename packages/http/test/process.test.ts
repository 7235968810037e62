import { execFile } from "node:child_process";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { build } from "esbuild";
import { expect, onTestFinished, test } from "vitest";
import { echo, httpServer, sendJson } from "./support.js";

const PACKAGE = fileURLToPath(new URL("..", import.meta.url));
const KEEP_ALIVE = "{ keepAlive: { idleTimeoutMs: 600000 } }";
const run = (...args: string[]) => promisify(execFile)(process.execPath, args, { cwd: PACKAGE });

/** Leaves its client open, with a connection that would otherwise stay for ten minutes. */
async function program(options = KEEP_ALIVE): Promise<string> {
  const address = await httpServer((request, response) =>
    request.method === "GET" ? sendJson(response, 200, { name: "m", max_batch_size: 8 }) : echo(request, response),
  );
  return `
    import { HttpClient, tensor } from "@x/http";
    const client = new HttpClient("${address}", ${options});
    client.infer("m", { X: tensor(Int32Array.of(4, 2)) }).then(async ({ outputs }) => {
      console.log(outputs.X.data.join(""), (await client.getModelConfig("m")).maxBatchSize);
    });`;
}

test("a client that is never closed prints nothing and lets the process end", async () => {
  expect(await run("--input-type=module", "--eval", await program())).toEqual({ stdout: "42 8\n", stderr: "" });
});

const BANNER = 'import { createRequire } from "node:module"; const require = createRequire(import.meta.url);';

// Only undici takes keepAlive. It is CommonJS, so in an ES-module bundle it needs the banner, and fetch does not.
test.each([
  ["cjs", "main.cjs", KEEP_ALIVE, ""],
  ["esm", "main.mjs", KEEP_ALIVE, BANNER],
  ["esm", "main.mjs", "{}", ""],
] as const)("the client works when bundled to one %s file (%s, with %s)", async (format, name, options, banner) => {
  const folder = await mkdtemp(join(tmpdir(), "xinfer-bundle-"));
  onTestFinished(() => rm(folder, { recursive: true }));
  const outfile = join(folder, name);
  await build({
    stdin: { contents: await program(options), resolveDir: PACKAGE },
    bundle: true,
    minify: true,
    platform: "node",
    format,
    banner: { js: banner },
    outfile,
  });
  expect(await run(outfile)).toEqual({ stdout: "42 8\n", stderr: "" });
});
