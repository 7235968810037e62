// The table in docs/runtimes.md, from packed tarballs.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { type BuildOptions, buildSync, transformSync } from "esbuild";
import { rolldown } from "rolldown";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { freePorts } from "../../ports.js";
import { packAll } from "../pack.js";
import { doublerSource } from "./programs.js";
import { pageServer, runInWorkerd } from "./runtimes/hosts.js";
import { REPORT, serveScenario } from "./runtimes/server.js";
import { project, scratch } from "./scratch.js";
import { nodeCommand, npmCommand, npmTool } from "./toolbox.js";

const SCENARIO = readFileSync(join(import.meta.dirname, "runtimes/scenario.mjs"), "utf8");
const CLIENTS = [
  { name: "HTTP", from: "@x/http", make: "HttpClient(HTTP)" },
  { name: "gRPC on grpc-js", from: "@x/grpc", make: "GrpcClient(GRPC)" },
  { name: "gRPC on http2", from: "@x/grpc", make: 'GrpcClient(GRPC, { channel: "http2" })' },
];
const HTTP = CLIENTS[0]!;
/** Only undici takes this option, so a client that has it is not on fetch. */
const ON_UNDICI = { ...HTTP, make: "HttpClient(HTTP, { undici: {} })" };
const BANNER = 'import { createRequire as _cr } from "node:module"; const require = _cr(import.meta.url);';
const QUIET = { DENO_NO_UPDATE_CHECK: "1", DO_NOT_TRACK: "1" };
const MOST_BUNDLE_BYTES = 60 * 1024;
const MOST_FIRST_LOAD_BYTES = 50_000;

let tarballs;
let app;
let page;
let server;

const tarballsOf = (names: string[]): string[] => names.map((name) => tarballs.get(`@x/${name}`));

beforeAll(async () => {
  tarballs = await packAll(scratch().path);
  app = await project(
    [...tarballsOf(["protocol", "client", "http", "grpc", "llm", "shm", "runtime", "stub"]), "@types/node@20"],
    QUIET,
  );
  app.write("scenario.mjs", SCENARIO);
  app.write("scenario.cjs", transformSync(SCENARIO, { format: "cjs" }).code);
  page = await pageServer();
  server = await serveScenario([page.origin]);
});
afterAll(() => Promise.all([server?.close(), page?.close()]));

const construct = (make: string): string =>
  `new sdk.${make.replace(/\bHTTP\b/, `"${server.httpAddress}"`).replace(/\bGRPC\b/, `"${server.grpcAddress}"`)}`;

/** A module whose `main` runs the scenario. */
const moduleFor = ({ from, make }: typeof HTTP): string => `
  import * as sdk from "${from}";
  import * as llm from "@x/llm";
  import { exercise } from "./scenario.mjs";
  export const main = () => exercise(sdk, ${construct(make)}, llm);`;
const programFor = (client: typeof HTTP): string =>
  `${moduleFor(client)}\nmain().then((report) => console.log(JSON.stringify(report)));`;

function bundle(contents: string, options: BuildOptions): string {
  const stdin = { contents, resolveDir: app.path };
  const { outputFiles, warnings } = buildSync({ stdin, bundle: true, minify: true, write: false, ...options });
  expect(warnings).toEqual([]);
  return outputFiles![0]!.text;
}

async function runProgram(folder, [command, ...args]: string[], file: string, source: string): Promise<unknown> {
  folder.write(file, source);
  return JSON.parse(await folder.run(command, ...args, file));
}

describe.each<[string, () => Promise<string[]>]>([
  ["Node 20", async () => [await nodeCommand(20)]],
  ["Node 24", async () => [await nodeCommand(24)]],
  ["Bun", async () => [await npmCommand("bun@1.5")]],
  ["Deno", async () => [await npmCommand("deno@2.9"), "run", "--allow-all"]],
])("%s", (_, command) => {
  test.each(CLIENTS)("$name", async (client) => {
    expect(await runProgram(app, await command(), "main.mjs", programFor(client))).toEqual(REPORT);
  });

  test("on fetch, a refused connection is known not to have run", async () => {
    const [closed] = await freePorts(1);
    const program = `
      import { HttpClient } from "@x/http";
      const client = new HttpClient("127.0.0.1:${closed}", { fetch, binaryData: true, retry: false });
      console.log(JSON.stringify(await client.infer("m", {}).catch((error) => error.delivery)));`;
    expect(await runProgram(app, await command(), "refused.mjs", program)).toBe("not-run");
  });
});

test("Node 24, with undici 8", async () => {
  const newer = scratch();
  newer.write("package.json", JSON.stringify({ overrides: { undici: "8" } }));
  newer.write("scenario.mjs", SCENARIO);
  await newer.run("npm", "install", ...tarballsOf(["protocol", "client", "http", "llm"]));
  expect(JSON.parse(newer.read("node_modules/undici/package.json")).version).toMatch(/^8\./);
  expect(await runProgram(newer, [await nodeCommand(24)], "main.mjs", programFor(ON_UNDICI))).toEqual(REPORT);
});

