import { once } from "node:events";
import { constants } from "node:http2";
import { setImmediate as nextTurn } from "node:timers/promises";
import { InferenceError, tensor } from "@x/protocol";
import { encodeInferResponse, encodeStreamReply } from "@x/protocol/grpc";
import { defineModel, serve } from "@x/stub";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import type { GrpcClient } from "../src/index.js";
import {
  connect as connectWith,
  echoOf,
  failure,
  first,
  frame,
  ints,
  onEachChannel,
  outcome,
  requestIn,
  scripted,
  type ScriptedCall,
  startServer,
} from "./support.js";
import { tcpProxy } from "./tcp-proxy.js";

const EVENTUALLY = { timeout: 30_000, interval: 1 };
const SHUTTING_DOWN = "GRPC server is shutting down and has stopped accepting new requests.";

const echo = (call: ScriptedCall, message: Uint8Array) =>
  call.write(frame(encodeInferResponse(echoOf(requestIn(message))))).end();

/** Two servers behind a proxy that takes turns. `sum` keeps a sequence's total, and `stuck` never answers. */
async function twoServers() {
  const tensors = {
    inputs: { IN: { datatype: "INT32", dims: [-1] } },
    outputs: { OUT: { datatype: "INT32", dims: [-1] } },
  } as const;
  const started = { count: 0 };
  const start = async (): Promise<string> => {
    let total = 0;
    const sum = defineModel({
      ...tensors,
      config: { sequenceBatching: { maxSequenceIdleMicroseconds: 600_000_000 } },
      execute: ({ inputs }) => ({ OUT: Int32Array.of((total += inputs.IN.data[0]!)) }),
    });
    const stuck = defineModel({
      ...tensors,
      concurrency: 1000,
      async execute({ inputs }, { signal }) {
        started.count++;
        await once(signal, "abort");
        return { OUT: inputs.IN };
      },
    });
    const server = await serve({ models: { sum, stuck }, allowHttp: false, allowMetrics: false, exitTimeoutMs: 0 });
    onTestFinished(() => server.close());
    return server.grpcAddress;
  };
  return { ...(await tcpProxy(await start(), await start())), started };
}

const step = (client: GrpcClient, value: number, options = {}) =>
  client.infer("sum", ints(value), { sequence: { id: 7, start: value === 1 }, ...options }).then(first);

