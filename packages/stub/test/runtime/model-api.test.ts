import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { defineModel, serve, tensor } from "@x/stub";
import { expect, test } from "vitest";
import { failure, filled, ints, NO_SOCKETS, REPOSITORY, valuesOf, writeRepository } from "./harness.js";

const TENSORS = `inputs: { X: { datatype: "INT32", dims: [-1] } }, outputs: { Y: { datatype: "INT32", dims: [-1] } }`;

test("work that outlives execute still reads its own request's input", async () => {
  const repository = writeRepository({
    "m/1/model.mjs": `import { writeFile } from "node:fs/promises";
      const writes = [];
      export default { ${TENSORS},
        execute({ id, inputs }, { modelDirectory }) {
          writes.push(writeFile(modelDirectory + "/out" + id, inputs.X.data));
          return { Y: [] };
        },
        finalize: () => Promise.all(writes) };`,
  });
  const ids = Array.from({ length: 40 }, (_, index) => index + 1);
  const server = await serve({ ...NO_SOCKETS, repository });
  await Promise.all(ids.map((id) => server.client.infer("m", filled(150_528, id), { id: String(id) })));
  await server.close();
  const isWhole = (id: number) =>
    readFileSync(join(repository, "m", `out${id}`)).equals(new Uint8Array(filled(150_528, id).X.data.buffer));
  expect(ids.filter((id) => !isWhole(id))).toEqual([]);
});

test("completeConfig declares what follows from the written config and the model's files", async () => {
  const repository = writeRepository({
    "m/config.pbtxt": 'max_batch_size: 4 parameters { key: "type" value { string_value: "INT32" } }',
    "m/1/names.txt": "A B",
    "m/1/model.ts": `import { readFile } from "node:fs/promises";
      export default {
        inputs: { X: { datatype: "INT32", dims: [1] } },
        async completeConfig(written, { versionDirectory }) {
          const names = (await readFile(versionDirectory + "/names.txt", "utf8")).split(" ");
          const output = { datatype: written.parameters.type.stringValue, dims: [1] };
          const config = written.maxBatchSize > 1 ? { dynamicBatching: {} } : {};
          return { outputs: Object.fromEntries(names.map((name) => [name, output])), config };
        },
        execute: () => ({ A: 1, B: 2 }),
      };`,
  });
  await using server = await serve({ ...NO_SOCKETS, repository });
  const { input, output, dynamicBatching } = await server.client.getModelConfig("m");
  expect([...input, ...output].map(({ name, dataType }) => `${name} ${dataType}`)).toEqual([
    "X TYPE_INT32",
    "A TYPE_INT32",
    "B TYPE_INT32",
  ]);
  expect(dynamicBatching).toBeDefined();
  expect((await server.client.infer("m", { X: tensor([[1]], { datatype: "INT32" }) })).outputs["B"]!.toArray()).toEqual(
    [[2]],
  );
});

test("completeConfig that returns the config itself is told what to return", async () => {
  const m = defineModel({ completeConfig: (written) => written, execute: () => ({}) });
  expect((await failure(serve({ ...NO_SOCKETS, models: { m } }))).message).toMatch(
    /completeConfig must return any of inputs, outputs.*an object with 'name'/,
  );
});

