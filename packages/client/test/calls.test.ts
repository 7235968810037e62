import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { getEventListeners } from "node:events";
import { type SharedMemoryOwner, Tensor, tensor } from "@x/protocol";
import { deferred } from "@x/protocol/internal";
import { createModelConfig } from "@x/protocol/config";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import type { InferenceClient } from "../src/index.js";
import { echo, failureOf, failWith, fakeClient, hang, INPUTS, QUICK, times } from "./support/fakes.js";

const never = (): Promise<never> => new Promise(() => undefined);

describe("deadlines and signals", () => {
  test("a deadline also ends a stuck header function or interceptor", async () => {
    for (const options of [{ headers: never }, { interceptors: [{ unary: never }] }]) {
      const error = await failureOf(fakeClient({ ...options, timeoutMs: 5 }).client.infer("m", INPUTS));
      expect(error.message).toBe("DEADLINE_EXCEEDED: infer of 'm' at fake:1 did not finish within 5 ms (timeoutMs)");
    }
  });

  test("a deadline too long for a timer does not fire at once", async () => {
    const { client, transport } = fakeClient({ timeoutMs: 2 ** 40 });
    transport.answer = (seen) => Promise.race([hang(seen), new Promise((resolve) => setTimeout(resolve, 10, true))]);
    expect(await client.isServerLive()).toBe(true);
  });

  test("many calls share one listener on a signal, and leave none", async () => {
    const { client, transport } = fakeClient();
    transport.answer = hang;
    const controller = new AbortController();
    const calls = times(50, () => failureOf(client.infer("m", INPUTS, { signal: controller.signal })));
    expect(getEventListeners(controller.signal, "abort")).toHaveLength(1);
    controller.abort("why");
    for (const error of await Promise.all(calls)) expect(error).toMatchObject({ code: "CANCELLED", cause: "why" });
    expect(getEventListeners(controller.signal, "abort")).toHaveLength(0);
  });

  test("a call that is over before it starts sends nothing", async () => {
    const { client, transport } = fakeClient();
    const timedOut = AbortSignal.abort(new DOMException("late", "TimeoutError"));
    await expect(client.infer("m", INPUTS, { signal: AbortSignal.abort() })).rejects.toThrow(/^CANCELLED/);
    await expect(client.infer("m", INPUTS, { signal: timedOut })).rejects.toThrow(/^DEADLINE_EXCEEDED/);
    await expect(client.infer("m", INPUTS, { timeoutMs: 0 })).rejects.toThrow(/^DEADLINE_EXCEEDED/);
    expect(transport.seen).toEqual([]);
  });
});

describe("retries", () => {
  const CALLS: Record<string, (client: InferenceClient) => Promise<unknown>> = {
    read: (client) => client.getLogSettings(),
    infer: (client) => client.infer("m", INPUTS),
    step: (client) => client.infer("m", INPUTS, { sequence: { id: 1 } }),
    into: (client) => client.infer("m", INPUTS, { outputs: { X: { into: new Int32Array(1) } } }),
    load: (client) => client.loadModel("m"),
    update: (client) => client.updateLogSettings({ logInfo: true }),
    unregister: (client) => client.unregisterSystemSharedMemory("r"),
  };

  test.each([
    ["no connection", failWith("not-run"), QUICK, Object.keys(CALLS)],
    ["a draining server", failWith("answered", "UNAVAILABLE", "Server exiting"), QUICK, Object.keys(CALLS)],
    ["a stale connection", failWith("stale-connection"), QUICK, ["read", "infer"]],
    ["a connection cut midway", failWith("unknown"), QUICK, ["read"]],
    [
      "a model that quotes a draining server",
      failWith("answered", "UNAVAILABLE", "in 'b': Server exiting"),
      QUICK,
      ["read"],
    ],
    ["a model's failure", failWith("answered", "INTERNAL"), QUICK, []],
    [
      "a code opted into",
      failWith("answered", "INTERNAL"),
      { ...QUICK, codes: ["INTERNAL" as const] },
      ["read", "infer"],
    ],
    ["retry: false", failWith("not-run"), false, []],
  ])("after %s", async (_, answer, retry, retried) => {
    for (const [name, run] of Object.entries(CALLS)) {
      const { client, transport } = fakeClient({ retry });
      transport.answer = answer;
      await failureOf(run(client));
      expect([name, transport.seen.length]).toEqual([name, retried.includes(name) ? 3 : 1]);
    }
  });

  test("the budget bounds the retries of a failing client", async () => {
    const { client, transport } = fakeClient({ retry: { ...QUICK, budget: { reserve: 5, ratio: 0.25 } } });
    transport.answer = failWith("not-run");
    for (let call = 0; call < 41; call++) await failureOf(client.infer("m", INPUTS));
    expect(transport.count()).toBe(41 + 5 + 10);
  });

  test("back-off doubles with jitter, headers are asked anew, and events tell of it", async () => {
    const events: { delayMs?: number }[] = [];
    for (const name of ["xinfer:call:start", "xinfer:call:retry", "xinfer:call:end"]) {
      const listener = (event: unknown): void => void events.push(event as object);
      subscribe(name, listener);
      onTestFinished(() => void unsubscribe(name, listener));
    }
    let token = 0;
    const { client, transport } = fakeClient({ retry: { initialBackoffMs: 4 }, headers: () => ({ token: ++token }) });
    transport.answer = (seen) => (token < 3 ? failWith("not-run")() : echo(seen));
    await client.infer("m", INPUTS);
    expect(transport.seen.map(({ call }) => call.headers?.["token"])).toEqual(["1", "2", "3"]);
    expect(events).toMatchObject([
      { operation: "infer", model: "m" },
      { attempt: 1, code: "UNAVAILABLE", delayMs: expect.toSatisfy((delay: number) => delay >= 2 && delay < 4) },
      { attempt: 2, delayMs: expect.toSatisfy((delay: number) => delay >= 4 && delay < 8) },
      { attempts: 3, code: "OK", address: "fake:1" },
    ]);
  });

  test("the deadline covers the retries, and names the earlier failure", async () => {
    const { client, transport } = fakeClient({ retry: { initialBackoffMs: 600_000, maxBackoffMs: 600_000 } });
    transport.answer = failWith("not-run");
    await expect(client.infer("m", INPUTS, { timeoutMs: 20 })).rejects.toThrow(/^DEADLINE_EXCEEDED.*UNAVAILABLE: down/);
  });
});

