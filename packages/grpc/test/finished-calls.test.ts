import { Readable } from "node:stream";
import { expect, onTestFinished, test, vi } from "vitest";
import { connect, ints, startServer } from "./support.js";

test("on both sides, a finished call's HTTP/2 stream has no listener left to hold the call", async () => {
  const { address } = await startServer();
  const listen = vi.spyOn(Readable.prototype, "on");
  onTestFinished(() => listen.mockRestore());

  await connect(address, { channel: "http2" }).infer("echo", ints(1));

  const streams = [...new Set(listen.mock.contexts as Readable[])].filter((stream) => "rstCode" in stream);
  expect(streams).toHaveLength(2);
  await vi.waitFor(() => expect(streams.map((stream) => stream.eventNames())).toEqual([[], []]), 10_000);
});
