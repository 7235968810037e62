import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { serve, type Server } from "@x/stub";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { rows, valuesOf } from "./harness.js";

const TENSORS = `maxBatchSize: 4, inputs: { X: { datatype: "INT32", dims: [1] } }, outputs: { Y: { datatype: "INT32", dims: [1] } }`;
const MODELS = {
  countdown: `
    config: { instanceGroup: [{ count: 2 }], dynamicBatching: {} },
    async execute({ inputs }, { client }) {
      const [x] = inputs.X.data;
      if (x > 0) await client.infer("countdown", { X: { ...inputs.X, data: Int32Array.of(x - 1) } });
      return { Y: [x] };
    }`,
  total: `
    config: {
      sequenceBatching: {
        maxSequenceIdleMicroseconds: 600e6,
        controlInput: [{ name: "READY", control: [{ kind: "CONTROL_SEQUENCE_READY", int32FalseTrue: [0, 1] }] }],
        state: [{ inputName: "SUM", outputName: "NEXT", dataType: "TYPE_INT32", dims: [1] }],
      },
    },
    executeBatch: (requests) => requests.map(({ inputs }) => {
      if (inputs.X.data[0] < 0) process.exit(3);
      const sum = inputs.SUM.data[0] + inputs.X.data[0];
      return { Y: [sum], NEXT: [sum] };
    })`,
  iterate: `
    decoupled: true,
    config: { sequenceBatching: { iterativeSequence: true } },
    async execute({ inputs, sequence: { state } }, { send, reschedule }) {
      state.count = (state.count ?? 0) + 1;
      await send({ Y: [state.count] });
      if (state.count < inputs.X.data[0]) reschedule();
    }`,
};

let repository: string;
let server: Server;

beforeAll(async () => {
  repository = await mkdtemp(join(tmpdir(), "scheduling-"));
  for (const [name, body] of Object.entries(MODELS)) {
    await mkdir(join(repository, name, "1"), { recursive: true });
    await writeFile(join(repository, name, "1/model.mjs"), `export default { ${TENSORS}, ${body} };`);
  }
  server = await serve({ repository });
});
afterAll(async () => {
  await server.close();
  await rm(repository, { recursive: true });
});

test("a model in two processes can call itself once, but not twice", async () => {
  const from = (x: number) => server.client.infer("countdown", { X: rows(x) });
  expect(valuesOf((await from(1)).outputs["Y"])).toEqual([1]);
  await expect(from(2)).rejects.toThrow("deadlock in the cycle 'countdown' -> 'countdown' -> 'countdown'");
});

test("sequences end with the process that had their state, and can start again after it", async () => {
  const add = async (x: number, sequence: { id: number; start?: boolean; end?: boolean }) =>
    valuesOf((await server.client.infer("total", { X: rows(x) }, { sequence })).outputs["Y"]);
  await add(1, { id: 1, start: true });
  await add(10, { id: 2, start: true });
  expect(await add(20, { id: 2 })).toEqual([30]);
  await expect(add(-1, { id: 1 })).rejects.toMatchObject({ code: "INTERNAL" });
  await vi.waitFor(async () => expect(await server.client.isModelReady("total")).toBe(true), { timeout: 30_000 });
  await expect(add(1, { id: 2 })).rejects.toThrow(/state was lost when instance 'total_.*' died/);
  expect(await add(5, { id: 2, start: true, end: true })).toEqual([5]);
});

test("iterative requests take turns in one process", async () => {
  const stream = async (x: number) => {
    const values: number[] = [];
    for await (const { outputs } of server.client.inferStream("iterate", { X: rows(x) }))
      values.push(...valuesOf(outputs["Y"]));
    return values;
  };
  expect(await Promise.all([3, 1, 2, 2, 3].map(stream))).toEqual([[1, 2, 3], [1], [1, 2], [1, 2], [1, 2, 3]]);
});
