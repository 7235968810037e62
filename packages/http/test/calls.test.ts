import { randomFillSync } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { buffer } from "node:stream/consumers";
import { setImmediate } from "node:timers/promises";
import { deflateSync, gunzipSync, gzipSync, inflateSync } from "node:zlib";
import { contentHeaders } from "@x/protocol/http";
import { describe, expect, test } from "vitest";
import { generateRequestBody, HttpClient, type HttpClientOptions, parseResponseBody, tensor } from "../src/index.js";
import {
  connect as connectWith,
  echo,
  echoed,
  failure,
  httpServer,
  INPUTS,
  rawReply,
  replyBody,
  sameBytes,
  SENDERS,
  sendJson,
  tcpServer,
} from "./support.js";

const connect = connectWith;

describe.each(SENDERS)("inference on %s", (senderName, sender) => {
  const connect: typeof connectWith = (address, options) => connectWith(address, { ...sender, ...options });

  test("the prefix, the version, the query and the headers all reach the server", async () => {
    const seen: IncomingMessage[] = [];
    const address = await httpServer((request, response) => (seen.push(request), echo(request, response)));
    const options = {
      version: 2,
      query: { a: [1, "x y"] },
      headers: { "X-Tenant": "t", "Content-Type": "text/plain" },
    };
    expect((await connect(`http://${address}/gateway/`).infer("a b@c", INPUTS, options)).outputs).toEqual(INPUTS);
    expect(seen).toMatchObject([
      {
        url: "/gateway/v2/models/a%20b@c/versions/2/infer?a=1&a=x%20y",
        headers: { "x-tenant": "t", "content-type": "application/octet-stream" },
      },
    ]);
    expect(seen[0]!.headers["accept-encoding"]).toBe(senderName === "fetch" ? "identity" : undefined);
  });

  test("34 MB each way works by default, and past the limit the error has the size, the limit and the option", async () => {
    const address = await httpServer(echo);
    const data = randomFillSync(new Uint8Array(34_000_000));
    expect(sameBytes((await connect(address).infer("m", { X: tensor(data) })).outputs["X"]!.data, data)).toBe(true);
    await expect(connect(address, { maxMessageBytes: 1000 }).infer("m", { X: tensor(data) })).rejects.toThrow(
      /^RESOURCE_EXHAUSTED: the request is 34000\d+ bytes, over the limit of 1000 bytes.*maxMessageBytes/,
    );
  });

  test("500 calls at once each get their own answer, which later replies leave alone", async () => {
    const client = connect(await httpServer(echo), { maxConnections: 50 });
    const inputs = Array.from({ length: 500 }, (_, index) =>
      new Int32Array(index % 50 === 0 ? 200_000 : 2000).fill(index),
    );
    const replies = await Promise.all(inputs.map((data) => client.infer("m", { X: tensor(data) })));
    expect(replies.filter(({ outputs }, index) => !sameBytes(outputs["X"]!.data, inputs[index]!))).toEqual([]);
  });

  test("a reply that arrives a few bytes at a time, between those of another, is read whole", async () => {
    const reply = rawReply(INPUTS);
    const client = connect(
      await tcpServer(async (socket) => {
        for (let start = 0; start < reply.length; start += 7) {
          socket.write(reply.subarray(start, start + 7));
          await setImmediate();
          await setImmediate();
        }
      }),
    );
    const replies = await Promise.all([client.infer("m", {}), client.infer("m", {})]);
    expect(replies.map(({ outputs }) => outputs)).toEqual([INPUTS, INPUTS]);
  });

  test.each([
    ["gzip", gzipSync, gunzipSync],
    ["deflate", deflateSync, inflateSync],
  ] as const)("%s wraps the whole body, in both directions", async (name, compress, decompress) => {
    const asked: unknown[] = [];
    const address = await httpServer(async (request, response) => {
      asked.push(request.headers["content-encoding"], request.headers["accept-encoding"]);
      const body = echoed(request, decompress(await buffer(request)));
      response
        .writeHead(200, [...contentHeaders(body), "content-encoding", name])
        .end(compress(Buffer.concat(body.chunks)));
    });
    const [data, into] = [Int32Array.from({ length: 300_000 }, (_, index) => index), new Int32Array(300_000)];
    await connect(address).infer(
      "m",
      { X: tensor(data) },
      { compression: name, responseCompression: name, outputs: { X: { into } } },
    );
    expect([asked, sameBytes(into, data)]).toEqual([[name, name], true]);
  });

  test.each([
    [429, "2", 2000],
    [503, "0", 0],
    [503, "Thu, 01 Jan 1970 00:00:00 GMT", 0],
    [503, "-5", undefined],
    [503, "soon 2099", undefined],
  ])("HTTP %i with Retry-After: %s asks for a wait of %s ms", async (status, header, waitMs) => {
    for (const body of ['{"error":"later"}', "<html>Busy</html>"]) {
      const address = await httpServer((_, response) =>
        response.writeHead(status, { "retry-after": header }).end(body),
      );
      expect((await failure(connect(address).infer("m", INPUTS))).retryAfterMs).toBe(waitMs);
    }
  });

  test("a Retry-After that is a date asks for the time until then", async () => {
    const dateMs = Math.ceil(Date.now() / 1000) * 1000 + 3_600_000;
    const headers = { "retry-after": new Date(dateMs).toUTCString() };
    const client = connect(await httpServer((_, response) => response.writeHead(503, headers).end()));
    const mostMs = dateMs - Date.now();
    const { retryAfterMs } = await failure(client.infer("m", INPUTS));
    expect(retryAfterMs).toBeLessThanOrEqual(mostMs);
    expect(retryAfterMs).toBeGreaterThanOrEqual(dateMs - Date.now());
  });

  test("inferStream points to generateStream", async () => {
    const stream = connect(await httpServer(echo)).inferStream("m", INPUTS);
    await expect(stream[Symbol.asyncIterator]().next()).rejects.toThrow(/^UNIMPLEMENTED: .*generateStream/);
  });
});

