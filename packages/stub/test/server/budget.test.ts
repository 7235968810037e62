import { once } from "node:events";
import { connect as connectTo } from "node:net";
import { DEFAULT_LIMITS } from "@x/protocol";
import { defineModel, tensor } from "@x/stub";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { ServerBudget } from "../../src/budget/server-budget.js";
import {
  accumulate,
  collect,
  connect,
  echo,
  failure,
  gated,
  inputs,
  outputs,
  start,
  transports,
  x,
} from "./support.js";

const MIB = 1 << 20;
const limits = { maxInFlightBytes: 8 * MIB };
const noRetry = { retry: false } as const;
const large = (mebibytes: number) => ({ X: tensor(new Int32Array((mebibytes * MIB) / 4)) });

describe.each(transports)("the server's budget over %s", (transport) => {
  test("refuses a request that does not fit beside the others, answers a small one, and has room again afterwards", async () => {
    const slow = gated();
    const client = connect(await start({ models: { slow: slow.model, echo }, limits }), transport);
    const first = client.infer("slow", large(4));
    await slow.started;
    expect(await failure(client.infer("echo", large(4), noRetry))).toMatchObject({
      code: "RESOURCE_EXHAUSTED",
      delivery: "not-run",
      details: expect.stringMatching(/limit of 8388608 bytes.*limits\.maxInFlightBytes/),
    });
    expect((await client.infer("echo", x(7), noRetry)).outputs["Y"]!.data).toEqual(Int32Array.of(7));
    slow.release();
    await first;
    for (let round = 0; round < 4; round++) await client.infer("echo", large(4));
  });

  test("refuses for good a request or a reply that is larger than all of it", async () => {
    let runs = 0;
    const grow = defineModel({ inputs, outputs, execute: () => (runs++, { Y: large(9).X }) });
    const client = connect(await start({ models: { echo, grow }, limits }), transport);
    const refusal = { code: "RESOURCE_EXHAUSTED", details: expect.stringContaining("limits.maxInFlightBytes") };
    expect(await failure(client.infer("echo", large(9)))).toMatchObject({ ...refusal, delivery: "answered" });
    expect(await failure(client.infer("grow", x(1)))).toMatchObject({ ...refusal, delivery: "answered" });
    expect(runs).toBe(1);
  });

  test("gets back what failed, cancelled and abandoned calls held", async () => {
    const fail = defineModel({ inputs, outputs, execute: () => Promise.reject(new Error("no")) });
    const flood = defineModel({
      inputs,
      outputs,
      decoupled: true,
      async *execute() {
        for (;;) yield { Y: new Int32Array(20_000) };
      },
    });
    const client = connect(await start({ models: { echo, fail, flood }, limits }), transport);
    for (let round = 0; round < 5; round++) {
      await failure(client.infer("fail", large(2)));
      await failure(client.infer("missing", large(2)));
      await client.infer("echo", large(2), { timeoutMs: round }).catch(() => undefined);
      for await (const _ of client.generateStream("flood", { X: 1 })) break;
    }
    // A request of this size fits only when nothing else is counted.
    const response = await vi.waitFor(() => client.infer("echo", large(7), noRetry), { timeout: 20_000 });
    expect(response.outputs["Y"]!.shape).toEqual(large(7).X.shape);
  });
});

test.each(["http", "grpc"] as const)("a connection over the limit is told so over %s", async (transport) => {
  const server = await start({ models: { echo }, limits: { maxConnections: 1 } });
  const holder = connectTo(Number(server.httpAddress.split(":")[1]), "127.0.0.1");
  holder.write("GET /v2/health/live HTTP/1.1\r\nhost: server\r\n\r\n");
  await once(holder, "data");
  expect(await failure(connect(server, transport).infer("echo", x(1), noRetry))).toMatchObject({
    code: "RESOURCE_EXHAUSTED",
    details: expect.stringContaining("limits.maxConnections"),
  });
  holder.destroy();
  await vi.waitFor(() => connect(server, transport).infer("echo", x(1), noRetry), { timeout: 20_000 });
});

test("a step on a stream that is refused before its queue ends its sequence, so that no later step runs without it", async () => {
  const server = await start({ models: { accumulate } });
  const client = connect(server, "grpc");
  const step = (value: number, start = false) =>
    collect(client.inferStream("accumulate", x(value), { sequence: { id: 1, start }, ...noRetry }));
  await step(1, true);
  server.faults.fail("accumulate", { times: 1, code: "RESOURCE_EXHAUSTED", message: "no room" });
  expect((await failure(step(10))).code).toBe("RESOURCE_EXHAUSTED");
  expect((await failure(step(100))).details).toMatch(/one of its steps was refused: no room/);
});

test("a caller that has stopped reading is cut off only when another needs its memory", () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const budget = new ServerBudget({ ...DEFAULT_LIMITS, ...limits });
  const [stalled, reading] = [vi.fn<() => void>(), vi.fn<() => void>()];
  budget.open(stalled).send(3 * MIB);
  const reader = budget.open(reading);
  reader.send(3 * MIB);
  expect(budget.refuseRequest(2 * MIB, 0)?.code).toBe("RESOURCE_EXHAUSTED");
  vi.advanceTimersByTime(6000);
  reader.sent(1);
  expect([budget.refuseRequest(100, 0), stalled.mock.calls]).toEqual([undefined, []]);
  expect(budget.refuseRequest(2 * MIB, 0)).toBeUndefined();
  expect(stalled).toHaveBeenCalledWith(expect.objectContaining({ code: "RESOURCE_EXHAUSTED" }));
  expect(reading).not.toHaveBeenCalled();
});
