import { createServer as createHttp2Server } from "node:http2";
import { createServer, type Socket } from "node:net";
import { gzipSync } from "node:zlib";
import { tensor } from "@x/protocol";
import { describe, expect, test } from "vitest";
import { connect, echo, failure, httpServer, INPUTS, listen, rawReply, tcpServer } from "./support.js";

const ok = (headers: string, body: string | Buffer = "") =>
  Buffer.concat([Buffer.from(`HTTP/1.1 200 OK\r\n${headers}\r\n\r\n`), Buffer.from(body)]);

describe("the wrong server", () => {
  test("a closed port is a call that did not run", async () => {
    const server = createServer();
    const address = await listen(server);
    server.close();
    expect(await failure(connect(address).infer("m", INPUTS))).toMatchObject({
      code: "UNAVAILABLE",
      delivery: "not-run",
      message: expect.stringContaining(`cannot connect to ${address}`),
    });
  });

  test("a gRPC port is called one", async () => {
    await expect(connect(await listen(createHttp2Server())).isServerLive()).rejects.toThrow(
      /^UNAVAILABLE: .*gRPC port/,
    );
  });

  test.each([
    [
      502,
      { "content-type": "text/html" },
      "<html><title>502 Bad Gateway</title></html>",
      /^UNAVAILABLE: .*HTTP 502 with an HTML page \("502 Bad Gateway"\).*proxy/,
    ],
    [200, { "content-type": "text/html" }, "<html>Sign in</html>", /HTTP 200 with an HTML page \("Sign in"\)/],
    [302, { location: "/login" }, "", /HTTP 302 with a redirect to '\/login'/],
    [500, { "content-encoding": "gzip" }, gzipSync('{"error":"boom"}'), /^INTERNAL: boom$/],
    [500, {}, "x".repeat(3_000_000), /^INTERNAL: .*HTTP 500 with "x{200}"/],
    [500, {}, "Internal Server Error", /^INTERNAL: .*binaryData: false/],
  ])("a proxy's HTTP %i is reported as it is (%#)", async (status, headers, body, message) => {
    const client = connect(await httpServer((_, response) => response.writeHead(status, headers).end(body)));
    await expect(client.infer("m", INPUTS)).rejects.toThrow(message);
  });
});

describe("a cut or lying reply", () => {
  test("never gives a result, wherever it is cut", async () => {
    const reply = rawReply(INPUTS);
    let length = 0;
    const client = connect(await tcpServer((socket) => socket.end(reply.subarray(0, length))));
    for (; length < reply.length; length += 3) {
      expect(await failure(client.infer("m", INPUTS))).toMatchObject({ code: "UNAVAILABLE", delivery: "unknown" });
    }
  });

  const huge = JSON.stringify({
    outputs: [{ name: "Y", datatype: "UINT8", shape: [2 ** 40], parameters: { binary_data_size: 2 ** 40 } }],
  });
  test.each([
    [ok("content-length: 99999999999"), /^RESOURCE_EXHAUSTED: the reply is 99999999999 bytes.*maxMessageBytes/],
    [ok(`inference-header-content-length: ${huge.length}`, huge), /^RESOURCE_EXHAUSTED: .*maxMessageBytes/],
    [
      ok(`content-length: ${huge.length}\r\ninference-header-content-length: ${huge.length}`, huge),
      /^INTERNAL: .*malformed reply: unexpected size/,
    ],
    [ok("content-length: 2\r\ninference-header-content-length: 50", "{}"), /^INTERNAL: .*but the body has 2 bytes/],
    [ok("content-length: 2\r\ninference-header-content-length: x", "{}"), /^INTERNAL: .*must be a size/],
    [ok("content-length: 2\r\ncontent-encoding: br", "{}"), /^INTERNAL: .*'br' is not supported/],
    [ok("content-length: 2\r\ncontent-encoding: gzip", "{}"), /^INTERNAL: .*not valid gzip/],
    [ok("content-encoding: gzip", gzipSync(" ".repeat(2_000_000))), /^RESOURCE_EXHAUSTED: .*maxDecompressedBytes/],
    [ok("content-length: 0"), /^INTERNAL: .*malformed reply/],
    [ok(`x: ${"y".repeat(20_000)}`), /^RESOURCE_EXHAUSTED: .*undici.maxHeaderSize/],
    [Buffer.from("SSH-2.0-OpenSSH\r\n"), /^UNAVAILABLE: .*not HTTP\/1.1/],
  ])("reply %# is refused", async (bytes, message) => {
    const client = connect(await tcpServer((socket) => socket.end(bytes)), {
      limits: { maxDecompressedBytes: 1_000_000 },
    });
    await expect(client.infer("m", INPUTS)).rejects.toThrow(message);
  });
});

describe("a reused connection that is reset before the reply", () => {
  async function start() {
    const used = new WeakSet<Socket>();
    const state = { requests: 0 };
    const address = await httpServer((request, response) => {
      state.requests++;
      if (used.has(request.socket)) return request.socket.resetAndDestroy();
      used.add(request.socket);
      return echo(request, response);
    });
    const client = connect(address, { retry: true, keepAlive: { idleTimeoutMs: 600_000 } });
    await client.infer("m", INPUTS);
    return { client, state };
  }

  test("a stateless call succeeds on a new one", async () => {
    const { client, state } = await start();
    expect((await client.infer("m", INPUTS)).outputs).toEqual(INPUTS);
    expect(state.requests).toBe(3);
  });

  test("a sequence step is not replayed", async () => {
    const { client, state } = await start();
    expect(await failure(client.infer("m", INPUTS, { sequence: { id: 1 } }))).toMatchObject({
      code: "UNAVAILABLE",
      delivery: "stale-connection",
    });
    expect(state.requests).toBe(2);
  });
});

test("an input that is transferred before it has been sent is named as the cause", async () => {
  const data = new Float32Array(100_000);
  const call = connect(await httpServer(() => undefined)).infer("m", { X: tensor(data) });
  structuredClone(data, { transfer: [data.buffer] });
  expect((await failure(call)).message).toMatch(/transferred/);
});
