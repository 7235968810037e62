import { pathToFileURL } from "node:url";
import { serve } from "@x/stub";
import { afterAll, beforeAll, expect, test } from "vitest";
import { fromRoot } from "../../paths.js";
import { listPackages, readManifest } from "../packages.js";
import { caller, DOUBLED, doubler, doublerSource, host } from "./programs.js";
import { copyOfRepository, project } from "./scratch.js";
import { npmCommand, withNpm } from "./toolbox.js";

let source;
let app;
let server;

beforeAll(async () => {
  // npm 12 refuses git without the flag, and earlier versions accept it.
  source = ["--allow-git=root", `git+${pathToFileURL((await copyOfRepository()).path).href}`];
  app = await project(source, await withNpm(12));
  server = await serve({ models: { doubler } });
});
afterAll(() => server?.close());

test("the root package repeats exactly what the packages depend on", () => {
  const needed = listPackages().flatMap(({ manifest }) => Object.entries(manifest.dependencies ?? {}));
  const thirdParty = needed.filter(([name]) => !name.startsWith("@x/"));
  expect(readManifest(fromRoot()).dependencies).toEqual(Object.fromEntries(thirdParty));
});

test("the xinfer command works", async () => {
  expect(await app.run("node_modules/.bin/xinfer", "models", "--url", server.httpAddress)).toContain("doubler");
});

test("the same command installs with npm 10", async () => {
  const older = await project(source, await withNpm(10));
  expect(await older.run("npm", "--version")).toMatch(/^10\./);
  expect(await older.run("node_modules/.bin/xinfer", "models", "--url", server.httpAddress)).toContain("doubler");
});

test("the LLM layer, the runtime and the Triton backend come along, and nothing internal does", async () => {
  const program = `
    import { languageModel } from "xinfer/llm";
    import { languageStandIn } from "xinfer/llm/testing";
    import { defineModel } from "xinfer/runtime";
    import { serve } from "xinfer/stub";
    const server = await serve({ models: { llama: languageStandIn("vllm", { replies: ["Madrid."] }) } });
    console.log(typeof defineModel, (await (await languageModel(server.client, "llama")).complete({ prompt: "Hi" })).text);
    await server.close();`;
  expect(await app.node("llm.mjs", program)).toBe("function Madrid.");
  await app.run("node_modules/.bin/xinfer", "backend", "install", "backends");
  expect(app.has("backends/node/libtriton_node.so")).toBe(true);
  await expect(app.node("internal.mjs", 'import "xinfer/protocol/internal";')).rejects.toThrow("ERR_MODULE_NOT_FOUND");
});

test("TypeScript 5 with module: commonjs finds the types, and a loader without ES modules the code", async () => {
  app.write("old/package.json", "{}");
  app.write(
    "old/main.ts",
    'import { tensor } from "xinfer/http";\nconsole.log(tensor(Int32Array.of(7)).data[0]?.toFixed());',
  );
  const types = ["--types", "node", "--typeRoots", fromRoot("node_modules/@types"), "--skipLibCheck"];
  const tsc = await npmCommand("typescript@5.7", "tsc");
  await app.run(tsc, "--strict", "--module", "commonjs", "--target", "es2022", ...types, "old/main.ts");
  expect(await app.run(process.execPath, "--no-experimental-require-module", "old/main.js")).toBe("7\n");
});

test("the clients are importable", async () => {
  expect(await app.node("http.mjs", caller("xinfer/http", "HttpClient"), server.httpAddress)).toBe(DOUBLED);
  expect(await app.node("grpc.cjs", caller("xinfer/grpc", "GrpcClient", "require"), server.grpcAddress)).toBe(DOUBLED);
});

test.each(["@x/stub", "xinfer/stub"])("the server runs a model that imports %s", async (name) => {
  app.write("models/doubler/1/model.ts", doublerSource.replace("@x/stub", name));
  expect(await app.node("host.mjs", host("xinfer/stub"))).toBe("2,4");
});

test("shared memory has its addon", async () => {
  const program = `
    import { SystemRegion } from "xinfer/shm";
    const region = SystemRegion.create({ byteSize: 64 });
    console.log(region.buffer.byteLength);
    await region.close();`;
  expect(await app.node("shm.mjs", program)).toBe("64");
});

test("the types come along", async () => {
  const types = ["--types", "node", "--typeRoots", fromRoot("node_modules/@types")];
  const check = () =>
    app.run(fromRoot("node_modules/.bin/tsc"), "--noEmit", "--strict", "--module", "nodenext", ...types, "typed.ts");
  app.write(
    "typed.ts",
    'import { tensor } from "xinfer/http";\nexport const data: Float32Array = tensor(Float32Array.of(1)).data;',
  );
  await check();
  app.edit("typed.ts", "data: Float32Array", "data: Int32Array");
  await expect(check()).rejects.toThrow("TS2322");
});
