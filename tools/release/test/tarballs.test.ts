import { cpSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { serve } from "@x/stub";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { fromRoot } from "../../paths.js";
import { packAll } from "../pack.js";
import { entryPoints, listPackages } from "../packages.js";
import { caller, DOUBLED, doubler, doublerSource, host } from "./programs.js";
import { project, scratch } from "./scratch.js";
import { withNpm } from "./toolbox.js";

const packages = listPackages();
const bin = (name) => fromRoot("node_modules", ".bin", name);
let tarballs;
let server;

beforeAll(async () => {
  tarballs = await packAll(scratch().path);
  server = await serve({ models: { doubler }, allowClientShm: true });
});
afterAll(() => server?.close());

const install = (names, env) =>
  project(
    names.map((name) => tarballs.get(`@x/${name}`)),
    env,
  );
const installed = (app) => Object.entries(JSON.parse(app.read("package-lock.json")).packages).filter(([path]) => path);
const namesIn = (app) => installed(app).map(([path]) => path.replace(/.*node_modules\//, ""));

test.each(packages)(
  "@x/$shortName is clean under publint and attw, and has a licence and a README whose links work",
  async ({ manifest }) => {
    const tarball = tarballs.get(manifest.name);
    const folder = scratch();
    expect(await folder.run(bin("publint"), "run", tarball, "--strict")).toContain("All good!");
    // The runtime's "process" is a program to be run, and never imported.
    await folder.run(
      bin("attw"),
      tarball,
      "--exclude-entrypoints",
      "process",
      "--profile",
      manifest.main ? "strict" : "esm-only",
      "--no-definitely-typed",
    );
    await folder.run("tar", "-xzf", tarball, "--strip-components=1");
    expect(folder.has("LICENSE")).toBe(true);
    const pages = folder.has("docs") ? readdirSync(join(folder.path, "docs")).map((name) => `docs/${name}`) : [];
    for (const page of ["README.md", ...pages]) {
      const prose = folder.read(page).replace(/^```.*?^```$|`[^`\n]*`/gms, "");
      const targets = Array.from(prose.matchAll(/\]\((?![a-z]+:)([^)#]+)/g), ([, path]) => join(page, "..", path));
      expect(
        targets.filter((path) => path.startsWith("..") || !folder.has(path)),
        page,
      ).toEqual([]);
      if (page === "README.md") expect(new Set(targets)).toEqual(new Set(pages));
    }
  },
);

describe.each([
  { transport: "http", Client: "HttpClient", address: "httpAddress", foreign: /grpc|protobufjs/ },
  { transport: "grpc", Client: "GrpcClient", address: "grpcAddress", foreign: /^undici$|@x\/http/ },
])("@x/$transport alone", ({ transport, Client, address, foreign }) => {
  const from = `@x/${transport}`;
  let app;
  beforeAll(async () => void (app = await install(["protocol", "client", transport])));

  test("brings neither the other transport nor native code", () => {
    expect(namesIn(app)).toContain(from);
    expect(namesIn(app).filter((name) => foreign.test(name))).toEqual([]);
    const files = readdirSync(join(app.path, "node_modules"), { recursive: true, encoding: "utf8" });
    expect(files.filter((file) => /\.node$|binding\.gyp$/.test(file))).toEqual([]);
  });

  test("brings no install script beyond grpc-js's own", () => {
    const scripted = installed(app)
      .filter(([, entry]) => entry.hasInstallScript)
      .map(([path]) => path);
    expect(scripted.filter((path) => transport === "http" || !path.endsWith("/protobufjs"))).toEqual([]);
  });

  test.each([
    ["import", "app.mjs"],
    ["require", "app.cjs"],
  ])("works through %s", async (style, file) => {
    expect(await app.node(file, caller(from, Client, style), server[address])).toBe(DOUBLED);
  });

  test("accepts the tensors and errors of a second copy of @x/protocol", async () => {
    cpSync(join(app.path, "node_modules/@x/protocol"), join(app.path, "node_modules/second-protocol"), {
      recursive: true,
    });
    const program = `
      import * as first from "${from}";
      import * as second from "second-protocol";
      const client = new first.${Client}(process.argv[2]);
      const inputs = { X: second.tensor(Float32Array.of(1, 2)) };
      const { outputs } = await client.infer("doubler", inputs, { parameters: { t: second.double(1) } });
      const error = await client.infer("missing", inputs).catch((error) => error);
      console.log(JSON.stringify([
        first.InferenceError === second.InferenceError,
        String(outputs.Y.data),
        outputs.Y instanceof second.Tensor,
        error instanceof second.InferenceError,
        new second.InferenceError("UNKNOWN", "") instanceof first.InferenceError,
      ]));`;
    expect(JSON.parse(await app.node("copies.mjs", program, server[address]))).toEqual([
      false,
      "2,4",
      true,
      true,
      true,
    ]);
  });
});

test("@x/protocol alone reads a config", async () => {
  const app = await install(["protocol"]);
  expect(namesIn(app).sort()).toEqual(["@bufbuild/protobuf", "@exodus/bytes", "@x/protocol"]);
  const program =
    'import { parseModelConfig } from "@x/protocol/config"; console.log(parseModelConfig("max_batch_size: 8").maxBatchSize);';
  expect(await app.node("app.mjs", program)).toBe("8");
});

test("@x/shm works where there is no compiler", async () => {
  const app = await install(["protocol", "client", "http", "shm"], { CC: "/no/such/compiler" });
  const program = `
    import { HttpClient } from "@x/http";
    import { SystemRegion } from "@x/shm";
    const client = new HttpClient(process.argv[2]);
    const region = SystemRegion.create({ byteSize: 16 });
    await region.register(client);
    const X = region.tensor("FP32", [2]);
    X.data.set([1, 2]);
    await client.infer("doubler", { X }, { outputs: { Y: { into: region.slice(8, 8) } } });
    console.log(String(new Float32Array(region.buffer, 0, 4)));
    await region.close();`;
  expect(await app.node("app.mjs", program, server.httpAddress)).toBe("1,2,2,4");
});

test("under npm 12, the commands that errors give build the native code", async () => {
  const app = await install(["protocol", "client", "shm", "runtime", "triton-backend"], await withNpm(12));
  const uses = {
    shm: 'import { SystemRegion } from "@x/shm"; await SystemRegion.create({ byteSize: 8 }).close();',
    "triton-backend": 'import { installBackend } from "@x/triton-backend"; await installBackend("backends");',
  };
  for (const [name, program] of Object.entries(uses)) {
    rmSync(join(app.path, "node_modules/@x", name, "prebuilds"), { recursive: true });
    const message = await app.node("use.mjs", program).then(() => "", String);
    await app.run("sh", "-c", /FAILED_PRECONDITION: .*run `(node .*? --install)`/.exec(message)![1]);
    expect(await app.node("use.mjs", program)).toBe("");
  }
});

test("@x/stub hosts a TypeScript model, and says what an ONNX model needs", async () => {
  const app = await install(["protocol", "client", "shm", "runtime", "stub"]);
  expect(namesIn(app).filter((name) => /onnxruntime|^undici$/.test(name))).toEqual([]);
  app.write("models/doubler/1/model.ts", doublerSource);
  expect(await app.node("app.mjs", host("@x/stub"))).toBe("2,4");

  cpSync(fromRoot("docs/examples/models/digits"), join(app.path, "models/digits"), { recursive: true });
  const program = `
    import { serve } from "@x/stub";
    const server = await serve({ repository: "models", exitOnError: false });
    console.log((await server.client.getModelRepositoryIndex()).find(({ name }) => name === "digits").reason);
    await server.close();`;
  expect(await app.node("onnx.mjs", program)).toMatch(/npm install.* onnxruntime-node/);
});

describe("all packages together", () => {
  let app;
  beforeAll(async () => void (app = await install(packages.map(({ shortName }) => shortName))));

  test("give the xinfer command", async () => {
    expect(await app.run("node_modules/.bin/xinfer", "models", "--url", server.httpAddress)).toContain("doubler");
  });

  test("give Triton its backend", async () => {
    await app.run("node_modules/.bin/xinfer", "backend", "install", "backends");
    const { entry } = JSON.parse(app.read("backends/node/backend.json"));
    expect([app.has("backends/node/libtriton_node.so"), app.has(`backends/node/${entry}`)]).toEqual([true, true]);
  });

  test("load every entry point through require, with the same names in the CommonJS build", async () => {
    // Some entry points need their optional peers.
    await app.run("npm", "install", "@opentelemetry/api", "@ai-sdk/provider@3", "@langchain/core");
    const namesOf = async (packs, ...flags) => {
      const ids = packs.flatMap((pack) => entryPoints(pack).map(({ subpath }) => pack.manifest.name + subpath));
      app.write(
        "all.cjs",
        `console.log(JSON.stringify(${JSON.stringify(ids)}.map((id) => [id, Object.keys(require(id)).sort()])));`,
      );
      return JSON.parse(await app.run(process.execPath, ...flags, "all.cjs"));
    };
    expect((await namesOf(packages)).filter(([, names]) => names.length === 0)).toEqual([]);
    const dual = packages.filter(({ manifest }) => manifest.main);
    expect(await namesOf(dual, "--no-experimental-require-module")).toEqual(await namesOf(dual));
  });
});
