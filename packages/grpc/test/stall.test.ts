import { once } from "node:events";
import { createServer } from "node:http2";
import type { AddressInfo } from "node:net";
import { tensor } from "@x/protocol";
import { encodeInferResponse, SpareFrames } from "@x/protocol/grpc";
import { expect, onTestFinished, test } from "vitest";
import { connect, ints } from "./support.js";

const WINDOW_BYTES = 64 * 1024 * 1024;
// More than the sockets hold.
const ELEMENTS = 3 * 1024 * 1024;

test("a client and a server on Node that both write more than the sockets hold do not wait for each other", async () => {
  let outputs = { OUT: tensor(Int32Array.of(1)) };
  const server = createServer({ settings: { initialWindowSize: WINDOW_BYTES }, maxSessionMemory: 1024 })
    .on("session", (session) => session.setLocalWindowSize(WINDOW_BYTES))
    .on("stream", (stream) => {
      // It answers before it has read the request, as a server does that is busy with an earlier call's reply.
      stream.respond({ ":status": 200, "content-type": "application/grpc" }, { waitForTrailers: true });
      stream.write(
        encodeInferResponse({ model: "m", version: "1", id: "", parameters: {}, outputs }).toFrame(new SpareFrames()),
      );
      stream.on("wantTrailers", () => stream.sendTrailers({ "grpc-status": "0" }));
      stream.on("end", () => stream.end()).resume();
    });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  const client = connect(`127.0.0.1:${(server.address() as AddressInfo).port}`, {
    channel: "http2",
    flowControlWindowBytes: WINDOW_BYTES,
  });
  await client.infer("m", ints(1));

  const data = Int32Array.from({ length: ELEMENTS }, (_, index) => index);
  outputs = { OUT: tensor(data) };
  const reply = (await client.infer("m", { IN: tensor(data) })).outputs["OUT"]!.data as Int32Array;
  expect(Buffer.compare(Buffer.from(reply.buffer, reply.byteOffset, reply.byteLength), Buffer.from(data.buffer))).toBe(
    0,
  );
});
