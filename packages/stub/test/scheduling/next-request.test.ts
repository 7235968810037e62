// A model process gets its next requests before it has finished the last. None of this may show.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { ServeOptions } from "@x/stub";
import { expect, test, vi } from "vitest";
import { failure, inputs, outputs, start, writeTree, x } from "../server/support.js";

const [BLOCK, BLOCK_AND_DIE, DIE, BLOCK_AND_DIE_AFTER] = [-1, -2, -3, -4];
const EVENTUALLY = { timeout: 30_000, interval: 5 };

/** Writes each value that it begins to a journal. It blocks its process until there is a file called `go`. */
const SOURCE = `
import { appendFileSync, existsSync } from "node:fs";
let running = 0;
export default {
  inputs: ${JSON.stringify(inputs)},
  outputs: ${JSON.stringify(outputs)},
  async execute({ inputs: { X } }, { modelDirectory }) {
    const [value] = X.data;
    appendFileSync(modelDirectory + "/journal", value + " ");
    if (value === ${BLOCK} || value === ${BLOCK_AND_DIE} || value === ${BLOCK_AND_DIE_AFTER}) {
      while (!existsSync(modelDirectory + "/go")) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2);
    }
    if (value === ${BLOCK_AND_DIE} || value === ${DIE}) process.kill(process.pid, "SIGKILL");
    const overlap = running++;
    await new Promise(setImmediate);
    running--;
    if (value === ${BLOCK_AND_DIE_AFTER}) setImmediate(() => process.kill(process.pid, "SIGKILL"));
    return { Y: [overlap > 0 ? -99 : value] };
  },
};`;

async function warmModel(options: ServeOptions = {}) {
  const repository = writeTree({ "m/1/model.js": SOURCE });
  const [journal, go] = [join(repository, "m/journal"), join(repository, "m/go")];
  const server = await start({ repository, ...options });
  const call = (value: number, signal?: AbortSignal) =>
    server.client.infer("m", x(value), { signal, retry: false }).then(({ outputs }) => outputs["Y"]!.data[0]);
  for (let round = 0; round < 20; round++) await call(0);
  const begun = (): number[] => readFileSync(journal, "utf8").split(" ").map(Number).filter(Boolean);
  return {
    server,
    call,
    begun,
    outcome: (value: number) => call(value).catch((error: { code: string }) => error.code),
    blocked: () => vi.waitFor(() => expect(existsSync(journal) && begun().length).toBe(1), EVENTUALLY),
    go: () => writeFileSync(go, ""),
  };
}

test("requests run one at a time and in order, and their times add up", async () => {
  const { server, call, begun } = await warmModel();
  const values = Array.from({ length: 300 }, (_, index) => index + 1);
  expect(await Promise.all(values.map((value) => call(value)))).toEqual(values);
  expect(begun()).toEqual(values);
  const { executionCount, inferenceStats } = (await server.client.getInferenceStatistics("m")).modelStats[0]!;
  const { success, queue, computeInput, computeInfer, computeOutput } = inferenceStats!;
  const parts = [queue, computeInput, computeInfer, computeOutput].map((part) => Number(part!.ns));
  expect([Number(executionCount), parts.filter((ns) => ns <= 0)]).toEqual([320, []]);
  expect(parts.reduce((total, ns) => total + ns)).toBeLessThanOrEqual(Number(success!.ns));
});

test("a request that is cancelled while it waits never runs, and gives up its place in the queue", async () => {
  const { call, begun, blocked, go } = await warmModel({ limits: { maxQueuedRequests: 2 } });
  const controller = new AbortController();
  const [first, cancelled, third] = [call(BLOCK), failure(call(1, controller.signal)), call(2)];
  expect((await failure(call(3))).details).toMatch(/maxQueuedRequests/);
  await blocked();
  controller.abort();
  await cancelled;
  const fourth = call(4);
  await new Promise(setImmediate);
  go();
  expect(await Promise.all([first, third, fourth])).toEqual([BLOCK, 2, 4]);
  expect(begun()).toEqual([BLOCK, 2, 4]);
});

test("when the process dies, the requests behind the running one run once, after the restart", async () => {
  const { outcome, begun, blocked, go } = await warmModel();
  const outcomes = Promise.all([BLOCK_AND_DIE, 1, 2, 3, 4, 5, 6].map(outcome));
  await blocked();
  go();
  expect(await outcomes).toEqual(["INTERNAL", 1, 2, 3, 4, 5, 6]);
  expect(begun()).toEqual([BLOCK_AND_DIE, 1, 2, 3, 4, 5, 6]);
});

test("when the process dies between two requests, neither fails", async () => {
  const { outcome, begun, blocked, go } = await warmModel();
  const values = [BLOCK_AND_DIE_AFTER, 1, 2, 3];
  const outcomes = Promise.all(values.map(outcome));
  await blocked();
  go();
  expect(await outcomes).toEqual(values);
  expect(begun()).toEqual(values);
});

test("a request that kills the process is not run again, even if the server never heard that it began", async () => {
  const { server, outcome, begun, blocked, go } = await warmModel();
  const outcomes = Promise.all([BLOCK, DIE, 1, 2].map(outcome));
  await blocked();
  go();
  // The server's next write meets a dead process before it has read what the process wrote.
  const pause = new Int32Array(new SharedArrayBuffer(4));
  for (let waits = 0; begun().length < 2 && waits < 1000; waits++) Atomics.wait(pause, 0, 0, 2);
  Atomics.wait(pause, 0, 0, 100);
  const late = server.client.infer("m", x(3));
  expect((await outcomes).slice(1)).toEqual(["INTERNAL", 1, 2]);
  await late;
  expect(begun()).toEqual([BLOCK, DIE, 1, 2, 3]);
});

test("the requests behind a stuck one run after its process has been ended", async () => {
  const { outcome, begun } = await warmModel({ executionTimeoutMs: 1500 });
  expect(await Promise.all([BLOCK, 1, 2].map(outcome))).toEqual(["INTERNAL", 1, 2]);
  expect(begun()).toEqual([BLOCK, 1, 2]);
});