test("Deno, with an option that needs undici", async () => {
  const deno = [await npmCommand("deno@2.9"), "run", "--allow-all"];
  expect(await runProgram(app, deno, "main.mjs", programFor(ON_UNDICI))).toEqual(REPORT);
});

describe("on the web", () => {
  const forWeb = (contents: string): string => bundle(contents, { format: "esm", platform: "browser" });

  test("the HTTP client bundles small, with nothing of Node's", () => {
    const script = forWeb('export { HttpClient, tensor } from "@x/http";');
    expect(script).not.toMatch(/["']node:|\bBuffer\b|\bprocess\./);
    expect(gzipSync(script).length).toBeLessThanOrEqual(MOST_BUNDLE_BYTES);
  });

  test("with code splitting, a page loads at most 50 KB before its first call", async () => {
    app.write("page.js", 'import { HttpClient, tensor } from "@x/http";\nconsole.log(HttpClient, tensor);');
    const bundler = await rolldown({ input: join(app.path, "page.js"), platform: "browser" });
    const [entry] = (await bundler.generate({ minify: true })).output;
    await bundler.close();
    expect(entry.imports).toEqual([]);
    expect(gzipSync(entry.code).length).toBeLessThanOrEqual(MOST_FIRST_LOAD_BYTES);
  });

  test("workerd", async () => {
    const script = bundle(moduleFor(HTTP), { format: "esm", conditions: ["workerd", "worker", "browser"] });
    expect(await runInWorkerd(await npmTool("miniflare@4.20260426"), script)).toEqual([REPORT]);
  });

  test("workerd, with one client for all of a worker's requests", async () => {
    const script = forWeb(`
      import * as sdk from "@x/http";
      const client = ${construct("HttpClient(HTTP)")};
      export async function main() {
        const { outputs } = await client.infer("doubler", { X: sdk.tensor(Float32Array.of(4)) });
        return (await (await client.model("doubler")).infer({ X: outputs.Y })).outputs.Y.data[0];
      }`);
    expect(await runInWorkerd(await npmTool("miniflare@4.20260426"), script, 8)).toEqual(Array(8).fill(16));
  });

  test("a page in Chromium", async () => {
    expect(await page.open(forWeb(moduleFor(HTTP)))).toEqual(REPORT);
  });

  test("a page of another origin is told of CORS, and options that need a socket are refused by name", async () => {
    const script = forWeb(`
      import * as sdk from "@x/http";
      const attempts = [
        async () => ${construct("HttpClient(HTTP, { retry: false })")}.isServerLive(),
        async () => ${construct("HttpClient(HTTP, { tls: { rejectUnauthorized: false } })")},
        async () => new sdk.HttpClient("dns:///localhost", { retry: false }).isServerLive(),
      ];
      export const main = () => Promise.all(attempts.map((attempt) => attempt().catch((error) => error.message)));`);
    expect(await page.open(script, page.origin.replace("127.0.0.1", "localhost"))).toEqual(
      ["--cors-origin", "tls.rejectUnauthorized", "dns:///"].map((name) => expect.stringContaining(name)),
    );
  });
});

describe("the OpenAI handler streams a chat", () => {
  const source = (): string => `
    import * as sdk from "@x/http";
    import { openaiHandler } from "@x/llm/openai";
    export async function main() {
      const handle = openaiHandler(${construct(HTTP.make)}, { chatTemplate: "{{ messages[0].content }}" });
      const body = JSON.stringify({ model: "llama", messages: [{ role: "user", content: "Hi" }], stream: true });
      const response = await handle(new Request("http://localhost/v1/chat/completions", { method: "POST", body }));
      const events = (await response.text()).split("data: ").slice(1, -1);
      return events.map((event) => JSON.parse(event).choices[0].delta.content).join("");
    }`;

  test.each([["bun@1.5"], ["deno@2.9", "run", "--allow-all"]])("on %s", async (name, ...args) => {
    const program = `${source()}\nconsole.log(JSON.stringify(await main()));`;
    expect(await runProgram(app, [await npmCommand(name), ...args], "main.mjs", program)).toBe(REPORT.chat);
  });

  test("on workerd", async () => {
    const script = bundle(source(), { format: "esm", conditions: ["workerd", "worker", "browser"] });
    expect(await runInWorkerd(await npmTool("miniflare@4.20260426"), script)).toEqual([REPORT.chat]);
  });
});

describe("an esbuild bundle for Node, away from node_modules", () => {
  test.each([
    ...[ON_UNDICI, ...CLIENTS.slice(1)].map((client) => ({ ...client, format: "cjs", banner: "" }) as const),
    ...[ON_UNDICI, ...CLIENTS.slice(1)].map((client) => ({ ...client, format: "esm", banner: BANNER }) as const),
    { ...HTTP, name: "HTTP with no banner", format: "esm", banner: "" } as const,
  ])("$format, $name", async ({ format, banner, ...client }) => {
    const script = bundle(programFor(client), { format, platform: "node", banner: { js: banner } });
    const file = format === "esm" ? "main.mjs" : "main.cjs";
    expect(await runProgram(scratch(), [process.execPath], file, script)).toEqual(REPORT);
  });
});

describe("CommonJS", () => {
  /** Serves a model in the program's own process and one from a file, and calls them in every way. */
  const SERVES = `
    const server = await serve({
      repository: "models",
      models: {
        inline: {
          inputs: { X: { datatype: "FP32", dims: [-1] } },
          outputs: { Y: { datatype: "FP32", dims: [-1] } },
          execute: ({ inputs }) => ({ Y: tensor(inputs.X.data.map((x) => x * 2)) }),
        },
      },
    });
    const clients = [server.client, new HttpClient(server.httpAddress), new GrpcClient(server.grpcAddress)];
    const served = [];
    for (const client of clients) {
      for (const model of ["inline", "doubler"]) {
        served.push((await client.infer(model, { X: tensor(new Float32Array(1 << 18).fill(2)) })).outputs.Y.data.at(-1));
      }
    }
    await Promise.all(clients.map((client) => client.close()));
    await server.close();`;
  beforeAll(() => {
    app.write("models/doubler/1/model.ts", doublerSource);
    app.write("old/package.json", "{}");
  });

  test("Jest with its defaults", async () => {
    const calls = CLIENTS.map(
      ({ name, from, make }) => `test("${name}", async () => {
        const sdk = require("${from}");
        expect(await exercise(sdk, ${construct(make)}, require("@x/llm"))).toEqual(${JSON.stringify(REPORT)});
      });`,
    );
    app.write(
      "old/app.test.js",
      `const { exercise } = require("../scenario.cjs");
      const { HttpClient, tensor } = require("@x/http");
      const { GrpcClient } = require("@x/grpc");
      const { serve } = require("@x/stub");
      jest.setTimeout(120_000);
      ${calls.join("\n")}
      test("serve", async () => { ${SERVES} expect(served).toEqual([4, 4, 4, 4, 4, 4]); });
      test("fake timers", async () => {
        jest.useFakeTimers({ doNotFake: ["nextTick", "queueMicrotask", "setImmediate", "clearImmediate"] });
        ${SERVES}
        expect(served).toEqual([4, 4, 4, 4, 4, 4]);
      });`,
    );
    const result = JSON.parse(await app.run(await npmCommand("jest@30"), "--rootDir=old", "--json"));
    expect(result).toMatchObject({ success: true, numPassedTests: CLIENTS.length + 2 });
  });

  test.each(["5.7", "5.9"])("TypeScript %s with module: commonjs", async (version) => {
    app.write(
      "old/scenario.d.ts",
      "export function exercise(sdk: object, client: object, llm: object): Promise<object>;",
    );
    app.write("old/scenario.js", app.read("scenario.cjs"));
    app.write(
      "old/typed.ts",
      `import * as http from "@x/http";
      import * as grpc from "@x/grpc";
      import * as llm from "@x/llm";
      import { parseModelConfig } from "@x/protocol/config";
      import { defineModel, serve, tensor } from "@x/stub";
      import { exercise } from "./scenario";
      // @ts-expect-error The types are real.
      export const wrong: Int32Array = tensor(Float32Array.of(1)).data;
      async function main(): Promise<void> {
        const spec = { datatype: "FP32", dims: [-1] } as const;
        const echo = defineModel({ inputs: { X: spec }, outputs: { Y: spec }, execute: ({ inputs }) => ({ Y: inputs.X }) });
        const server = await serve({ repository: "models", models: { echo } });
        const { outputs } = await server.client.infer("doubler", { X: tensor(Float32Array.of(2)) });
        await server.close();
        console.log(JSON.stringify([
          outputs.Y.data[0],
          parseModelConfig("max_batch_size: 8").maxBatchSize,
          await exercise(http, new http.HttpClient("${server.httpAddress}"), llm),
          await exercise(grpc, new grpc.GrpcClient("${server.grpcAddress}"), llm),
        ]));
      }
      void main();`,
    );
    const tsc = await npmCommand(`typescript@${version}`, "tsc");
    await app.run(tsc, "--strict", "--module", "commonjs", "--target", "es2022", "--esModuleInterop", "old/typed.ts");
    // Without require() of ES modules, Node takes the CommonJS build.
    for (const flags of [[], ["--no-experimental-require-module"]]) {
      const printed = await app.run(process.execPath, ...flags, "old/typed.js");
      expect(JSON.parse(printed)).toEqual([4, 8, REPORT, REPORT]);
    }
  });

  test("import and require share one copy on Node", async () => {
    const program = `
      import { createRequire } from "node:module";
      import { HttpClient } from "@x/http";
      console.log(createRequire(import.meta.url)("@x/http").HttpClient === HttpClient);`;
    expect(await app.node("both.mjs", program)).toBe("true");
  });
});
