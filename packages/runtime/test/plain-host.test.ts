import { rmSync } from "node:fs";
import { join } from "node:path";
import { createModelConfig } from "@x/protocol/config";
import { CHANNEL_VERSION } from "@x/runtime/host";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import type { Job } from "../src/contracts/job.js";
import { SequenceExpiry } from "../src/process/plain/sequence-expiry.js";
import { list, startModel, tensors, text, time, TYPE, u8 } from "./plain-host.js";

const COLUMN = '{ datatype: "INT32", dims: [1] }';
const model = (rest: string) =>
  `export default { maxBatchSize: 8, inputs: { X: ${COLUMN} }, outputs: { Y: ${COLUMN}, Z: ${COLUMN} }, ${rest} };`;
const [START, END] = [1, 2];

test("the process says hello, completes the config, and warns of what the host drops", async () => {
  const host = startModel(
    model(`config: { dynamicBatching: {}, instanceGroup: [{ count: 3 }], parameters: { k: { stringValue: "7" } } },
      concurrency: 5, execute: (_, { config }) => ({ Y: Number(config.parameters.k.stringValue) })`),
  );
  const hello = await host.next([TYPE.hello]);
  expect([hello.u32(), hello.text()]).toEqual([CHANNEL_VERSION, process.versions.node]);
  const completed = await host.load({ backend: "node", max_batch_size: 4, instance_group: [{ count: 1 }] });
  expect(completed).toMatchObject({
    max_batch_size: 4,
    input: [{ name: "X", data_type: "TYPE_INT32", dims: [1] }],
    dynamic_batching: {},
  });
  const initialized = await host.initialize({ ...completed, parameters: {} });
  expect([initialized.u32(), initialized.u8()]).toEqual([5, 0]);
  for (const setting of ["instance_group", "parameters"]) {
    const log = await host.next([TYPE.log]);
    expect([log.u8(), log.text()]).toEqual([2, expect.stringMatching(`declares ${setting}.*config.pbtxt`)]);
  }
  expect((await host.execute({ X: [1] })).jobs).toEqual([[{ Y: [7] }]]);
});

test("a load fails with the fix", async () => {
  const code = model("decoupled: true, execute() {}");
  await expect(startModel(code).load({ max_batch_size: 9 })).rejects.toThrow(/^3: .*max_batch_size 9.*maxBatchSize 8/);
  await expect(startModel(code).load({ default_model_filename: "main.ts" })).rejects.toThrow(
    /^5: there is no 'main.ts'/,
  );
  const host = startModel(code);
  const withoutPolicy = { ...(await host.load()), model_transaction_policy: undefined };
  await expect(host.initialize(withoutPolicy)).rejects.toThrow(/^9: .*add model_transaction_policy/);
});

test("given the sources of an earlier process, it runs them although the file is gone", async () => {
  const first = startModel(model("execute: () => ({ Y: 7 })"));
  await first.start();
  const sources = (await first.next([TYPE.sources])).take(Infinity);
  rmSync(join(first.modelDirectory, "1/model.mjs"));
  vi.stubEnv("TMPDIR", join(first.modelDirectory, "../tmp"));
  const second = startModel("", first.modelDirectory);
  vi.unstubAllEnvs();
  second.send(TYPE.sources, 0, sources);
  await second.start();
  expect((await second.execute({ X: [1] })).jobs).toEqual([[{ Y: [7] }]]);
});

test("a batch is joined where its parameters agree, and run one execution at a time", async () => {
  const host = startModel(
    `let running = 0; ${model(`async execute({ inputs, batchSize }) {
    const overlap = running++;
    await new Promise(setImmediate);
    running--;
    return { Y: inputs.X.data.map((x) => x + 100 * batchSize + 1000 * overlap) };
  }`)}`,
  );
  await host.start();
  expect(await host.execute({ X: [1, 2] }, { X: [3], mode: "other" }, { X: [4] })).toEqual({
    rows: 4,
    jobs: [[{ Y: [301, 302] }], [{ Y: [103] }], [{ Y: [304] }]],
  });
});

test("a wrong output is refused, and so is a missing one that the caller named", async () => {
  const host = startModel(
    model(`execute: ({ inputs, parameters }) => ({ Y: parameters.mode ? new Float32Array(1) : inputs.X })`),
  );
  await host.start();
  const { jobs } = await host.execute(
    { X: [1], mode: "wrong" },
    { X: [2], outputs: ["Z"] },
    { X: [3], outputs: ["Y", "Z"] },
  );
  expect(jobs).toEqual([
    ["13: output 'Y' of model 'm' is FP32, but its config says INT32"],
    ["13: output 'Z' of model 'm' is missing from its response"],
    [{ Y: [3] }],
  ]);
});

