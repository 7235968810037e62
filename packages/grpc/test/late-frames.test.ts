import { setTimeout as sleep } from "node:timers/promises";
import { encodeInferResponse } from "@x/protocol/grpc";
import { expect, test, vi } from "vitest";
import { echoOf, failure, first, frame, ints, onEachChannel, requestIn, scripted } from "./support.js";
import { tcpProxy } from "./tcp-proxy.js";

const HAS_THE_FAULT = /^1\.6[78]\./.test(process.versions["nghttp2"]!);
const EVENTUALLY = { timeout: 30_000, interval: 1 };

/** One-byte DATA frames. */
function dataFrames(streamId: number, count: number): Buffer {
  const one = Buffer.from([0, 0, 1, 0, 0, 0, 0, 0, streamId, 0]);
  return Buffer.alloc(count * one.length, one);
}

onEachChannel((connect) => {
  /** One call waits for the server, and another is cancelled and then gets `count` frames. */
  async function cancelBesideAnother(count: number) {
    const answers: (() => void)[] = [];
    const peer = await scripted((call, message) => {
      answers.push(() => call.write(frame(encodeInferResponse(echoOf(requestIn(message))))).end());
    });
    const proxy = await tcpProxy(peer.address);
    const client = connect(proxy.address);
    const bystander = client.infer("m", ints(1));
    await vi.waitFor(() => expect(answers).toHaveLength(1), EVENTUALLY);
    const abort = new AbortController();
    const cancelled = failure(client.infer("m", ints(2), { signal: abort.signal }));
    await vi.waitFor(() => expect(answers).toHaveLength(2), EVENTUALLY);
    const { stream } = peer.calls[1]!;
    abort.abort();
    await Promise.all([cancelled, new Promise((resolve) => stream.once("close", resolve))]);
    proxy.sockets[0]!.write(dataFrames(3, count));
    return { client, bystander, answers, proxy };
  }

  test("a flood of frames for a cancelled call leaves no other call waiting for ever", async () => {
    const { client, bystander, answers } = await cancelBesideAnother(1100);
    answers[0]!();
    if (HAS_THE_FAULT) {
      const details = expect.stringContaining("update to a Node with nghttp2 1.69");
      expect(await failure(bystander)).toMatchObject({ code: "UNAVAILABLE", delivery: "unknown", details });
    } else {
      expect(first(await bystander)).toBe(1);
    }

    const next = client.infer("m", ints(3));
    await vi.waitFor(() => expect(answers).toHaveLength(3), EVENTUALLY);
    answers[2]!();
    expect(first(await next)).toBe(3);
  });

  test("a server that answers nothing for a while after a cancellation keeps its calls", async () => {
    const { bystander, answers, proxy } = await cancelBesideAnother(10);
    await sleep(HAS_THE_FAULT ? 8000 : 0);
    answers[0]!();
    expect([first(await bystander), proxy.sockets.length]).toEqual([1, 1]);
  });
});
