import { once } from "node:events";
import { buffer } from "node:stream/consumers";
import { setImmediate } from "node:timers/promises";
import { type InferenceError, type InferResponse, tensor } from "@x/protocol";
import { deferred } from "@x/protocol/internal";
import { describe, expect, test, vi } from "vitest";
import type { ServerCall } from "@x/runtime/internal";
import { INFER, rawPost, readToClose, respond, SIMPLE, start, STREAM } from "./support.js";

const WAIT = { timeout: 30_000 };
const text = (value: string): InferResponse => respond({ text: tensor([value]) });
const untilCancelled = ({ cancellation }: ServerCall) =>
  new Promise<never>((_, reject) => cancellation.onCancel(reject));

describe("a lost caller", () => {
  test("cancels every call on its connection, pipelined ones included", async () => {
    const calls: ServerCall[] = [];
    const server = await start({ infer: (_, call) => (calls.push(call), untilCancelled(call)) });
    const socket = await server.socket();
    socket.write(rawPost(INFER, SIMPLE).repeat(2));
    await vi.waitFor(() => expect(calls).toHaveLength(2), WAIT);
    socket.destroy();
    await vi.waitFor(
      () => expect(calls.map((call) => call.cancellation.reason?.code)).toEqual(["CANCELLED", "CANCELLED"]),
      WAIT,
    );
  });

  test.each([0, 1])("cancels a stream after %i tokens, and frees its place", async (count) => {
    const waiting = deferred();
    const cancelled = deferred<InferenceError>();
    const server = await start(
      {
        async *stream({ id }, call) {
          if (id || count > 0) yield text("a");
          if (id) return;
          call.cancellation.onCancel(cancelled.resolve);
          waiting.resolve();
          await untilCancelled(call);
        },
      },
      { limits: { maxOpenStreams: 1 } },
    );
    const socket = await server.socket();
    socket.write(rawPost(STREAM, "{}"));
    await waiting.promise;
    expect((await server.send(STREAM, '{"id":"second"}')).text).toContain("limits.maxOpenStreams");
    socket.destroy();
    expect((await cancelled.promise).code).toBe("CANCELLED");
    expect((await server.send(STREAM, '{"id":"third"}')).status).toBe(200);
  });

  test("is what an injected fault makes of one", async () => {
    const server = await start({ infer: (_, call) => (call.dropConnection?.(), untilCancelled(call)) });
    await expect(server.send(INFER, SIMPLE)).rejects.toMatchObject({ code: "ECONNRESET" });
  });
});

test("a reader that stalls holds the model back, and then gets everything", async () => {
  const total = 1000;
  const piece = text("x".repeat(65_536));
  let sent = 0;
  const server = await start({
    async *stream() {
      for (; sent < total; sent++) yield piece;
    },
  });
  const response = await server.open(STREAM, "{}");
  // A model that nothing holds back sends at least one piece in each turn of the event loop.
  for (let turn = 0; turn < total * 2; turn++) await setImmediate();
  expect(sent).toBeLessThan(total / 2);
  let events = 0;
  for await (const chunk of response) events += String(chunk).split("}").length - 1;
  expect(events).toBe(total);
});

describe("what is not a request", () => {
  test.each([
    ["\x00\x01garbage\r\n\r\n", "400", "not valid HTTP"],
    ["PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "400", "gRPC"],
    [`POST ${INFER} HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\nzz\r\n`, "400", "not valid HTTP"],
    [`GET /v2 HTTP/1.1\r\nx: ${"y".repeat(20_000)}\r\n\r\n`, "431", "headers are over the limit"],
  ])("is answered (%#), and the server goes on", async (bytes, status, phrase) => {
    const server = await start();
    const socket = await server.socket();
    socket.write(bytes);
    expect(await readToClose(socket)).toMatch(new RegExp(`^HTTP/1.1 ${status}.*${phrase}`, "s"));
    expect((await server.send(INFER, SIMPLE)).status).toBe(200);
  });

  test.each(["", "POST /v2", rawPost(INFER, "{", 100)])("a sender that stops at %j is cut off", async (bytes) => {
    const socket = await (await start({}, { limits: { receiveTimeoutMs: 50 } })).socket();
    socket.write(bytes);
    expect(await readToClose(socket)).toMatch(/^HTTP\/1.1 408.*limits.receiveTimeoutMs/s);
  });
});

describe("draining", () => {
  test("answers the call in flight, and waits for no idle or silent connection", async () => {
    const started = deferred();
    const answer = deferred<InferResponse>();
    const server = await start({ infer: () => (started.resolve(), answer.promise) });
    const [idle, silent] = [await server.socket(), await server.socket()];
    idle.write("GET /v2/health/live HTTP/1.1\r\n\r\n");
    await once(idle, "data");
    const reply = server.send(INFER, SIMPLE);
    await started.promise;
    const silentClosed = readToClose(silent);
    const drained = server.drain();
    await readToClose(idle);
    answer.resolve(text("a"));
    expect(await reply).toMatchObject({ status: 200, headers: { connection: "close" } });
    await Promise.all([drained, silentClosed]);
    await expect(server.send("/v2")).rejects.toMatchObject({ code: "ECONNREFUSED" });
  });

  test("lets a large reply that is still being flushed arrive whole", async () => {
    const byteSize = 32 << 20;
    const server = await start({ infer: () => respond({ Y: tensor(new Uint8Array(byteSize)) }) });
    const response = await server.open(INFER, '{"inputs":[],"parameters":{"binary_data_output":true}}');
    const drained = server.drain();
    expect((await buffer(response)).length).toBeGreaterThan(byteSize);
    await drained;
  });

  test("ends at once when the connections are cut", async () => {
    const started = deferred();
    const server = await start({ infer: (_, call) => (started.resolve(), untilCancelled(call)) });
    const reply = server.send(INFER, SIMPLE).catch((error: unknown) => error);
    await started.promise;
    const drained = server.drain();
    server.destroy();
    await drained;
    expect(await reply).toMatchObject({ code: "ECONNRESET" });
  });
});

test("a port that is taken is an error that names it", async () => {
  const { port } = await start();
  await expect(start({}, { port })).rejects.toThrow(`cannot listen for HTTP on 127.0.0.1:${port}`);
});