onEachChannel((connect, channel) => {
  describe.each([false, true])("with reuseStreams %s", (reuseStreams) => {
    test("a connection that has gone silent is replaced after a few timeouts", async () => {
      const proxy = await tcpProxy((await startServer()).address);
      const client = connect(proxy.address, { reuseStreams });
      await client.infer("echo", ints(1));
      proxy.goSilent();
      for (let count = 0; count < 3; count++)
        expect((await failure(client.infer("echo", ints(2), { timeoutMs: 200 }))).code).toBe("DEADLINE_EXCEEDED");
      expect([first(await client.infer("echo", ints(3))), proxy.sockets.length]).toEqual([3, 2]);
    });

    test("a sequence keeps its connection while 700 other calls are cancelled, and through compressed steps", async () => {
      const proxy = await twoServers();
      const client = connect(proxy.address, { reuseStreams });
      expect(await step(client, 1)).toBe(1);
      const abort = new AbortController();
      const others = Array.from({ length: 700 }, () =>
        failure(client.infer("stuck", ints(0), { signal: abort.signal })),
      );
      await vi.waitFor(() => expect(proxy.started.count).toBe(700), EVENTUALLY);
      abort.abort();
      await Promise.all(others);
      expect(await step(client, 10)).toBe(11);
      expect(await step(client, 100, { compression: "gzip" })).toBe(111);
      expect(await step(client, 1000, { compression: "deflate" })).toBe(1111);
    });
  });

  test("a step is compressed only if it asks to be", async () => {
    const sizes: number[] = [];
    const peer = await scripted((call, message) => (sizes.push(message.length), call.end(3, "seen")));
    const client = connect(peer.address);
    const big = { IN: tensor(new Int32Array(10_000)) };
    await failure(client.infer("m", big, { sequence: { id: 1, start: true } }));
    await failure(client.infer("m", big, { sequence: { id: 1 }, compression: "gzip" }));
    expect([sizes[0]! > 40_000, sizes[1]! < 1000, peer.sessions.length]).toEqual([true, true, 1]);
  });

  test("a sequence stays on its connection when other sequences' steps time out on a slow model", async () => {
    const client = connect((await twoServers()).address);
    await step(client, 1);
    for (const id of [1, 2, 3, 4])
      await failure(client.infer("stuck", ints(0), { sequence: { id, start: true }, timeoutMs: 200 }));
    expect(await step(client, 10)).toBe(11);
  });

  test("a sequence whose connection is lost says so, and does not blame expiry", async () => {
    const proxy = await twoServers();
    const client = connect(proxy.address);
    await step(client, 1);
    proxy.sockets[0]!.destroy();
    const message = () => failure(step(client, 10)).then((error) => error.message);
    await expect.poll(message, EVENTUALLY).toMatch(/START flag.*connection that carried its earlier steps was lost/);
    expect(await message()).not.toContain("expired");
    const streamed = await outcome(client.inferStream("sum", ints(10), { sequence: { id: 7, end: true } }));
    expect(String(streamed[0])).toContain("was lost");
  });

  test("sequences leave a connection that answers no health check either", async () => {
    const proxy = await twoServers();
    const client = connect(proxy.address);
    await step(client, 1);
    proxy.goSilent();
    const restart = () => step(client, 1, { timeoutMs: 300 }).then(() => "answered", String);
    await expect.poll(restart, EVENTUALLY).toBe("answered");
  });

  test.each([0, 1, 2, 5])("a call aborted after %i turns, and then close(), leave no socket open", async (turns) => {
    const { address } = await startServer();
    const proxy = await tcpProxy(address);
    for (let count = 0; count < 10; count++) {
      const client = connect(proxy.address);
      const abort = new AbortController();
      const call = client.infer("gated", ints(1), { signal: abort.signal });
      for (let turn = 0; turn < turns; turn++) await nextTurn();
      abort.abort();
      await Promise.all([failure(call), client.close()]);
    }
    // Whatever those clients had still to do comes before this call's answer.
    await connect(address).infer("echo", ints(1));
    await vi.waitFor(() => expect(proxy.sockets.filter((socket) => !socket.destroyed)).toHaveLength(0), 10_000);
  });

  test("calls that a retiring connection did not take are sent again, with retries off", async () => {
    const counts = new Map<unknown, number>();
    const peer = await scripted((call, message) => {
      const { session, id } = call.stream;
      const count = (counts.get(session) ?? 0) + 1;
      counts.set(session, count);
      if (count === 10) session!.goaway(constants.NGHTTP2_NO_ERROR, id);
      if (count <= 10) echo(call, message);
    });
    const client = connect(peer.address, { retry: false });
    const values = Array.from({ length: 60 }, (_, index) => index);
    expect(await Promise.all(values.map((value) => client.infer("m", ints(value)).then(first)))).toEqual(values);
  });

  test("too many pings give an error that names keepAlive", async () => {
    const peer = await scripted(({ stream: { session } }) =>
      session!.once("ping", () =>
        session!.goaway(constants.NGHTTP2_ENHANCE_YOUR_CALM, 0, Buffer.from("too_many_pings")),
      ),
    );
    const error = await failure(connect(peer.address, { keepAlive: { timeMs: 5 } }).infer("m", ints(1)));
    expect(error.message).toMatch(/^UNAVAILABLE: .*raise keepAlive\.timeMs/);
  });

  test("a ping that gets no answer fails the calls on its connection", async () => {
    const { address, event } = await startServer();
    const proxy = await tcpProxy(address);
    const client = connect(proxy.address, { keepAlive: { timeMs: 20, timeoutMs: 1000 }, retry: false });
    const call = failure(client.infer("gated", ints(1)));
    await event("started 1").promise;
    proxy.goSilent();
    expect((await call).message).toMatch(channel === "http2" ? /was lost \(a keepAlive ping/ : /was lost/);
  });

  test.each(["inferStream", "reuseStreams"])(
    "a Triton that is shutting down passes %s to another replica",
    async (mode) => {
      const stopping = await scripted((call, message) => {
        if (call.method === "ModelConfig") return call.answerConfig();
        if (call.method !== "ModelStreamInfer") return call.end(14, SHUTTING_DOWN);
        const refusal = { model: "", version: "", id: requestIn(message).id, parameters: {}, outputs: {} };
        return call.write(
          frame(encodeStreamReply(refusal, { error: new InferenceError("UNAVAILABLE", SHUTTING_DOWN) })),
        );
      });
      const run = (client: GrpcClient) =>
        mode === "inferStream"
          ? outcome(client.inferStream("echo", ints(4)))
          : client.infer("echo", ints(4)).then(
              (response) => [first(response)],
              (error: unknown) => [error],
            );
      const reuseStreams = mode === "reuseStreams";
      expect(await run(connect(stopping.address, { reuseStreams, retry: false }))).toMatchObject([
        { code: "UNAVAILABLE", delivery: "not-run" },
      ]);
      const both = connect([stopping.address, (await startServer()).address], { reuseStreams });
      expect(await Promise.all([run(both), run(both)])).toEqual([[4], [4]]);
    },
  );
});

test("on http2, attempts to reach a server that keeps failing are spaced out", async () => {
  const gone = await scripted(echo);
  await gone.close();
  const client = connectWith(gone.address, { channel: "http2", retry: false });
  const startMs = performance.now();
  for (let count = 0; count < 8; count++) await failure(client.infer("m", ints(1)));
  // The pauses after the third failure and the next four are at least 5, 10, 20, 40 and 80 ms.
  expect(performance.now() - startMs).toBeGreaterThan(100);
});
