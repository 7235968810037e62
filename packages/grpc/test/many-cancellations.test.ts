import { once } from "node:events";
import { connect as connectHttp2 } from "node:http2";
import { encodeInferRequest, ResetBudget, STREAM_INFER_PATH } from "@x/protocol/grpc";
import { expect, onTestFinished, test, vi } from "vitest";
import { onEachChannel, first, frame, ints, requestIn, scripted, startServer } from "./support.js";

// Well past the 1,000 at which Node cuts a connection.
const CANCELLATIONS = 2000;

test("a budget runs out only when cancellations outrun 33 a second", () => {
  const spentAt = (gapMs: number) => {
    const budget = new ResetBudget("client");
    return Array.from({ length: 5000 }, (_, index) => budget.spend(index * gapMs)).indexOf(true);
  };
  expect([spentAt(0), spentAt(10), spentAt(31)]).toEqual([399, 596, -1]);
});

onEachChannel((connect) => {
  test("a client that cancels many calls loses no other call, and closes the connections that it leaves", async () => {
    const peer = await scripted((call, message) => call.reply(requestIn(message), { final: false }));
    const client = connect(peer.address, { retry: false });
    const bystander = client.inferStream("m", ints(7))[Symbol.asyncIterator]();
    await bystander.next();

    for (let index = 0; index < CANCELLATIONS; index++) {
      for await (const response of client.inferStream("m", ints(index))) {
        expect(first(response)).toBe(index);
        break;
      }
    }

    peer.calls[0]!.reply({ model: "m", version: "", id: "", parameters: {}, inputs: ints(8) }, { final: true }).end();
    expect(first((await bystander.next()).value)).toBe(8);
    expect((await bystander.next()).done).toBe(true);
    await vi.waitFor(() => expect(peer.sessions.slice(0, -1).every((session) => session.destroyed)).toBe(true), 10_000);
  });
});

test("another client that cancels many calls at once is told to reconnect, and its other call is answered", async () => {
  const { address, event } = await startServer();
  const session = connectHttp2(`http://${address}`);
  onTestFinished(() => session.destroy());
  const open = (model: string, ...values: number[]) => {
    const abort = new AbortController();
    const headers = { ":method": "POST", ":path": STREAM_INFER_PATH, "content-type": "application/grpc" };
    const stream = session.request(headers, { signal: abort.signal }).on("error", () => undefined);
    stream.write(frame(encodeInferRequest({ model, version: "", id: "", parameters: {}, inputs: ints(...values) })));
    return { stream, abort };
  };
  const bystander = open("gated", 7).stream.end().resume();
  const trailers = once(bystander, "trailers");
  const calls = Array.from({ length: CANCELLATIONS }, () => open("echo", 1));
  await Promise.all(calls.map(({ stream }) => once(stream, "data")));

  const goaway = once(session, "goaway");
  for (const { abort } of calls) abort.abort();
  expect((await goaway)[0]).toBe(0);
  event("release").resolve();
  expect((await trailers)[0]).toMatchObject({ "grpc-status": "0" });
});