describe("a server without the binary extension", () => {
  /** Answers `/v2` as told, and a binary body with `refusal` unless that is 200. Gives the log of what came. */
  async function start(metadata: [number, unknown], refusal: [number, unknown], options: HttpClientOptions = {}) {
    const log: string[] = [];
    const address = await httpServer((request, response) => {
      const kind =
        request.url === "/v2" ? "metadata" : request.headers["content-type"] === "application/json" ? "json" : "binary";
      log.push(kind);
      if (kind === "metadata") return sendJson(response, ...metadata);
      return kind === "json" || refusal[0] === 200 ? echo(request, response) : sendJson(response, ...refusal);
    });
    return { log, client: connect(address, { binaryData: "auto", ...options }) };
  }

  test.each([
    ["mlserver", [], "json"],
    ["triton", ["binary_tensor_data"], "binary"],
    ["kserve", ["model_repository_extension"], "binary"],
  ])("%s with extensions %j is asked once, and gets %s", async (name, extensions, form) => {
    const { client, log } = await start([200, { name, extensions }], [200, {}]);
    const replies = await Promise.all([
      client.infer("m", INPUTS),
      client.infer("m", INPUTS),
      client.infer("m", INPUTS),
    ]);
    expect(replies.map(({ outputs }) => outputs)).toEqual([INPUTS, INPUTS, INPUTS]);
    expect(log).toEqual(["metadata", form, form, form]);
  });

  test("an option forces JSON, and BYTES that are not UTF-8 are then refused before they are sent", async () => {
    const { client, log } = await start([500, {}], [500, {}], { binaryData: false });
    await client.infer("m", INPUTS);
    await expect(client.infer("m", { X: tensor([Uint8Array.of(0xff)]) })).rejects.toThrow(
      /^INVALID_ARGUMENT: .*input 'X' is not UTF-8/,
    );
    expect(log).toEqual(["json"]);
  });

  test("without metadata, a body that is refused unread is sent again as JSON", async () => {
    const { client, log } = await start([404, {}], [422, { detail: [{ msg: "not a dict" }] }], { maxConnections: 1 });
    await client.infer("m", INPUTS);
    await client.infer("m", INPUTS);
    expect(log).toEqual(["metadata", "binary", "json", "json"]);
  });

  test.each([400, 422, 500])("without metadata, a request that may have run (%i) is not sent again", async (status) => {
    const { client, log } = await start([404, {}], [status, { error: "the model failed" }]);
    await expect(client.infer("m", INPUTS)).rejects.toThrow("the model failed");
    expect(log).toEqual(["metadata", "binary"]);
  });

  test("a call that gives up on the question does not take the others with it", async () => {
    const controller = new AbortController();
    const address = await httpServer((request, response) => {
      if (request.url !== "/v2") return echo(request, response);
      return controller.signal.aborted ? sendJson(response, 200, { name: "s" }) : controller.abort();
    });
    const client = connect(address, { binaryData: "auto" });
    const [first, second] = await Promise.all([
      failure(client.infer("m", INPUTS, { signal: controller.signal })),
      client.infer("m", INPUTS),
    ]);
    expect([first.code, second.outputs]).toEqual(["CANCELLED", INPUTS]);
  });
});