test("metrics can be read, removed, and kept for each instance", async () => {
  const repository = writeRepository({
    "m/config.pbtxt": "instance_group { count: 2 }",
    "m/1/model.mjs": `export default { ${TENSORS},
      initialize({ metrics, instanceName }) {
        metrics.gauge("slot", { perInstance: true }).set(Number(instanceName.at(-1)) + 10);
      },
      async execute(_, { metrics }) {
        const jobs = metrics.counter("jobs_total");
        jobs.increment(3, { queue: "kept" });
        jobs.increment(4, { queue: "gone" });
        const before = await jobs.value({ queue: "gone" });
        jobs.remove({ queue: "gone" });
        return { Y: [before, await jobs.value({ queue: "gone" }), await jobs.value({ queue: "kept" })] };
      } };`,
  });
  await using server = await serve({ ...NO_SOCKETS, allowMetrics: true, repository });
  expect(valuesOf(await server.client.infer("m", ints()))).toEqual([4, 0, 3]);
  const text = await (await fetch(`http://${server.metricsAddress}/metrics`)).text();
  expect(text.match(/^(slot|jobs_total)\{.*/gm)?.sort()).toEqual([
    'jobs_total{queue="kept"} 3',
    'slot{model_instance="m_0_0",version="1"} 10',
    'slot{model_instance="m_0_1",version="1"} 11',
  ]);
});

test("sendError is one event of a stream that goes on, and ends the call of a reader that takes no errors", async () => {
  const repository = writeRepository({
    "m/1/model.mjs": `export default { ${TENSORS}, decoupled: true, async execute(_, { send, sendError }) {
      await send({ Y: [1] });
      await sendError(Object.assign(new Error("item 2 is bad"), { code: "INVALID_ARGUMENT" }));
      await send({ Y: [3] });
    } };`,
  });
  await using server = await serve({ ...NO_SOCKETS, allowHttp: true, repository });
  const url = `http://${server.httpAddress}/v2/models/m/generate_stream`;
  const text = await (await fetch(url, { method: "POST", body: '{"X":[1]}' })).text();
  const events = text.match(/\{.*\}/g)!.map((event) => JSON.parse(event) as { Y?: number; error?: string });
  expect(events.map(({ Y, error }) => Y ?? error)).toEqual([1, "item 2 is bad", 3]);
  const stream = server.client.inferStream("m", ints());
  expect(valuesOf((await stream.next()).value!)).toEqual([1]);
  expect(await failure(stream.next())).toMatchObject({ code: "INVALID_ARGUMENT", details: "item 2 is bad" });
});

test("a batch of millions of strings is joined and split in a heap that has no room for an object each", async () => {
  const model = (ragged: boolean) => `export default { maxBatchSize: 2,
    inputs: { X: { datatype: "BYTES", dims: [-1], allowRaggedBatch: ${ragged} } },
    outputs: { Y: { datatype: "BYTES", dims: [-1] } },
    config: { dynamicBatching: { maxQueueDelayMicroseconds: 60e6 },
      batchOutput: ${ragged} ? [{ targetName: ["Y"], kind: "BATCH_SCATTER_WITH_INPUT_SHAPE", sourceInput: ["X"] }] : [] },
    execute: ({ inputs }) => ({ Y: inputs.X }) };`;
  const repository = writeRepository({ "rows/1/model.mjs": model(false), "ragged/1/model.mjs": model(true) });
  const script = `import { serve } from "@x/stub"; import { tensorFromBytes, tensorToBytes } from "@x/protocol";
    const inline = (await import(${JSON.stringify(join(repository, "rows/1/model.mjs"))})).default;
    const server = await serve({ ...${JSON.stringify({ ...NO_SOCKETS, repository })}, models: { inline } });
    for (const name of ["rows", "ragged", "inline"]) {
      const echoes = ["abc", "xyz"].map(async (text) => {
        const bytes = Buffer.alloc(7e6, "\\x03\\0\\0\\0" + text);
        const { outputs } = await server.client.infer(name, { X: tensorFromBytes("BYTES", [1, 1e6], bytes, { subject: "X" }) });
        return bytes.equals(tensorToBytes(outputs.Y));
      });
      process.stdout.write(name + " " + (await Promise.all(echoes)) + ";");
    }
    await server.close();`;
  const env = { ...process.env, NODE_OPTIONS: "--max-old-space-size=48" };
  const { stdout } = await promisify(execFile)(process.execPath, ["--input-type=module", "-e", script], {
    cwd: REPOSITORY,
    env,
  });
  expect(stdout).toBe("rows true,true;ragged true,true;inline true,true;");
});
