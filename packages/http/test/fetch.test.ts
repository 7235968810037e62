import { createServer } from "node:net";
import { deflateSync, gzipSync } from "node:zlib";
import { contentHeaders } from "@x/protocol/http";
import { deferred } from "@x/protocol/internal";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import {
  type Fetch,
  type FetchInit,
  HttpClient,
  type HttpClientOptions,
  InferenceError,
  tensor,
} from "../src/index.js";
import { connect, echo, failure, httpServer, INPUTS, listen, rawReply, replyBody, tcpServer, WAIT } from "./support.js";

/** These tests' own `fetch` functions answer, so nothing connects to it. */
const ADDRESS = "127.0.0.1:8000";

function reply(outputs = INPUTS): { bytes: Buffer<ArrayBuffer>; headers: Record<string, string> } {
  const body = replyBody(outputs);
  const [, type, sizeName, size] = contentHeaders(body) as [string, string, string, string];
  return { bytes: Buffer.concat(body.chunks), headers: { "content-type": type, [sizeName]: size } };
}

async function closedPort(): Promise<string> {
  const server = createServer();
  const address = await listen(server);
  server.close();
  return address;
}

describe("a fetch of the caller's", () => {
  test("is called as a plain function, with a URL, plain headers and a body that is its own", async () => {
    const calls: [unknown, string, FetchInit][] = [];
    const { bytes, headers } = reply();
    function own(this: unknown, url: string, init: FetchInit) {
      calls.push([this, url, init]);
      return new Response(bytes, { headers });
    }
    const data = new Uint8Array(100_000).fill(7);
    const client = connect("https://[::1]/gateway", { fetch: own, headers: { Authorization: "Bearer t" } });
    expect((await client.infer("m", { X: tensor(data) })).outputs).toEqual(INPUTS);
    data.fill(0);
    const [[self, url, init]] = calls as [(typeof calls)[0]];
    expect([self, url]).toEqual([undefined, "https://[::1]/gateway/v2/models/m/infer"]);
    expect(init).toMatchObject({ method: "POST", redirect: "manual", headers: { authorization: "Bearer t" } });
    expect([init.body!.at(-1), init.body!.buffer.byteLength]).toEqual([7, init.body!.length]);
  });

  test("that ignores its signal cannot hold a call, or write its into array afterwards", async () => {
    const answer = deferred<Response>();
    const asked = deferred();
    const cancel = vi.fn();
    const controller = new AbortController();
    const into = new Float32Array(2);
    const client = connect(ADDRESS, { fetch: () => (asked.resolve(), answer.promise) });
    const call = failure(client.infer("m", INPUTS, { signal: controller.signal, outputs: { X: { into } } }));
    await asked.promise;
    controller.abort();
    expect((await call).code).toBe("CANCELLED");

    const { bytes, headers } = reply();
    answer.resolve(new Response(new ReadableStream({ start: (body) => body.enqueue(bytes), cancel }), { headers }));
    await vi.waitFor(() => expect(cancel).toHaveBeenCalled(), WAIT);
    expect([...into]).toEqual([0, 0]);
  });

  test.each([
    ["gzip", gzipSync],
    ["deflate", deflateSync],
  ])("may leave a %s body as it came", async (name, compress) => {
    const { bytes, headers } = reply();
    const own = () => new Response(compress(bytes), { headers: { ...headers, "content-encoding": name } });
    expect((await connect(ADDRESS, { fetch: own }).infer("m", INPUTS)).outputs).toEqual(INPUTS);
  });

  test.each<[Fetch, RegExp]>([
    [() => Promise.reject(new InferenceError("UNIMPLEMENTED", "no such route")), /^UNIMPLEMENTED: no such route$/],
    [() => Promise.reject(new TypeError("Failed to fetch")), /^UNAVAILABLE: .*--cors-origin/],
    [(url) => Promise.reject(new Error(`error for url (${url}): reset`)), /^UNAVAILABLE: .*m\/infer\): reset$/],
    [() => undefined as never, /^INVALID_ARGUMENT: the fetch option must give a standard Response/],
  ])("that fails is explained (%#)", async (own, message) => {
    const call = connect(ADDRESS, { fetch: own }).infer("m", INPUTS, { query: { key: "secret" } });
    await expect(call).rejects.toThrow(message);
  });
});

describe("over the network", () => {
  test("a replica that refuses connections is passed over, since its calls did not run", async () => {
    const down = await closedPort();
    expect(await failure(connect(down, { fetch }).infer("m", INPUTS))).toMatchObject({ delivery: "not-run" });
    const client = new HttpClient([down, await httpServer(echo)], { fetch, binaryData: true });
    onTestFinished(() => client.close());
    for (let call = 0; call < 4; call++) expect((await client.infer("m", INPUTS)).outputs).toEqual(INPUTS);
  });

  test("a reply that is cut never gives a result, and is not sent again", async () => {
    const bytes = rawReply(INPUTS);
    let length = 0;
    let requests = 0;
    const address = await tcpServer((socket) => (requests++, socket.end(bytes.subarray(0, length))));
    const client = connect(address, { fetch, retry: true });
    for (; length < bytes.length; length += 10) {
      expect(await failure(client.infer("m", INPUTS))).toMatchObject({ code: "UNAVAILABLE", delivery: "unknown" });
    }
    expect(requests).toBe(length / 10);
  });

  test("a redirect is reported, and not followed", async () => {
    const paths: unknown[] = [];
    const address = await httpServer((request, response) => {
      paths.push(request.url);
      response.writeHead(307, { location: "/login" }).end();
    });
    await expect(connect(address, { fetch }).infer("m", INPUTS)).rejects.toThrow("a redirect to '/login'");
    expect(paths).toHaveLength(1);
  });

  test("what fetch inflates is held to the limit", async () => {
    const body = gzipSync(" ".repeat(2_000_000));
    const address = await httpServer((_, response) =>
      response.writeHead(200, { "content-encoding": "gzip" }).end(body),
    );
    const client = connect(address, { fetch, limits: { maxDecompressedBytes: 1_000_000 } });
    await expect(client.infer("m", INPUTS)).rejects.toThrow(/^RESOURCE_EXHAUSTED: .*maxDecompressedBytes/);
  });
});

test.each<[string, HttpClientOptions, string]>([
  [ADDRESS, { tls: { rejectUnauthorized: false } }, "tls.rejectUnauthorized"],
  [ADDRESS, { keepAlive: false }, "keepAlive"],
  [ADDRESS, { connectTimeoutMs: 5 }, "connectTimeoutMs"],
  [ADDRESS, { undici: {} }, "undici"],
  ["dns:///localhost", { tls: true }, "TLS with dns:///"],
  ["https://localhost", { dns: true }, "TLS with dns:///"],
])("%s with %j is refused by name, since fetch cannot honour it", (address, options, name) => {
  expect(() => new HttpClient(address, { ...options, fetch })).toThrow(
    new RegExp(`^INVALID_ARGUMENT: ${name}.* fetch`),
  );
});
