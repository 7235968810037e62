import { credentials } from "@grpc/grpc-js";
import { expect, test } from "vitest";
import { GrpcClient, tensor } from "../src/index.js";
import { connect, failure, first, ints, scripted, startServer } from "./support.js";

const badTls = { cert: "-----BEGIN CERTIFICATE-----", key: "-----BEGIN KEY-----" };

test.each([
  [{ reuseStream: true }, /did you mean reuseStreams/],
  [{ reuseStreams: "yes" }, /reuseStreams must be true or false/],
  [{ keepAlive: { time: 5 } }, /did you mean timeMs/],
  [{ flowControlWindowBytes: 2 ** 31 }, /below 2\^31/],
  [{ credentials: {} }, /ChannelCredentials/],
  [{ tls: badTls }, /TLS certificate or key/],
  [{ channel: "h2" }, /channel must be "grpc-js" or "http2"/],
  [{ channel: "http2", tls: badTls }, /TLS certificate or key/],
  [{ channel: "http2", channelOptions: {} }, /channelOptions is for grpc-js/],
  [{ channel: "http2", credentials: credentials.createInsecure() }, /credentials is for grpc-js.*use tls/],
])("the options %j are refused", (options, message) => {
  expect(() => new GrpcClient("127.0.0.1:1", options as object)).toThrow(message);
});

test("grpc-js is the default, and takes channel options and credentials", async () => {
  const sizes: number[] = [];
  const peer = await scripted((call, message) => (sizes.push(message.length), call.end(3, "seen")));
  const options = {
    credentials: credentials.createInsecure(),
    channelOptions: { "grpc.primary_user_agent": "mine", "grpc.default_compression_algorithm": 2 },
  };
  const big = { IN: tensor(new Int32Array(10_000).fill(4)) };
  await failure(connect(peer.address, options).infer("m", big));
  expect(peer.calls[0]!.headers["user-agent"]).toMatch(/^mine grpc-node-js/);
  expect(sizes[0]).toBeLessThan(1000);
  const client = connect((await startServer()).address, options);
  expect([first(await client.infer("echo", big)), first(await client.infer("echo", ints(1)))]).toEqual([4, 1]);
});