test("each request of a decoupled batch runs alone, and an error may be one of its responses", async () => {
  const host = startModel(
    model(`decoupled: true, async *execute({ inputs }, { sendError }) {
      await sendError({ code: "UNAVAILABLE", message: "Server not ready" });
      yield { Y: inputs.X };
    }`),
  );
  await host.start();
  const error = "14: in model 'm', Server not ready";
  expect((await host.execute({ X: [1] }, { X: [2] })).jobs).toEqual([
    [error, { Y: [1] }],
    [error, { Y: [2] }],
  ]);
});

test("steps of a sequence keep their order and their state, and a filler does not run", async () => {
  const host = startModel(
    model(`concurrency: 4, config: { sequenceBatching: { state: [{ inputName: "IN", outputName: "OUT", dataType: "TYPE_INT32", dims: [1] }] } },
      async execute({ inputs, sequence: { start, state } }) {
        const sum = (state.sum ?? 0) + inputs.X.data[0];
        if (start) await new Promise((resolve) => setTimeout(resolve, 20));
        return { Y: (state.sum = sum), OUT: -sum };
      }`),
  );
  await host.start();
  const batches = await Promise.all([
    host.execute({ X: [0] }, { X: [1], sequence: [7, START] }),
    host.execute({ X: [10], sequence: [7, END] }),
  ]);
  const step = (sum: number) => [{ outputs: { Y: [sum] }, states: { OUT: [-sum] } }];
  expect(batches.map(({ jobs }) => jobs)).toEqual([[[{}], step(1)], [step(11)]]);
});

test("a joined batch calls the host on behalf of one of its jobs", async () => {
  const host = startModel(
    model(`async execute({ inputs }, { client }) {
      await client.loadModel("other", { config: "{}" });
      const { inputs: [{ name }] } = await client.getModelMetadata("other");
      return (await client.infer("other", { [name]: inputs.X })).outputs;
    }`),
  );
  await host.start();
  const executed = host.execute({ X: [1] }, { X: [2] });
  const load = await host.next([TYPE.operation]);
  const parent = load.u32();
  load.take(8);
  const fields = [
    load.text(),
    load.text(),
    load.text(),
    load.u8(),
    load.list(() => [load.text(), load.u8(), load.text()]),
  ];
  expect([parent, ...fields, load.text()]).toEqual([3, "loadModel", "other", "", 0, [["config", 6, "{}"]], ""]);
  host.send(TYPE.answer, load.id, text(""));
  const metadata = { name: "other", inputs: [{ name: "IN", datatype: "INT32", shape: [-1, 1] }] };
  host.send(TYPE.answer, (await host.next([TYPE.operation])).id, text(JSON.stringify(metadata)));
  const call = await host.next([TYPE.infer]);
  call.take(13);
  expect([call.text(), call.text(), call.text(), call.u32(), call.tensors()]).toEqual([
    "other",
    "",
    "",
    0,
    { IN: [1, 2] },
  ]);
  host.send(TYPE.response, call.id, u8(0), text("other"), text("1"), list([]), tensors({ Y: [10, 20] }), list([]));
  host.send(TYPE.end, call.id, u8(0), u8(0), time(0), time(0));
  expect((await executed).jobs).toEqual([[{ Y: [10] }], [{ Y: [20] }]]);
});

describe("the state of an idle sequence", () => {
  function setUp() {
    vi.useFakeTimers();
    onTestFinished(() => void vi.useRealTimers());
    const dropSequence = vi.fn<(id: unknown) => void>();
    const config = createModelConfig({ maxBatchSize: 2, sequenceBatching: { maxSequenceIdleMicroseconds: 5e6 } });
    const expiry = new SequenceExpiry(config, { dropSequence });
    const step = (id: number, work: Promise<unknown> = Promise.resolve()) =>
      expiry.during([{ request: { sequence: { id, start: false, end: false } } } as Job], work);
    return { dropped: () => dropSequence.mock.calls.flat(), step };
  }

  test("goes some time after its idle time, and no sooner", async () => {
    const { dropped, step } = setUp();
    await step(1);
    vi.advanceTimersByTime(5500);
    expect(dropped()).toEqual([]);
    vi.advanceTimersByTime(2000);
    expect(dropped()).toEqual([1n]);
  });

  test("stays while its next step may be queued behind a long execution", async () => {
    const { dropped, step } = setUp();
    await step(1);
    await step(2, vi.advanceTimersByTimeAsync(60_000));
    vi.advanceTimersByTime(1000);
    expect(dropped()).toEqual([]);
  });

  test("goes on an instance that is never quiet", async () => {
    const { dropped, step } = setUp();
    await step(1);
    for (let round = 0; round < 100; round++) await step(2, vi.advanceTimersByTimeAsync(100));
    expect(dropped()).toEqual([1n]);
  });
});