test("a region is borrowed for each attempt, and gives the tensor of an output", async () => {
  const returns: boolean[] = [];
  const view = tensor(Int32Array.of(9));
  const owner = { borrow: () => (finished: boolean) => void returns.push(finished), tensorAt: () => view };
  const range = { region: "r", offset: 0, byteSize: 4, owner: owner as unknown as SharedMemoryOwner };
  const { client, transport } = fakeClient({ retry: QUICK });
  const run = (timeoutMs?: number) => client.infer("m", INPUTS, { outputs: { Y: { into: range } }, timeoutMs });
  transport.answer = () =>
    transport.count() === 1 ? failWith("not-run")() : { outputs: { Y: Tensor.reference("INT32", [1], range) } };
  expect((await run()).outputs["Y"]).toBe(view);
  transport.answer = hang;
  await failureOf(run(1));
  expect(returns).toEqual([true, true, false]);
});

describe("close", () => {
  test("lets calls finish, then runs each hook and drops the connections once, however often it is called", async () => {
    const closesAtHook: number[] = [];
    const close = vi.fn(() => void closesAtHook.push(transport.closes));
    const { client, transport } = fakeClient({
      interceptors: [{ close }, { close: () => Promise.reject(new Error()) }],
    });
    const answer = deferred<boolean>();
    transport.answer = () => answer.promise;
    const call = client.isServerLive();
    const closings = [client.close({ timeoutMs: 60_000 }), client.close({ timeoutMs: 60_000 })];
    await expect(client.infer("m", INPUTS)).rejects.toThrow("FAILED_PRECONDITION: the client is closed");
    expect(close).not.toHaveBeenCalled();
    answer.resolve(true);
    await Promise.all(closings);
    await client[Symbol.asyncDispose]();
    expect([await call, closesAtHook, transport.closes]).toEqual([true, [0], 1]);
  });

  test("cancels what is left, and a second call can shorten the wait", async () => {
    const { client, transport } = fakeClient();
    transport.answer = hang;
    const failure = failureOf(client.infer("m", INPUTS));
    await Promise.all([client.close({ timeoutMs: Infinity }), client.close({ timeoutMs: 1 })]);
    expect((await failure).message).toMatch(/^CANCELLED: the client was closed/);
  });

  test("ends a wait for readiness at once", async () => {
    const { client, transport } = fakeClient();
    transport.answer = () => false;
    const failure = failureOf(client.waitUntilReady("m", { timeoutMs: Infinity }));
    await client.close({ timeoutMs: Infinity });
    expect((await failure).code).toBe("CANCELLED");
  });
});

describe("a call that is asked for before close, and has to wait to begin,", () => {
  test("still runs, where one asked for afterwards does not", async () => {
    const { client, transport } = fakeClient();
    transport.answer = (seen) => (seen.operation === "modelConfig" ? createModelConfig() : echo(seen));
    const sequence = client.sequence("m");
    const calls = [
      client.model("m"),
      client.loadModel("m", { config: { maxBatchSize: 2 } }),
      sequence.infer(INPUTS),
      sequence.infer(INPUTS),
      sequence.end(),
    ];
    const closing = client.close({ timeoutMs: 60_000 });
    const late = failureOf(client.model("m"));
    await Promise.all([...calls, closing]);
    expect(["modelConfig", "loadModel", "infer"].map((name) => transport.count(name))).toEqual([1, 1, 3]);
    expect((await late).message).toMatch(/client is closed/);
  });

  test("is refused once the time for closing is over", async () => {
    const { client, transport } = fakeClient();
    transport.answer = hang;
    const sequence = client.sequence("m");
    const steps = [sequence.infer(INPUTS), sequence.infer(INPUTS)].map(failureOf);
    await client.close({ timeoutMs: 1 });
    expect((await Promise.all(steps)).map(({ code }) => code)).toEqual(["CANCELLED", "FAILED_PRECONDITION"]);
    expect(transport.count()).toBe(1);
  });
});
