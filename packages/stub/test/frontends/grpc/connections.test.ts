import { once } from "node:events";
import { connect as connectHttp2 } from "node:http2";
import { connect as connectTcp, createServer, type Socket } from "node:net";
import { gzipSync } from "node:zlib";
import { InferenceError, tensor } from "@x/protocol";
import { encodeInferRequest, METHOD_PATHS, STREAM_INFER_PATH } from "@x/protocol/grpc";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { selfSigned } from "../../../../../tools/certificates.js";
import { listen, portOf } from "../../../../../tools/ports.js";
import {
  connect,
  failure,
  first,
  frame,
  ints,
  onEachChannel,
  outcome,
  startServer,
} from "../../../../grpc/test/support.js";
import { Account } from "../../../src/budget/account.js";
import { awaitOpening } from "../../../src/frontends/grpc/opening.js";
import { call } from "./support.js";

const MIB = 1024 * 1024;
const request = (model: string, id: string, inputs = ints(1)) =>
  frame(encodeInferRequest({ model, version: "", id, parameters: {}, inputs }));
const ofBytes = (bytes: number) => ({ IN: tensor(new Int32Array(bytes / 4).fill(5)) });

describe("connections", () => {
  test.each([
    ["sends nothing", "", false],
    ["stops inside its opening", "PRI * HTTP", false],
    ["never starts its TLS handshake", "", true],
  ])("one that %s is closed", async (_, bytes, secure) => {
    const { address } = await startServer({ limits: { receiveTimeoutMs: 50 }, tls: secure ? selfSigned() : undefined });
    const socket = connectTcp(portOf(address), "127.0.0.1").resume();
    socket.write(bytes);
    await once(socket, "close");
    expect(socket.bytesRead).toBe(0);
  });

  test("one that makes no call is asked to leave, and one that has made a call may idle", async () => {
    const { address } = await startServer({ limits: { receiveTimeoutMs: 1000 } });
    const used = call(address, METHOD_PATHS.infer);
    used.stream.end(request("echo", ""));
    await used.result;
    await once(connectHttp2(`http://${address}`), "close");
    expect(used.session.closed).toBe(false);
  });

  test("maxConnectionAgeMs asks a client to reconnect, and the grace period ends what is left", async () => {
    const { address, event } = await startServer({ grpc: { maxConnectionAgeMs: 500, maxConnectionAgeGraceMs: 20 } });
    const { session, stream } = call(address, METHOD_PATHS.infer);
    stream.end(request("gated", ""));
    expect((await once(session, "goaway"))[0]).toBe(0);
    await event("aborted 1").promise;
  });

  test("the server pings, and cuts a client that does not answer", async () => {
    const { address } = await startServer({ grpc: { keepAliveTimeMs: 10, keepAliveTimeoutMs: 10 } });
    const socket = connectTcp(portOf(address), "127.0.0.1");
    socket.write(
      Buffer.concat([Buffer.from("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), Buffer.from("000000040000000000", "hex")]),
    );
    const received = Buffer.concat(await socket.toArray());
    expect(received.includes(Buffer.from("000008060000000000", "hex"))).toBe(true);
  });

  test("a call on a connection over maxConnections is told so", async () => {
    const { address } = await startServer({ limits: { maxConnections: 1 } });
    await connect(address).infer("echo", ints(1));
    expect(await failure(connect(address, { retry: false }).infer("echo", ints(1)))).toMatchObject({
      code: "RESOURCE_EXHAUSTED",
      delivery: "not-run",
      message: expect.stringContaining("maxConnections"),
    });
  });
});

describe("what is not a call of ours", () => {
  test.each([
    ["an unknown method", "/inference.GRPCInferenceService/Other", {}, request("echo", ""), "UNIMPLEMENTED", /Other/],
    [
      "a timeout with no unit",
      METHOD_PATHS.infer,
      { "grpc-timeout": "5" },
      request("echo", ""),
      "INVALID_ARGUMENT",
      /grpc-timeout/,
    ],
    [
      "an unknown encoding",
      METHOD_PATHS.infer,
      { "grpc-encoding": "br" },
      Buffer.of(1, 0, 0, 0, 1, 0),
      "UNIMPLEMENTED",
      /'br'/,
    ],
    ["no encoding", METHOD_PATHS.infer, {}, frame(gzipSync("")).fill(1, 0, 1), "INVALID_ARGUMENT", /grpc-encoding/],
    [
      "damaged gzip",
      STREAM_INFER_PATH,
      { "grpc-encoding": "gzip" },
      Buffer.of(1, 0, 0, 0, 2, 7, 7),
      "INVALID_ARGUMENT",
      /gzip/,
    ],
  ])("%s is refused, and says why", async (_, path, headers, bytes, code, reason) => {
    const { stream, result } = call((await startServer()).address, path, headers);
    stream.end(bytes);
    expect(await result).toMatchObject({ code, details: expect.stringMatching(reason) });
  });

  test("another content type gets HTTP 415", async () => {
    const { stream } = call((await startServer()).address, METHOD_PATHS.infer, { "content-type": "text/plain" });
    expect((await once(stream.end(), "response"))[0]).toMatchObject({ ":status": 415 });
  });
});

describe("the budget", () => {
  const limits = { maxInFlightBytes: 16 * MIB };

  test("an upload that does not fit is refused at its prefix, a small call is not, and the room comes back", async () => {
    const { address } = await startServer({ limits });
    const large = request("echo", "", ofBytes(8 * MIB));
    const begin = async () => {
      const upload = call(address, METHOD_PATHS.infer);
      await new Promise((sent) => upload.stream.write(large.subarray(0, 5), sent));
      await new Promise((answered) => upload.session.ping(answered));
      return upload;
    };
    const held = await begin();
    expect(await (await begin()).result).toMatchObject({
      code: "RESOURCE_EXHAUSTED",
      details: expect.stringMatching(/^Server is busy.*maxInFlightBytes/),
    });
    const client = connect(address);
    expect(first(await client.infer("echo", ints(1)))).toBe(1);
    held.session.destroy();
    await expect.poll(() => client.infer("echo", ofBytes(8 * MIB)).then(first, String), { timeout: 30_000 }).toBe(5);
  });

  test("a stream answers the requests before one that is too large, and then ends with the reason", async () => {
    const { address, event } = await startServer({ limits });
    const { stream, result } = call(address, STREAM_INFER_PATH);
    stream.write(Buffer.concat([request("gated", "a"), Buffer.of(0, 2, 0, 0, 0)]));
    await event("started 1").promise;
    event("release").resolve();
    const { code, details, messages } = await result;
    expect([code, details, messages.length]).toEqual([
      "RESOURCE_EXHAUSTED",
      expect.stringContaining("maxInFlightBytes"),
      1,
    ]);
  });
});

onEachChannel((connectOn, channel) => {
  test("a header whose value ends in a space reaches the server", async () => {
    const { server, address } = await startServer({ record: true });
    await connectOn(address).infer("echo", ints(1), { headers: { "x-name": "a b " } });
    expect(server.requests[0]!.headers).toMatchObject({ "x-name": "a b" });
  });

  test("a caller that is cut off for not reading gets an error, and the server gets its memory back", async () => {
    const send = vi.spyOn(Account.prototype, "send");
    onTestFinished(() => send.mockRestore());
    const client = connectOn((await startServer()).address);
    const responses = client.inferStream("flood", ints(400));
    await responses.next();
    const account = send.mock.contexts[0] as Account;
    account.cutOff(new InferenceError("RESOURCE_EXHAUSTED", "the memory is needed"));
    expect(String((await outcome(responses)).at(-1))).toMatch(/UNAVAILABLE.*stopped reading replies/);
    await expect.poll(() => account.budget.bytes, { timeout: 30_000 }).toBe(0);
    expect(first(await client.infer("echo", ints(1)))).toBe(1);
  });

  test("a large upload that is refused early gets the server's reason", async () => {
    const { address } = await startServer({ limits: { maxMessageBytes: MIB } });
    const client = connectOn(address, { retry: false });
    expect((await failure(client.infer("echo", ofBytes(12 * MIB)))).message).toContain("maxMessageBytes");
    expect(String((await outcome(client.inferStream("echo", ofBytes(12 * MIB))))[0])).toContain("maxMessageBytes");
    expect(first(await client.infer("echo", ints(1)))).toBe(1);
  });

  test.each([false, true])("more than the sockets hold passes both ways at once (TLS: %s)", async (secure) => {
    const flowControlWindowBytes = 32 * MIB;
    const identity = secure ? selfSigned() : undefined;
    const { address, event } = await startServer({ grpc: { flowControlWindowBytes }, tls: identity });
    const client = connectOn(address, { flowControlWindowBytes, ...(identity && { tls: { ca: identity.cert } }) });
    const download = client.infer("gated", ofBytes(15 * MIB));
    await event("started 5").promise;
    event("release").resolve();
    const upload = client.infer("echo", ofBytes(15 * MIB));
    expect([first(await download), first(await upload)]).toEqual([5, 5]);
  });

  test("the server reads on while its writes are blocked only for grpc-js, which cannot do so itself", async () => {
    const listener = createServer();
    onTestFinished(() => void listener.close());
    const client = connectOn(await listen(listener), { retry: false });
    const refused = failure(client.infer("echo", ints(1)));
    const [socket] = (await once(listener, "connection")) as [Socket];
    const connection = await new Promise((resolve) => awaitOpening(socket, MIB, resolve));
    expect(connection !== socket).toBe(channel === "grpc-js");
    socket.destroy();
    await refused;
  });
});
