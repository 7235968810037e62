import { renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { checkRepository, defineModel, serve, type Server } from "@x/stub";
import { describe, expect, it, vi } from "vitest";
import {
  constant,
  failure,
  inputs,
  memoryLog,
  outputs,
  scrape,
  start,
  TENSORS,
  valueOf,
  writeTree,
} from "./support.js";

const polling = { modelControlMode: "poll", repositoryPollMs: 20 } as const;
const explicit = { modelControlMode: "explicit", loadModels: ["*"] } as const;
const eventually = (check: () => unknown) => vi.waitFor(check, { timeout: 50_000, interval: 20 });
const names = (server: Server) => server.listModels().map(({ name }) => name);
const series = async (server: Server, name: string) => (await scrape(server)).filter((line) => line.startsWith(name));
const importing = (path: string) => `import { value } from "${path}";\n${constant(0).replace("[0] }", "[value] }")}`;

/** Puts a file in place at once, so that no poll sees half of it. */
function deploy(repository: string, path: string, text: string): void {
  renameSync(join(writeTree({ file: text }), "file"), join(repository, path));
}

describe("a folder with no config and no version", () => {
  it("is no model, at start or later", async () => {
    const repository = writeTree({ "m/1/model.mjs": constant(1), "lost+found/": "", "lib/util.ts": "" });
    const server = await start({ repository, ...polling });
    writeTree({ "new/": "" }, repository);
    renameSync(join(writeTree({ "later/1/model.mjs": constant(2) }), "later"), join(repository, "later"));
    await eventually(async () => expect(await valueOf(server, "later")).toBe(2));
    expect([names(server), await server.client.isServerReady()]).toEqual([["later", "m"], true]);
    expect(await checkRepository(repository)).toEqual([]);
  });

  it("gets a warning when it holds what was meant to be a model", async () => {
    const repository = writeTree({ "m/model.mjs": constant(1) });
    const logger = memoryLog();
    const server = await start({ repository, logger, ...explicit });
    const advice = /'m' is not a model.*numbered folder/;
    expect(logger.lines).toContainEqual(expect.stringMatching(advice));
    await expect(server.client.loadModel("m")).rejects.toThrow(advice);
    expect(await checkRepository(repository)).toMatchObject([{ severity: "warning", model: "m" }]);
  });
});

describe("shared code", () => {
  it.each(["ts", "mjs"])("in a .%s file reloads the models that import it, and no other", async (extension) => {
    const repository = writeTree({
      [`lib/value.${extension}`]: "export const value = 1;",
      [`user/1/model.${extension}`]: importing(`../../lib/value.${extension}`),
      "other/1/model.mjs": constant(5),
    });
    const logger = memoryLog();
    const server = await start({ repository, logger, ...polling });
    deploy(repository, `lib/value.${extension}`, "export const value = 2;");
    await eventually(async () => expect(await valueOf(server, "user")).toBe(2));
    expect(logger.lines.filter((line) => line.includes("successfully loaded 'other'"))).toHaveLength(1);
  });

  it("that arrives late lets a model that needs it load", async () => {
    const repository = writeTree({ "lib/": "", "m/1/model.ts": importing("../../lib/value.ts") });
    const server = await start({ repository, exitOnError: false, ...polling });
    expect(await server.client.isModelReady("m")).toBe(false);
    deploy(repository, "lib/value.ts", "export const value = 3;");
    await eventually(async () => expect(await valueOf(server, "m")).toBe(3));
  });

  it("that has changed makes an explicit load reload", async () => {
    const repository = writeTree({
      "lib/value.ts": "export const value = 1;",
      "m/1/model.ts": importing("../../lib/value.ts"),
    });
    const server = await start({ repository, ...explicit });
    deploy(repository, "lib/value.ts", "export const value = 2;");
    await server.client.loadModel("m");
    expect(await valueOf(server, "m")).toBe(2);
  });
});

it("shows a failed reload and a restart, and goes on serving what last loaded", async () => {
  const repository = writeTree({ "m/1/model.ts": constant(0).replace("[0] }", "[process.pid] }") });
  const server = await start({ repository, ...polling });
  const counts = () =>
    Promise.all(["load_failures", "restarts"].map((name) => series(server, `xinfer_model_${name}_total`)));
  expect((await counts()).flat()).toEqual([
    'xinfer_model_load_failures_total{model="m"} 0',
    'xinfer_model_restarts_total{model="m"} 0',
  ]);
  const first = (await valueOf(server, "m")) as number;

  deploy(repository, "m/1/model.ts", "export default {\n oops(");
  const stale = { state: "READY", reason: expect.stringMatching(/^reload failed.*model\.ts:2/) };
  await eventually(() => expect(server.listModels()).toMatchObject([stale]));
  process.kill(first, "SIGKILL");
  await eventually(async () => expect(await valueOf(server, "m")).not.toBe(first));
  expect((await counts()).flat()).toEqual([
    'xinfer_model_load_failures_total{model="m"} 1',
    'xinfer_model_restarts_total{model="m"} 1',
  ]);
  expect(await server.client.isServerReady()).toBe(true);

  deploy(repository, "m/1/model.ts", constant(7));
  await eventually(async () => expect(await valueOf(server, "m")).toBe(7));
  expect(server.listModels()).toMatchObject([{ state: "READY", reason: "" }]);
});

it("with exitOnError off, waits for a repository that is missing", async () => {
  const repository = join(writeTree({}), "models");
  await expect(serve({ repository })).rejects.toThrow("there is no such folder");
  const server = await start({ repository, exitOnError: false, ...polling });
  expect(await server.client.isServerReady()).toBe(false);
  renameSync(writeTree({ "m/1/model.mjs": constant(1) }), repository);
  await eventually(async () => expect(await valueOf(server, "m")).toBe(1));
  expect(await server.client.isServerReady()).toBe(true);
});

it("keeps serving when its repository goes missing", async () => {
  const repository = writeTree({ "m/1/model.mjs": constant(1) });
  const logger = memoryLog();
  const server = await start({ repository, logger, ...polling });
  const moved = join(writeTree({}), "moved");
  renameSync(repository, moved);
  await eventually(() => expect(logger.lines).toContainEqual(expect.stringContaining("Could not poll")));
  expect(await valueOf(server, "m")).toBe(1);
  rmSync(moved, { recursive: true });
});

it("says what to write when the backend is python and the file is a model.ts", async () => {
  const repository = writeTree({ "m/config.pbtxt": `backend: "python"\n${TENSORS}`, "m/1/model.ts": constant(1) });
  const error = await failure(valueOf(await start({ repository }), "m"));
  expect(error.details).toContain('to run the model.ts in its version folder, write backend: "node"');
});

it("loads a config that lists an output twice, with a warning", async () => {
  const twice = `${TENSORS}output { name: "Y" data_type: TYPE_INT32 dims: -1 }`;
  const repository = writeTree({ "m/config.pbtxt": twice, "m/1/model.mjs": constant(1) });
  expect(await valueOf(await start({ repository }), "m")).toBe(1);
  expect(await checkRepository(repository)).toMatchObject([
    { severity: "warning", line: 3, message: expect.stringContaining("listed twice") },
  ]);
});

describe("a model's series", () => {
  const gauging = (own: string, extra: object = {}) =>
    defineModel({
      inputs,
      outputs,
      initialize({ metrics }) {
        metrics.gauge("shared").set(1);
        metrics.gauge(own).set(2);
        metrics.gauge(`${own}_each`, { perInstance: true }).set(3);
      },
      execute: () => ({ Y: [1] }),
      ...extra,
    });
  const own = async (server: Server) =>
    (await scrape(server)).filter((line) => /^(?!#|nv_|xinfer_|$)/.test(line)).sort();

  it("go with their instance and their model, and outlast a reload", async () => {
    const server = await start({ models: { a: gauging("a"), b: gauging("b") }, ...explicit });
    const each = (instance: string) => `${instance[0]}_each{model_instance="${instance}",version="1"} 3`;
    await server.client.loadModel("a", { config: { instanceGroup: [{ name: "a", count: 2 }] } });
    await server.client.unloadModel("b");
    await eventually(async () => expect(await own(server)).toEqual(["a 2", each("a_0"), each("a_1"), "shared 1"]));
    await server.client.loadModel("a", { config: { instanceGroup: [{ name: "a", count: 1 }] } });
    await eventually(async () => expect(await own(server)).toEqual(["a 2", each("a_0"), "shared 1"]));
    await server.client.unloadModel("a");
    await eventually(async () =>
      expect((await scrape(server)).filter((line) => /^(?!#|nv_cpu|$)/.test(line))).toEqual([]),
    );
  });

  it("go with the version that a newer one replaces", async () => {
    const source = constant(1, 'initialize: ({ metrics }) => metrics.gauge("g", { perInstance: true }).set(1),');
    const repository = writeTree({ "m/1/model.mjs": source });
    const server = await start({ repository, ...explicit });
    writeTree({ "m/2/model.mjs": source }, repository);
    await server.client.loadModel("m");
    await eventually(async () => expect(await own(server)).toEqual(['g{model_instance="m_0",version="2"} 1']));
  });

  it("do not outlast a load that fails", async () => {
    const broken = gauging("a", {
      config: {
        modelWarmup: [
          { name: "w", batchSize: 1, inputs: { X: { dataType: "TYPE_INT32", dims: [1], zeroData: true } } },
        ],
      },
      execute: () => Promise.reject(new Error("no")),
    });
    const server = await start({ models: { broken }, exitOnError: false });
    expect(server.listModels()).toMatchObject([{ state: "UNAVAILABLE", reason: expect.stringContaining("no") }]);
    await eventually(async () => expect(await own(server)).toEqual([]));
  });
});

it.runIf(process.platform === "linux")("reports each model process's memory", async () => {
  const growing = constant(0).replace("[0] }", "[(globalThis.kept = Buffer.alloc(2 ** 26, 1))[0]] }");
  const repository = writeTree({ "m/config.pbtxt": "instance_group { count: 2 }", "m/1/model.mjs": growing });
  const server = await start({ repository });
  const read = async () =>
    (await series(server, "xinfer_model_process_resident_memory_bytes")).map((line) => line.split(" "));
  const total = (lines: string[][]) => lines.reduce((sum, [, bytes]) => sum + Number(bytes), 0);
  const before = await read();
  expect(before.map(([name]) => /\{.*/.exec(name!)![0])).toEqual(
    [0, 1].map((index) => `{model="m",model_instance="m_0_${index}",version="1"}`),
  );
  await valueOf(server, "m");
  expect(total(await read()) - total(before)).toBeGreaterThan(2 ** 25);
});
