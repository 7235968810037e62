import { once } from "node:events";
import { constants } from "node:http2";
import { bytesOf } from "@x/protocol/internal";
import { encodeInferResponse } from "@x/protocol/grpc";
import { RepositoryModelLoadRequest, ServerMetadataResponse } from "@x/protocol/messages";
import { describe, expect, test, vi } from "vitest";
import { selfSigned } from "../../../tools/certificates.js";
import { tensor } from "../src/index.js";
import {
  onEachChannel,
  echoOf,
  failure,
  first,
  frame,
  ints,
  requestIn,
  scripted,
  type ScriptedCall,
  startServer,
} from "./support.js";

const echoFrame = (message: Uint8Array) => frame(encodeInferResponse(echoOf(requestIn(message))));
const echo = (call: ScriptedCall, message: Uint8Array) => call.write(echoFrame(message)).end();

onEachChannel((connect, channel) => {
  describe("calls", () => {
    test("34 MB goes each way with default options", async () => {
      const data = new Int32Array(8_500_000).map((_, index) => index);
      const { outputs } = await connect((await startServer()).address).infer("echo", { IN: tensor(data) });
      const { buffer, byteOffset, byteLength } = outputs["OUT"]!.data as Int32Array;
      expect(Buffer.from(buffer, byteOffset, byteLength).equals(Buffer.from(data.buffer))).toBe(true);
    });

    test.each([false, true])(
      "large calls that share a connection, some aborted, keep their own bytes (reuseStreams: %s)",
      async (reuseStreams) => {
        const client = connect((await startServer()).address, { reuseStreams });
        const results = await Promise.all(
          Array.from({ length: 12 }, async (_, lane) => {
            const kept: [Int32Array, Int32Array][] = [];
            for (let round = 0; round < 4; round++) {
              const data = new Int32Array(20_000 + 9001 * lane + round).map((_, index) => index * lane + round);
              const call = client.infer(
                "echo",
                { IN: tensor(data) },
                lane % 4 === 0 ? { signal: AbortSignal.timeout(round) } : {},
              );
              const response = lane % 4 === 0 ? await call.catch(() => undefined) : await call;
              if (response) kept.push([data, response.outputs["OUT"]!.data as Int32Array]);
            }
            return kept;
          }),
        );
        expect(results.flat().length).toBeGreaterThanOrEqual(36);
        for (const [sent, got] of results.flat()) expect(Buffer.compare(bytesOf(sent), bytesOf(got))).toBe(0);
      },
    );

    test.each(["gzip", "deflate"] as const)(
      "%s is used for the call that asks for it, and no other",
      async (compression) => {
        const big = { IN: tensor(new Int32Array(100_000).fill(4)) };
        expect(first(await connect((await startServer()).address).infer("echo", big, { compression }))).toBe(4);
        const sizes: number[] = [];
        const peer = await scripted((call, message) => (sizes.push(message.length), call.end(3, "seen")));
        const client = connect(peer.address);
        await failure(client.infer("m", big, { compression }));
        await failure(client.infer("m", big));
        expect(peer.calls.map(({ headers }) => headers["grpc-encoding"])).toEqual([compression, undefined]);
        expect(sizes[0]).toBeLessThan(sizes[1]! / 50);
      },
    );

    test("headers, the deadline and the window reach the server", async () => {
      const peer = await scripted(echo);
      const client = connect(peer.address, { flowControlWindowBytes: 1 << 20 });
      await client.infer("m", ints(1), { headers: { "X-Team": "a ", "id-bin": "AP8=" }, timeoutMs: 50_000 });
      const { headers } = peer.calls[0]!;
      expect(headers).toMatchObject({
        "x-team": "a",
        "id-bin": "AP8=",
        ":path": "/inference.GRPCInferenceService/ModelInfer",
      });
      expect(headers["grpc-timeout"]).toMatch(/^[1-5]\d{4}m$/);
      expect(peer.sessions[0]!.remoteSettings.initialWindowSize).toBe(1 << 20);
      await client.infer("m", ints(2));
      expect(peer.sessions[0]!.state.remoteWindowSize).toBeCloseTo((channel === "http2" ? 2 : 1) << 20, -3);
    });

    test("keepAlive sends pings", async () => {
      const peer = await scripted(echo);
      await connect(peer.address, { keepAlive: { timeMs: 10, permitWithoutCalls: true } }).infer("m", ints(1));
      await expect(once(peer.sessions[0]!, "ping")).resolves.toHaveLength(1);
    });

    test("a call that is aborted at once never runs, and leaves its inputs alone", async () => {
      const seen: unknown[] = [];
      const peer = await scripted(
        (call, message) => (seen.push(requestIn(message).inputs["IN"]!.data[0]), echo(call, message)),
      );
      const client = connect(peer.address);
      await client.infer("m", ints(1));
      const controller = new AbortController();
      const aborted = failure(
        client.infer("m", { IN: tensor(new Int32Array(1000).fill(2)) }, { signal: controller.signal }),
      );
      controller.abort();
      expect((await aborted).code).toBe("CANCELLED");
      await client.infer("m", ints(3));
      expect(seen).toEqual([1, 3]);
    });

    test.each([
      ["Triton", [], { repositoryName: "", modelName: "m" }],
      ["KServe", ["model_repository_extension"], { repositoryName: "m", modelName: "" }],
    ])("loadModel puts the name where %s has it", async (_, extensions, expected) => {
      const loads: unknown[] = [];
      const peer = await scripted((call, message) => {
        if (call.method === "RepositoryModelLoad") loads.push(RepositoryModelLoadRequest.decode(message));
        call.write(frame(ServerMetadataResponse.encode({ name: "", version: "", extensions }).finish())).end();
      });
      await connect(peer.address).loadModel("m");
      expect(loads).toMatchObject([expected]);
    });
  });

  describe("failures", () => {
    test("past a size limit, the error gives the size, the limit and the option", async () => {
      const big = { IN: tensor(new Int32Array(1000)) };
      const { address } = await startServer({ limits: { maxMessageBytes: 3000 } });
      const peer = await scripted((call) => call.write(frame(new Uint8Array(5000))).end());
      expect(await failure(connect(address, { maxMessageBytes: 2000 }).infer("echo", big))).toMatchObject({
        delivery: "not-run",
        message: expect.stringMatching(
          /^RESOURCE_EXHAUSTED: the request is 40\d\d bytes.* 2000 bytes.*maxMessageBytes/,
        ),
      });
      expect((await failure(connect(address).infer("echo", big))).message).toMatch(
        /request is 40\d\d bytes.* 3000 bytes.*maxMessageBytes/,
      );
      expect((await failure(connect(peer.address, { maxMessageBytes: 4500 }).infer("m", big))).message).toMatch(
        /reply is 5000 bytes.* 4500 bytes.*maxMessageBytes/,
      );
    });

    test("another server's size limit is reported as the server's", async () => {
      const peer = await scripted((call, { length }) =>
        call.end(8, `SERVER: Received message larger than max (${length} vs. 9)`),
      );
      expect((await failure(connect(peer.address).infer("m", ints(1)))).message).toMatch(
        /request is \d+ bytes, over the server's limit of 9/,
      );
    });

    test("the HTTP port says that it is one", async () => {
      const { server } = await startServer({ allowHttp: true });
      const error = await failure(connect(server.httpAddress, { retry: false }).getServerMetadata());
      expect(error).toMatchObject({
        code: "UNAVAILABLE",
        delivery: "not-run",
        message: expect.stringContaining("HTTP port"),
      });
    });

    test("a proxy's error page gives its status", async () => {
      const peer = await scripted(
        ({ stream }) => (
          stream.respond({ ":status": 502, "content-type": "text/html" }),
          stream.end("<html>Bad Gateway</html>")
        ),
      );
      const error = await failure(connect(peer.address).infer("m", ints(1)));
      expect(error).toMatchObject({
        code: "UNAVAILABLE",
        httpStatus: 502,
        delivery: "unknown",
        message: expect.stringMatching(/HTTP 502.*proxy/),
      });
    });

    test.each<[string, (call: ScriptedCall, whole: Buffer) => void, string, string]>([
      ["half a message, then OK", (call, whole) => call.write(whole.subarray(0, -2)).end(), "INTERNAL", "unknown"],
      ["two messages", (call, whole) => call.write(whole).write(whole).end(), "INTERNAL", "unknown"],
      [
        "a message that is not protobuf",
        (call) => call.write(frame(Uint8Array.of(0x2a, 9))).end(),
        "INTERNAL",
        "answered",
      ],
      ["a message, then an error", (call, whole) => call.write(whole).end(15, "lost"), "DATA_LOSS", "answered"],
      ["a reset", ({ stream }) => stream.close(constants.NGHTTP2_CANCEL), "UNAVAILABLE", "unknown"],
      ["a refused stream", ({ stream }) => stream.close(constants.NGHTTP2_REFUSED_STREAM), "UNAVAILABLE", "not-run"],
      ["a stopping server", (call) => call.end(14, "Server is stopping"), "UNAVAILABLE", "not-run"],
      [
        "a model's own failure to connect",
        (call) => call.end(14, "No connection established"),
        "UNAVAILABLE",
        "answered",
      ],
      ["a status that gRPC does not have", (call) => call.end(99, "odd"), "UNKNOWN", "answered"],
    ])("%s is an error that says how far the call got", async (_, script, code, delivery) => {
      const peer = await scripted((call, message) => script(call, echoFrame(message)));
      expect(await failure(connect(peer.address, { retry: false }).infer("m", ints(1)))).toMatchObject({
        code,
        delivery,
      });
    });

    test("when a reused connection dies, a stateless call is repeated and a sequence step is not", async () => {
      const { server, address } = await startServer({ record: true });
      const client = connect(address);
      await client.infer("echo", ints(1));
      server.faults.dropConnection("echo", { times: 1 });
      expect(first(await client.infer("echo", ints(2)))).toBe(2);
      await client.infer("echo", ints(3), { sequence: { id: 1, start: true } });
      server.faults.dropConnection("echo", { times: 1 });
      const error = await failure(client.infer("echo", ints(4), { sequence: { id: 1 } }));
      expect(error).toMatchObject({ code: "UNAVAILABLE", delivery: "stale-connection" });
    });

    test("the first call after a server comes back reaches it, with no back-off to wait out", async () => {
      const gone = await scripted(echo);
      await gone.close();
      const client = connect(gone.address, { retry: false });
      expect(await failure(client.infer("m", ints(1)))).toMatchObject({
        delivery: "not-run",
        message: expect.stringContaining("ECONNREFUSED"),
      });
      await scripted(echo, gone.port);
      expect(first(await client.infer("m", ints(2)))).toBe(2);
    });

    test("a header that gRPC cannot carry is refused without showing its value", async () => {
      const error = await failure(
        connect((await scripted(echo)).address).infer("m", ints(1), { headers: { token: "sécret" } }),
      );
      expect([error.code, error.message.includes("cret")]).toEqual(["INVALID_ARGUMENT", false]);
    });
  });

  describe("TLS", () => {
    const identity = selfSigned("inference.test");

    test("the certificate is checked against the address or servername, and nothing is printed", async () => {
      const warnings = vi.spyOn(process, "emitWarning");
      const { address } = await startServer({ tls: identity });
      const live = (tls: object) => connect(address, { tls, retry: false }).infer("echo", ints(1)).then(first);
      expect(await live({ ca: identity.cert })).toBe(1);
      expect(await live({ ca: identity.cert, servername: "inference.test" })).toBe(1);
      expect(await live({ rejectUnauthorized: false })).toBe(1);
      await expect(live({ ca: identity.cert, servername: "other.test" })).rejects.toThrow(/altnames/);
      await expect(live({ ca: identity.cert, servername: "127.0.0.2" })).rejects.toThrow(/altnames/);
      await expect(live({})).rejects.toThrow(/self-signed/);
      await expect(connect(address, { retry: false }).infer("echo", ints(1))).rejects.toThrow(/may want TLS/);
      expect(warnings).not.toHaveBeenCalled();
    });

    test("mutual TLS lets in only a client with a trusted certificate", async () => {
      const user = selfSigned("user");
      const { address } = await startServer({ tls: { ...identity, ca: user.cert, requireClientCertificate: true } });
      const run = (tls: object) =>
        connect(address, { tls: { ca: identity.cert, ...tls }, retry: false }).infer("echo", ints(1));
      expect(first(await run(user))).toBe(1);
      for (const tls of [{}, selfSigned("stranger")])
        expect(await failure(run(tls))).toMatchObject({ code: "UNAVAILABLE", delivery: "not-run" });
    });
  });
});
