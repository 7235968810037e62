import { subscribe, unsubscribe } from "node:diagnostics_channel";
import type { Socket } from "node:net";
import { deferred } from "@x/protocol/internal";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { tensor } from "../src/index.js";
import { connect, failure, httpServer, rawReply, replyBody, sameBytes, send, tcpServer, WAIT } from "./support.js";

/** More than loopback's socket buffers hold. */
const BYTES = 32 << 20;

/** The distinct blocks of memory behind the chunks that undici reports on a channel. */
function watchChunks(channel: string): Set<ArrayBufferLike> {
  const blocks = new Set<ArrayBufferLike>();
  const listener = (message: unknown) => void blocks.add((message as { chunk: Uint8Array }).chunk.buffer);
  subscribe(channel, listener);
  onTestFinished(() => void unsubscribe(channel, listener));
  return blocks;
}

/** Counts the bytes that Buffer's allocators hand out from now on. */
function watchAllocations(): () => number {
  const spies = (["alloc", "allocUnsafe", "allocUnsafeSlow", "concat"] as const).map((name) => vi.spyOn(Buffer, name));
  onTestFinished(() => spies.forEach((spy) => spy.mockRestore()));
  return () => spies.flatMap((spy) => spy.mock.results).reduce((sum, { value }) => sum + (value as Buffer).length, 0);
}

describe("tensor-sized allocations in a round trip", () => {
  test.each([
    [1, false],
    [0, true],
  ])("are %i (into: %s)", async (count, useInto) => {
    const [input, output] = [new Uint8Array(BYTES).fill(1), new Uint8Array(BYTES).fill(2)];
    const into = useInto ? new Uint8Array(BYTES) : undefined;
    const reply = replyBody({ Y: tensor(output) });
    const client = connect(
      await httpServer((request, response) => request.resume().on("end", () => send(response, reply))),
    );
    const sent = watchChunks("undici:request:bodyChunkSent");
    const received = watchChunks("undici:request:bodyChunkReceived");
    const allocated = watchAllocations();

    const { outputs } = await client.infer("m", { X: tensor(input) }, { outputs: { Y: { into } } });

    expect(Math.round(allocated() / BYTES)).toBe(count);
    expect(sent.has(input.buffer)).toBe(true);
    expect([...received].reduce((sum, block) => sum + block.byteLength, 0)).toBeLessThan(BYTES / 16);
    expect(outputs["Y"]!.data === into).toBe(useInto);
    expect(sameBytes(outputs["Y"]!.data, output)).toBe(true);
  });
});

describe("once a call has settled", () => {
  test.each(["an abort", "an early refusal"])("by %s, its input is not read", async (ending) => {
    const stalled = deferred<Socket>();
    const client = connect(await tcpServer((socket) => stalled.resolve(socket.pause())));
    const controller = new AbortController();
    const input = new Uint8Array(BYTES);
    const call = failure(client.infer("m", { X: tensor(input) }, { signal: controller.signal }));
    const socket = await stalled.promise;
    if (ending === "an abort") controller.abort();
    else socket.write('HTTP/1.1 400 Bad Request\r\ncontent-length: 14\r\n\r\n{"error":"no"}');
    expect((await call).code).toBe(ending === "an abort" ? "CANCELLED" : "INVALID_ARGUMENT");

    input.fill(0xff);
    let leaked = false;
    socket.on("data", (chunk) => (leaked ||= chunk.includes(0xff))).resume();
    await new Promise((resolve) => socket.once("close", resolve));
    expect(leaked).toBe(false);
  });

  test("its into array is not written", async () => {
    const reply = rawReply({ Y: tensor(new Uint8Array(1000).fill(7)) });
    const arrived = deferred<Socket>();
    const client = connect(await tcpServer(arrived.resolve));
    const controller = new AbortController();
    const into = new Uint8Array(1000);
    const call = failure(client.infer("m", {}, { signal: controller.signal, outputs: { Y: { into } } }));
    const socket = await arrived.promise;
    socket.write(reply.subarray(0, -500));
    await vi.waitFor(() => expect(into[499]).toBe(7), WAIT);
    socket.write(reply.subarray(-500));
    controller.abort();
    await Promise.all([call, new Promise((resolve) => socket.once("close", resolve))]);
    expect(into[500]).toBe(0);
  });
});
