import { once } from "node:events";
import type { ServerResponse } from "node:http";
import { createServer as createHttpsServer } from "node:https";
import { createConnection, type Socket } from "node:net";
import { deferred } from "@x/protocol/internal";
import { serve } from "@x/stub";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { selfSigned } from "../../../tools/certificates.js";
import type { HttpClientOptions } from "../src/index.js";
import { connect, echo, failure, httpServer, INPUTS, listen, WAIT } from "./support.js";

async function countingServer(): Promise<{ address: string; sockets: Set<Socket> }> {
  const sockets = new Set<Socket>();
  return {
    sockets,
    address: await httpServer((request, response) => (sockets.add(request.socket), echo(request, response))),
  };
}

describe("keeping connections", () => {
  test.each<[HttpClientOptions, number]>([
    [{ keepAlive: { idleTimeoutMs: 600_000 } }, 1],
    [{ keepAlive: false }, 4],
    [{ keepAlive: { idleTimeoutMs: 600_000 }, undici: { maxRequestsPerClient: 1 } }, 2],
  ])("with %j, four calls use %i", async (options, count) => {
    const { address, sockets } = await countingServer();
    const client = connect(address, options);
    for (let call = 0; call < 4; call++) await client.infer("m", INPUTS);
    expect(sockets.size).toBe(count);
  });

  test("an idle one is closed in time, and the next call makes another", async () => {
    const { address, sockets } = await countingServer();
    const client = connect(address, { keepAlive: { idleTimeoutMs: 5 } });
    await client.infer("m", INPUTS);
    await vi.waitFor(() => expect([...sockets][0]!.destroyed).toBe(true), WAIT);
    expect((await client.infer("m", INPUTS)).outputs).toEqual(INPUTS);
  });

  test("calls beyond maxConnections wait their turn, and one that is cancelled meanwhile is never sent", async () => {
    const held: ServerResponse[] = [];
    const client = connect(await httpServer((_, response) => held.push(response)), { maxConnections: 1 });
    const controller = new AbortController();
    const first = client.isModelReady("first");
    const cancelled = failure(client.isModelReady("second", { signal: controller.signal }));
    const third = client.isModelReady("third");
    await vi.waitFor(() => expect(held).toHaveLength(1), WAIT);
    controller.abort();
    expect((await cancelled).code).toBe("CANCELLED");
    held[0]!.end();
    await vi.waitFor(() => expect(held).toHaveLength(2), WAIT);
    held[1]!.end();
    expect([await first, await third, held[1]!.req.url]).toEqual([true, true, "/v2/models/third/ready"]);
  });

  test("closing cuts a call in flight and its connection", async () => {
    const arrived = deferred<Socket>();
    const client = connect(await httpServer((request) => arrived.resolve(request.socket)));
    const call = failure(client.infer("m", INPUTS));
    const closed = once(await arrived.promise, "close");
    await client.close({ timeoutMs: 1 });
    expect((await call).code).toBe("CANCELLED");
    await closed;
  });

  test("undici's options pass through: a connector of the caller's, and a refusal of a bad one", async () => {
    const port = Number((await httpServer(echo)).split(":")[1]);
    const tunnelled = connect("127.0.0.1:1", {
      undici: {
        connect(_, done) {
          const socket: Socket = createConnection(port, "127.0.0.1", () => done(null, socket));
        },
      },
    });
    expect((await tunnelled.infer("m", INPUTS)).outputs).toEqual(INPUTS);
    await expect(connect(`127.0.0.1:${port}`, { undici: { maxHeaderSize: -1 } }).isServerLive()).rejects.toThrow(
      /^INVALID_ARGUMENT: .*maxHeaderSize/,
    );
  });
});

describe("TLS", () => {
  const identity = selfSigned("inference.test");
  const caller = selfSigned("caller");
  const secureServer = () => listen(createHttpsServer(identity, (request, response) => void echo(request, response)));

  test.each([
    { ca: identity.cert },
    { ca: new TextEncoder().encode(identity.cert), servername: "inference.test" },
    { rejectUnauthorized: false },
  ])("works (%#)", async (tls) => {
    expect((await connect(await secureServer(), { tls }).infer("m", INPUTS)).outputs).toEqual(INPUTS);
  });

  test("each mistake names its fix", async () => {
    const address = await secureServer();
    await expect(connect(`https://${address}`).isServerLive()).rejects.toThrow("tls.ca");
    await expect(
      connect(address, { tls: { ca: identity.cert, servername: "other.test" } }).isServerLive(),
    ).rejects.toThrow("tls.servername");
    await expect(connect(address).isServerLive()).rejects.toThrow("https://");
    await expect(connect(`https://${await httpServer(echo)}`).isServerLive()).rejects.toThrow("http://");
  });

  test("mutual TLS admits only a known caller to our own server", async () => {
    const server = await serve({ tls: { ...identity, ca: caller.cert, requireClientCertificate: true } });
    onTestFinished(() => server.close());
    const live = (certificate: object) =>
      connect(server.httpAddress, { tls: { ca: identity.cert, ...certificate } }).isServerLive();
    expect(await live(caller)).toBe(true);
    await expect(live({})).rejects.toThrow("client certificate");
    await expect(live(selfSigned("stranger"))).rejects.toThrow("client certificate");
  });
});