describe("health and admin calls", () => {
  const answering = async (status: number, body: string) =>
    connect(await httpServer((_, response) => response.writeHead(status).end(body)));

  test.each([
    [200, "", true],
    [200, '{"name":"m","ready":true}', true],
    [200, '{"ready":false}', false],
    [400, "", false],
    [404, '{"error":"Request for unknown model: \'m\' is not found"}', false],
    [503, '{"error":"Model with name m is not ready."}', false],
  ])("HTTP %i %s says that a model's readiness is %s", async (status, body, ready) => {
    expect(await (await answering(status, body)).isModelReady("m")).toBe(ready);
  });

  test.each([
    [200, "<html>Sign in</html>", "Sign in"],
    [503, "<html>No upstream</html>", "HTTP 503"],
    [401, '{"error":"no token"}', "UNAUTHENTICATED"],
    [404, '{"error":"Not Found"}', "path prefix"],
  ])("HTTP %i %s is no answer about health", async (status, body, phrase) => {
    await expect((await answering(status, body)).isModelReady("m")).rejects.toThrow(phrase);
  });

  test("an extension that the server lacks is UNIMPLEMENTED", async () => {
    await expect((await answering(404, '{"error":"Model stats not found"}')).getInferenceStatistics()).rejects.toThrow(
      /^UNIMPLEMENTED/,
    );
    await expect((await answering(404, '{"detail":"Not Found"}')).getModelConfig("m")).rejects.toThrow(
      /^UNIMPLEMENTED: .*modelConfig/,
    );
  });
});

test.each<[HttpClientOptions, string]>([
  [{ binaryData: "yes" as never }, "binaryData"],
  [{ fetch: "native" as never }, "fetch"],
  [{ maxConnections: 0 }, "maxConnections"],
  [{ keepAlive: { idleTimeout: 5 } as never }, "idleTimeoutMs"],
  [{ undici: 5 as never }, "undici"],
])("the options %j are refused", (options, name) => {
  expect(() => new HttpClient("127.0.0.1:1", options)).toThrow(new RegExp(`^INVALID_ARGUMENT: .*${name}`));
});

describe("bodies that travel by other means", () => {
  test.each([true, false])("go through fetch (binary: %s)", async (binaryData) => {
    const { body, headers } = generateRequestBody(INPUTS, { id: "a", binaryData });
    const reply = await fetch(`http://${await httpServer(echo)}/v2/models/m/infer`, { method: "POST", body, headers });
    const jsonByteSize = reply.headers.get("inference-header-content-length");
    expect(jsonByteSize !== null).toBe(binaryData);
    expect(await parseResponseBody(await reply.arrayBuffer(), { jsonByteSize })).toMatchObject({
      id: "a",
      outputs: INPUTS,
    });
  });

  test("may be compressed, or hold an error", async () => {
    const { chunks, jsonByteSize } = replyBody(INPUTS);
    expect(
      (await parseResponseBody(gzipSync(Buffer.concat(chunks)), { jsonByteSize, contentEncoding: "gzip" })).outputs,
    ).toEqual(INPUTS);
    await expect(parseResponseBody('{"error":"boom"}')).rejects.toThrow("INTERNAL: boom");
  });
});
