import { readFile, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { GrpcClient } from "@x/grpc";
import { describe, expect, test } from "vitest";
import { stageRepository } from "../../../conformance/repository.js";
import { collect, EVENTUALLY, failure, only, pair, rows } from "../../../conformance/test/helpers.js";
import { type NodeTriton, type NodeTritonOptions, startNodeTriton } from "../../peers/node-backend.js";
import { childrenOf } from "../processes.js";
import { doing, expectCleanExit, expectLog, integers, report, useTriton } from "./support.js";

const at = useTriton(async (repository) => {
  await stageRepository(repository.path, "python", ["simple"]);
  for (const name of ["misbehave", "caller", "observe", "ticker"]) await repository.add(name);
  await repository.add("streams", "ticker.ts", "model_transaction_policy { decoupled: true }");
  return { load: ["simple"] };
});

const OUTPUTS = 'outputs: { Y: { datatype: "INT32", dims: [1] } }';

/** Checks that a load fails with this message and leaves no process, and that Triton's other model goes on. */
async function expectRefusal(model: string, message: RegExp): Promise<void> {
  const before = childrenOf(at.triton.pid);
  expect((await failure(at.grpc.loadModel(model))).message).toMatch(message);
  await expect.poll(() => childrenOf(at.triton.pid), EVENTUALLY).toEqual(before);
  expect((await at.grpc.infer("simple", pair)).outputs["OUTPUT0"]).toEqual(rows(7));
}

test.each([
  ["syntax", "export default {\n  execute( {\n};", /model\.ts:3/],
  ["dependency", 'import "left-pad-2";\nexport default {};', /left-pad-2.*npm install/s],
  ["throwing", `export default { ${OUTPUTS}, initialize() { throw new Error("no key"); }, execute() {} };`, /no key/],
  ["exiting", "process.exit(5);", /exited with code 5/],
  ["empty", "", /default export|export default/],
])("a model file fails its own load: %s", async (name, code, message) => {
  await at.repository.write(name, { "config.pbtxt": 'backend: "node"', "1/model.ts": code });
  await expectRefusal(name, message);
});

test("a version with no model file says which file it wants", async () => {
  await at.repository.write("bare", { "config.pbtxt": 'backend: "node"' });
  await expectRefusal("bare", /there is no 'model\.ts'/);
});

test("a config that contradicts the model's declarations names the tensor", async () => {
  await at.repository.add("contrary", "misbehave.ts", 'output { name: "ID" data_type: TYPE_FP32 dims: 1 }');
  await expectRefusal("contrary", /'ID'/);
});

describe("the backend's folder", () => {
  async function expectRefusalWith(file: string, change: (text: string) => string | undefined, message: RegExp) {
    const path = join(at.triton.backends, "node", file);
    const original = await readFile(path, "utf8");
    const changed = change(original);
    await (changed === undefined ? rm(path) : writeFile(path, changed));
    try {
      await expectRefusal("misbehave", message);
    } finally {
      await writeFile(path, original, { mode: 0o755 });
    }
  }
  const saying = (hello: string) => () => `#!/bin/sh\nprintf '${hello}' >&3\nexec sleep 60\n`;

  test("with a Node that is too old to start says so, and what it printed", () => {
    const old = () => '#!/bin/sh\necho "node: bad option: --disable-warning" >&2\nexit 9\n';
    return expectRefusalWith("bin/node", old, /code 9.*needs Node\.js 20\.19 or later.*bad option/s);
  });

  test("with a Node that starts but is too old names its version", () => {
    const hello = String.raw`\024\0\0\0\0\0\0\0\0\1\0\0\0\7\0\0\00020.11.1`;
    return expectRefusalWith("bin/node", saying(hello), /Node\.js is 20\.11\.1.*20\.19 or later/);
  });

  test("with a runtime of another version says to install again", () => {
    const hello = String.raw`\024\0\0\0\0\0\0\0\0\143\0\0\0\7\0\0\00024.11.1`;
    return expectRefusalWith("bin/node", saying(hello), /speaks version 99.*xinfer backend install/);
  });
});

/** Runs a Triton of its own, with nothing loaded. */
async function withTriton(
  options: Partial<NodeTritonOptions>,
  use: (client: GrpcClient, triton: NodeTriton) => Promise<void>,
) {
  await using triton = await startNodeTriton({ repository: at.repository.path, load: [], ...options });
  await using client = new GrpcClient(triton.grpcAddress);
  await use(client, triton);
}

test.each<[string, Partial<NodeTritonOptions>, RegExp]>([
  ["no Node on the PATH", { env: { PATH: "/nowhere" } }, /cannot run 'node'.*--with-node/],
  ["an executable that is missing", { args: ["--backend-config=node,executable=/no/node"] }, /cannot run '\/no\/node'/],
  ["a timeout that is no number", { args: ["--backend-config=node,load-timeout-ms=5s"] }, /milliseconds.*'5s'/],
  ["a load that takes too long", { args: ["--backend-config=node,load-timeout-ms=1"] }, /within 1 ms; raise/],
  ["only the library", { prepare: (path) => rm(join(path, "node/backend.json")) }, /incomplete.*backend install/],
])("a load fails with advice, given %s", (_, options, message) =>
  withTriton(options, async (client) => {
    expect((await failure(client.loadModel("misbehave"))).message).toMatch(message);
    expect(await client.isServerLive()).toBe(true);
  }),
);

test.each<[string, Partial<NodeTritonOptions>]>([
  ["--with-node", { withNode: true }],
  ["an executable that is named", { args: [`--backend-config=node,executable=${process.execPath}`] }],
])("a machine with no Node on its PATH runs models, given %s", (_, options) =>
  withTriton({ ...options, env: { PATH: "/nowhere" } }, async (client) => {
    await client.loadModel("misbehave");
    expect(only(await client.infer("misbehave", doing("report")))).toBeGreaterThan(0);
  }),
);

test("without the shared-memory addon, large tensors cross the socket", async () => {
  const tensors = ["input", "output"].map(
    (side) => `${side} { name: "${side.toUpperCase()}0" data_type: TYPE_FP32 dims: -1 }`,
  );
  await at.repository.add("echo", "tools/bench/models/identity/1/model.ts", tensors.join("\n"));
  const prepare = async (backends: string) => {
    const manifest = join(backends, "node/backend.json");
    await writeFile(manifest, (await readFile(manifest, "utf8")).replace('"pool": true', '"pool": false'));
    await rm(join(backends, "node/node_modules/@x/shm/prebuilds"), { recursive: true });
  };
  await withTriton({ load: ["caller", "echo"], prepare }, async (client) => {
    expect(await report(client, "caller", "large echo")).toBe(true);
  });
});

test("with auto-complete turned off, a model runs on the config in its file, and is warned of what that lacks", async () => {
  const config = `input { name: "DO" data_type: TYPE_STRING dims: 1 }
    output [{ name: "ID" data_type: TYPE_INT32 dims: 1 }, { name: "UNUSED" data_type: TYPE_INT32 dims: 1 }]`;
  await at.repository.add("spelled_out", "misbehave.ts", config);
  await withTriton({ load: ["spelled_out"], args: ["--disable-auto-complete-config"] }, async (client, triton) => {
    expect(only(await client.infer("spelled_out", doing("report")))).toBeGreaterThan(0);
    await client.loadModel("misbehave");
    await expectLog(triton, /^W.* misbehave:1\] .*input.*config\.pbtxt/m);
  });
});

test("the same library serves in Triton 2.39, and says what that release lacks", async () => {
  const relative = join("..", at.repository.path.slice(dirname(at.repository.path).length));
  const triton = await startNodeTriton({ repository: relative, oldest: true, load: ["caller", "observe", "streams"] });
  {
    await using client = new GrpcClient(triton.grpcAddress);
    await using _ = triton;
    expect((await client.getServerMetadata()).version).toBe("2.39.0");
    expect((await collect(client.inferStream("streams", { IN: integers(1, 2) }))).map(only)).toEqual([1, 2]);
    expect(await report(client, "caller", "stream streams 3 4")).toEqual([3, 4]);
    const modelDirectory = expect.stringMatching(/^\/.*observe$/);
    expect(await report(client, "observe", "count")).toMatchObject({ visits: 2, modelDirectory });
    await expectLog(triton, /'sizes': this Triton is too old for histograms/);
    expect((await failure(client.loadModel("ticker"))).message).toMatch(/add model_transaction_policy/);
    await client.close();
  }
  expectCleanExit(triton);
});
