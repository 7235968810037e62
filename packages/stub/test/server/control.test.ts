import { existsSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { defineModel, serve, type Server } from "@x/stub";
import { describe, expect, it, vi } from "vitest";
import {
  accumulate,
  connect,
  constant,
  echo,
  ensembleFiles,
  failure,
  gated,
  memoryLog,
  start,
  TENSORS,
  through,
  transports,
  valueOf,
  writeTree,
  x,
} from "./support.js";

const explicit = { modelControlMode: "explicit" } as const;
const states = (server: Server) =>
  server.listModels().map(({ name, version, state }) => `${name} ${version} ${state}`.trim());
const eventually = (check: () => unknown) => vi.waitFor(check, { timeout: 50_000, interval: 20 });

it("serves the versions that the policy picks, and warns of folders that are none", async () => {
  const repository = writeTree({
    "m/config.pbtxt": "version_policy { latest { num_versions: 2 } }",
    "m/1/model.mjs": constant(1),
    "m/2/model.mjs": constant(2),
    "m/10/model.mjs": constant(10),
    "m/011/": "",
    "m/warmup/": "",
    ".git/": "",
  });
  const logger = memoryLog();
  const server = await start({ repository, logger });
  expect(states(server)).toEqual(["m 2 READY", "m 10 READY"]);
  expect([await valueOf(server, "m"), await valueOf(server, "m", { version: "2" })]).toEqual([10, 2]);
  expect(await server.client.getModelMetadata("m")).toMatchObject({ versions: ["2", "10"], platform: "node" });
  expect(logger.lines.filter((line) => line.startsWith("warn"))).toEqual([
    expect.stringContaining("011: not a version"),
  ]);
});

it("a config with a placeholder or a misspelled field fails start-up with file, line, cause and suggestion", async () => {
  const repository = writeTree({
    "a/config.pbtxt": 'backend: "node"\nmax_batch_size: ${max_batch}\n',
    "b/config.pbtxt": "\n\nmax_batchsize: 8\n",
  });
  const { details } = await failure(serve({ repository }));
  expect(details).toContain("failed to load all models");
  expect(details).toContain(
    `${join(repository, "a", "config.pbtxt")}:2: \${max_batch} is a template placeholder that was never filled in; replace it`,
  );
  expect(details).toMatch(/b.config\.pbtxt:3: unknown field "max_batchsize".*did you mean max_batch_size\?/);
});

it("lists a model of a missing backend, and its ensemble, as unavailable, and is still ready", async () => {
  const repository = writeTree({
    "py/1/model.py": "",
    "trt/config.pbtxt": 'platform: "tensorrt_plan"',
    "trt/1/": "",
    ...ensembleFiles("uses", "py"),
  });
  const server = await start({ repository });
  expect(server.listModels()).toMatchObject([
    { name: "py", version: "1", state: "UNAVAILABLE", reason: expect.stringContaining("backend 'python'") },
    { name: "trt", state: "UNAVAILABLE", reason: expect.stringContaining("backend 'tensorrt'") },
    { name: "uses", state: "UNAVAILABLE", reason: expect.stringContaining("depends on 'py'") },
  ]);
  expect(await server.client.isServerReady()).toBe(true);
});

it("runs a model that asks for a GPU on the CPU, with one warning", async () => {
  const logger = memoryLog();
  const config = {
    instanceGroup: [{ kind: "KIND_GPU", gpus: [0], count: 2 }],
    optimization: { cuda: { graphs: true } },
  };
  const server = await start({ models: { m: { ...echo, config } }, logger });
  expect((await server.client.getModelConfig("m")).instanceGroup).toMatchObject([
    { name: "m_0", kind: "KIND_CPU", count: 2 },
  ]);
  expect(logger.lines.filter((line) => line.startsWith("warn"))).toEqual([
    expect.stringContaining("instance_group.kind, instance_group.gpus, optimization.cuda"),
  ]);
});

it("loads a name in two repositories from neither, unless namespaces keep them apart", async () => {
  const repository = [1, 2].map((value) =>
    writeTree({ "m/1/model.mjs": constant(value), ...ensembleFiles(`e${value}`, "m") }),
  );
  await expect(serve({ repository })).rejects.toThrow("model appears in two or more repositories");
  const server = await start({ repository, modelNamespacing: true });
  expect([await valueOf(server, "e1"), await valueOf(server, "e2")]).toEqual([1, 2]);
  await expect(valueOf(server, "m")).rejects.toThrow("ambiguous");
  for (const transport of transports) {
    const { outputs } = await connect(server, transport).infer(`${repository[1]}::m`, x(1));
    expect(outputs["Y"]!.data[0]).toBe(2);
  }
  expect(await valueOf(await start({ repository, models: { m: echo } }), "e2")).toBe(1);
});

describe("explicit mode", () => {
  it("loads, reloads and unloads, and keeps the old version when a reload fails", async () => {
    const repository = writeTree({ "m/1/model.mjs": constant(1) });
    const server = await start({ repository, ...explicit });
    const { client } = server;
    expect(await client.getModelRepositoryIndex()).toEqual([{ name: "m", version: "", state: "", reason: "" }]);
    await Promise.all([client.loadModel("m"), client.loadModel("m")]);
    writeTree({ "m/1/model.mjs": "export default {\n\n oops" }, repository);
    await expect(client.loadModel("m")).rejects.toThrow(/failed to load 'm'.*model\.mjs/);
    expect([await valueOf(server, "m"), await client.isServerReady()]).toEqual([1, true]);
    writeTree({ "m/1/model.mjs": constant(2) }, repository);
    await client.loadModel("m");
    expect(await valueOf(server, "m")).toBe(2);
    await client.unloadModel("m");
    expect([await client.isModelReady("m"), await client.isServerReady()]).toEqual([false, true]);
    await eventually(() =>
      expect(server.listModels()).toEqual([{ name: "m", version: "1", state: "UNAVAILABLE", reason: "unloaded" }]),
    );
    expect(await client.getModelRepositoryIndex({ ready: true })).toEqual([]);
    expect((await failure(valueOf(server, "m"))).code).toBe("NOT_FOUND");
    expect((await failure(valueOf(server, "m", { version: "1", retry: false }))).code).toBe("UNAVAILABLE");
    await client.unloadModel("never");
  });

  it("finishes requests on the copy that took them, through a reload and an unload", async () => {
    const finalized: number[] = [];
    const slow = gated({
      finalize: ({ config }: { config: { parameters: object } }) =>
        finalized.push(Object.keys(config.parameters).length),
    });
    const server = await start({ models: { m: slow.model }, ...explicit });
    const calls = [valueOf(server, "m"), valueOf(server, "m")];
    await slow.started;
    await server.client.loadModel("m", { config: { parameters: { a: { stringValue: "b" } } } });
    calls.push(valueOf(server, "m"));
    await server.client.unloadModel("m");
    expect([states(server), finalized]).toEqual([["m 1 UNLOADING"], []]);
    slow.release();
    expect(await Promise.all(calls)).toEqual([1, 1, 1]);
    await eventually(() =>
      expect([states(server), finalized.toSorted((a, b) => a - b)]).toEqual([["m 1 UNAVAILABLE"], [0, 1]]),
    );
  });

  it("drops no request while it reloads under load", async () => {
    const server = await start({ models: { echo, outer: through("echo") }, ...explicit });
    const reloads = (async () => {
      for (let round = 0; round < 10; round++)
        await server.client.loadModel("echo", { config: { parameters: { round: { stringValue: `${round}` } } } });
    })();
    for (let round = 0; round < 100; round++) {
      const responses = await Promise.all(
        ["echo", "outer"].map((model) => server.client.infer(model, x(round), { retry: false })),
      );
      expect(responses.map(({ outputs }) => outputs["Y"]!.data[0])).toEqual([round, round]);
    }
    await reloads;
  });

  it("lets a sequence end on the copy that it began on", async () => {
    const server = await start({ models: { accumulate }, ...explicit });
    await valueOf(server, "accumulate", { sequence: { id: 1, start: true } });
    await server.client.loadModel("accumulate", { config: { parameters: { a: { stringValue: "b" } } } });
    expect(await valueOf(server, "accumulate", { sequence: { id: 1, end: true } })).toBe(2);
  });

  it("adds and removes instances without a reload, and gives a passive one no work", async () => {
    const events: string[] = [];
    const m = defineModel({
      ...echo,
      initialize: ({ instanceName }) => events.push(`+${instanceName}`),
      finalize: ({ instanceName }) => events.push(`-${instanceName}`),
      execute: (_, { instanceName }) => ({ Y: [Number(instanceName.startsWith("m"))] }),
    });
    const server = await start({ models: { m }, ...explicit });
    await server.client.loadModel("m");
    await server.client.loadModel("m", {
      config: {
        instanceGroup: [
          { name: "idle", passive: true },
          { name: "m", count: 2 },
        ],
      },
    });
    expect(new Set(await Promise.all(Array.from({ length: 9 }, () => valueOf(server, "m"))))).toEqual(new Set([1]));
    await server.client.loadModel("m");
    await eventually(() => expect(events).toEqual(["+m_0", "+idle_0", "+m_1", "-idle_0", "-m_1"]));
  });

  it("takes a config and files in place of the folder, and removes them afterwards", async () => {
    const repository = writeTree({
      "m/1/model.mjs": constant(1, "maxBatchSize: 8,"),
      "m/config.pbtxt": "dynamic_batching {}",
    });
    const server = await start({ repository, ...explicit });
    const { client } = server;
    await client.loadModel("m", { config: '{"max_batch_size":"16"}' });
    const config = await client.getModelConfig("m");
    expect([config.maxBatchSize, config.dynamicBatching]).toEqual([16, undefined]);
    const source = `export default { execute: (_, { respond, modelDirectory }) => respond({ Y: [7] }, { parameters: { modelDirectory } }) }`;
    const tensors = (name: string) => [{ name, dataType: "TYPE_INT32" as const, dims: [-1] }];
    await client.loadModel("new", {
      config: { input: tensors("X"), output: tensors("Y") },
      files: { "3/model.mjs": Buffer.from(source) },
    });
    const { version, parameters } = await client.infer("new", x(1));
    const folder = parameters["modelDirectory"] as string;
    expect([version, existsSync(folder)]).toEqual(["3", true]);
    await client.unloadModel("new");
    await eventually(() => expect(existsSync(folder)).toBe(false));
  });

  it("refuses an override that is malformed or leaves its folder", async () => {
    const repository = writeTree({ "m/1/model.mjs": constant(1), "outside.mjs": constant(2) });
    const server = await start({ repository, ...explicit });
    const load = async (model: string, parameters: object) => {
      const reply = await fetch(`http://${server.httpAddress}/v2/repository/models/${model}/load`, {
        method: "POST",
        body: JSON.stringify({ parameters }),
      });
      return ((await reply.json()) as { error: string }).error;
    };
    const escaped = join(repository, "escaped");
    for (const name of [`../../../..${escaped}`, escaped, "1/../..", `1/${"a".repeat(256)}`]) {
      expect(await load("m", { config: "{}", [`file:${name}`]: "AA==" })).toMatch(
        /failed to poll from model repository: cannot use the file override/,
      );
    }
    expect(existsSync(escaped)).toBe(false);
    expect(await load("m", { "file:1/model.mjs": "AA==" })).toContain("requires model configuration");
    expect(await load("m", { config: "{" })).toContain("failed to load 'm'");
    expect(await load("m", { config: '{"default_model_filename":"../../outside.mjs"}' })).toContain(
      "must lie inside the version folder",
    );
    expect(await load("..%2Fm", {})).toContain("path traversal");
    expect(await failure(server.client.loadModel("none"))).toMatchObject({
      code: "INTERNAL",
      details: expect.stringContaining("failed to poll"),
    });
    expect(await server.client.isServerReady()).toBe(true);
  });

  it("loads an ensemble's models, follows them, and unloads those that it pulled in", async () => {
    const repository = writeTree({
      ...ensembleFiles("a", "b"),
      ...ensembleFiles("b", "c"),
      ...ensembleFiles("c", "echo"),
    });
    const server = await start({ repository, models: { echo }, ...explicit });
    const { client } = server;
    const ready = async () => (await client.getModelRepositoryIndex({ ready: true })).map(({ name }) => name).join();
    await client.loadModel("a");
    expect([await ready(), await valueOf(server, "a")]).toEqual(["a,b,c,echo", 1]);
    await client.unloadModel("echo");
    expect([await ready(), await client.isServerReady()]).toEqual(["", true]);
    await eventually(() => expect(valueOf(server, "a")).rejects.toThrow("depends on 'b'"));
    await client.loadModel("echo");
    expect(await ready()).toBe("a,b,c,echo");
    await client.unloadModel("a", { unloadDependents: true });
    expect(await ready()).toBe("echo");
  });

  it("says what to write when a step's file leaves out its version", async () => {
    const files = ensembleFiles("e", "echo");
    const repository = writeTree({
      ...files,
      "e/config.pbtxt": files["e/config.pbtxt"]!.replace("model_version: -1", ""),
    });
    await expect(serve({ repository, models: { echo } })).rejects.toThrow(
      "version 0 (set model_version: -1 for the latest)",
    );
  });

  it("refuses ensembles that need each other", async () => {
    const repository = writeTree({ ...ensembleFiles("a", "b"), ...ensembleFiles("b", "a") });
    await expect(serve({ repository })).rejects.toThrow("circular dependency between ensembles: 'a' -> 'b' -> 'a'");
  });
});

it("in poll mode, follows added, changed and removed models", async () => {
  const repository = writeTree({ "m/1/model.mjs": constant(1), "m/config.pbtxt": TENSORS });
  const server = await start({ repository, modelControlMode: "poll", repositoryPollMs: 20 });
  const staging = writeTree({ "2/model.mjs": constant(2), ...ensembleFiles("e", "m") });
  renameSync(join(staging, "2"), join(repository, "m", "2"));
  renameSync(join(staging, "e"), join(repository, "e"));
  await eventually(async () => expect(await valueOf(server, "e")).toBe(2));
  await expect(server.client.unloadModel("m", { retry: false })).rejects.toThrow("not allowed if polling is enabled");
  rmSync(join(repository, "m"), { recursive: true });
  await eventually(() => expect(states(server)).toEqual(["e 1 UNAVAILABLE", "m 1 UNAVAILABLE", "m 2 UNAVAILABLE"]));
  expect(await server.client.isServerReady()).toBe(true);
});
