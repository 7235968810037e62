import { deflateSync, gunzipSync, gzipSync, inflateSync } from "node:zlib";
import { type ErrorCode, InferenceError, type Span, tensor } from "@x/protocol";
import { invalidArgument } from "@x/protocol/internal";
import { describe, expect, test } from "vitest";
import { INFER, respond, SIMPLE, start, STREAM } from "./support.js";

const ECHOED =
  '{"model_name":"m","model_version":"1","outputs":[{"name":"X","datatype":"INT32","shape":[2],"data":[1,2]}]}';
const JSON_SIZE = "inference-header-content-length";

describe("routing", () => {
  test.each([
    ["GET", "/v2/health/live?x=1", 200, ""],
    ["GET", "/v2/health/live/", 404, '{"error":"Not Found"}'],
    ["GET", "/v2/models/m/versions/x", 404, '{"error":"Not Found"}'],
    ["GET", INFER, 405, '{"error":"Method Not Allowed"}'],
    ["HEAD", "/v2/health/live", 405, ""],
    ["GET", "/v2/models/missing", 404, `{"error":"Request for unknown model: 'missing' is not found"}`],
  ])("%s %s is %i", async (method, path, status, text) => {
    expect(await (await start()).send(path, undefined, {}, method)).toMatchObject({ status, text });
  });

  test("not ready is 400", async () => {
    const server = await start({ admin: () => false });
    expect(await server.send("/v2/health/ready")).toMatchObject({ status: 400, text: "" });
    expect(await server.send("/v2/models/m/ready")).toMatchObject({
      status: 400,
      text: '{"error":"Model version not ready"}',
    });
  });

  test("an admin request reaches the core decoded, with its name as text", async () => {
    const seen: unknown[] = [];
    const server = await start({ admin: (...args) => void seen.push(...args) });
    const reply = await server.send(
      "/v2/repository/models/..%2Fa%0Ab/unload",
      '{"parameters":{"unload_dependents":true}}',
    );
    expect(reply).toMatchObject({ status: 200, text: "" });
    expect(seen).toEqual(["unloadModel", { model: "../a\nb", unloadDependents: true }]);
  });

  test.each<[ErrorCode, number]>([
    ["INVALID_ARGUMENT", 400],
    ["ALREADY_EXISTS", 400],
    ["INTERNAL", 500],
    ["UNIMPLEMENTED", 501],
    ["UNAVAILABLE", 503],
  ])("%s is %i, and its code is in a header", async (code, status) => {
    const server = await start({ infer: () => Promise.reject(new InferenceError(code, "why")) });
    expect(await server.send(INFER, SIMPLE)).toMatchObject({
      status,
      text: '{"error":"why"}',
      headers: { "xinfer-error-code": code },
    });
  });

  test("a fault of the server's own is a 500, and is logged on one line", async () => {
    const server = await start({ infer: () => Promise.reject(new TypeError("a\nb")) });
    expect((await server.send(INFER, SIMPLE)).status).toBe(500);
    expect(server.logged).toEqual([`HTTP POST ${INFER}: a\\nb`]);
  });
});

describe("infer", () => {
  test("JSON is answered with JSON, whether or not it is chunked, and the core gets the headers", async () => {
    const tenants: unknown[] = [];
    const server = await start({
      infer: ({ inputs }, { headers }) => (tenants.push(headers?.["x-tenant"]), respond(inputs)),
    });
    expect(await server.send(INFER, SIMPLE, { "X-Tenant": "a" })).toMatchObject({
      text: ECHOED,
      headers: { "content-type": "application/json" },
    });
    expect((await server.send(INFER, SIMPLE, { "transfer-encoding": "chunked" })).text).toBe(ECHOED);
    expect(tenants).toEqual(["a", undefined]);
  });

  test("a raw request is answered in binary", async () => {
    const bytes = Buffer.from(Int32Array.from({ length: 50_000 }, (_, index) => index).buffer);
    const { headers, body } = await (await start()).send(INFER, bytes, { [JSON_SIZE]: "0" });
    const jsonSize = Number(headers[JSON_SIZE]);
    expect(headers["content-type"]).toBe("application/octet-stream");
    expect(JSON.parse(body.subarray(0, jsonSize).toString()).outputs).toEqual([
      { name: "X", datatype: "INT32", shape: [50_000], parameters: { binary_data_size: 200_000 } },
    ]);
    expect(body.subarray(jsonSize).equals(bytes)).toBe(true);
  });

  test.each([
    ["gzip", gzipSync, gunzipSync],
    ["deflate", deflateSync, inflateSync],
  ])("%s works in both directions", async (name, compress, decompress) => {
    const { headers, body } = await (
      await start()
    ).send(INFER, compress(SIMPLE), { "content-encoding": name, "accept-encoding": name });
    expect([headers["content-encoding"], decompress(body).toString()]).toEqual([name, ECHOED]);
  });

  test("another encoding is 501, with those that would do", async () => {
    expect(await (await start()).send(INFER, SIMPLE, { "content-encoding": "br" })).toMatchObject({
      status: 501,
      headers: { "accept-encoding": "gzip, deflate" },
    });
  });

  test.each([
    ["{", {}, "failed to parse the JSON"],
    [SIMPLE, { [JSON_SIZE]: "-1" }, "must be a size in bytes"],
    [SIMPLE, { [JSON_SIZE]: "9999" }, "but the body has"],
    [SIMPLE, { "content-encoding": "gzip" }, "not valid gzip data"],
    [gzipSync(SIMPLE).subarray(0, 30), { "content-encoding": "gzip" }, "not valid gzip data"],
  ])("malformed request %# is 400, and the next one is served", async (body, headers, phrase) => {
    const server = await start();
    expect(await server.send(INFER, body, headers)).toMatchObject({
      status: 400,
      text: expect.stringContaining(phrase),
    });
    expect((await server.send(INFER, SIMPLE)).text).toBe(ECHOED);
  });

  test.each([
    ["maxMessageBytes", " ".repeat(200_000), {}],
    ["maxMessageBytes", " ".repeat(200_000), { "transfer-encoding": "chunked" }],
    ["maxJsonBytes", " ".repeat(200_000), {}],
    ["maxDecompressedBytes", gzipSync(" ".repeat(200_000)), { "content-encoding": "gzip" }],
  ])("a body over %s is refused by name (%#)", async (name, body, headers) => {
    const server = await start({}, { limits: { [name]: 1000 } });
    expect(await server.send(INFER, body, headers)).toMatchObject({
      status: 400,
      text: expect.stringContaining(`limits.${name}`),
    });
  });

  test("a traced call has one span, under the caller's, with its steps and outcome", async () => {
    const events: unknown[] = [];
    const span: Span = {
      traceparent: "",
      child: () => span,
      record: (name) => void events.push(name),
      end: (facts) => void events.push(facts),
    };
    const server = await start({}, { tracer: { startSpan: (name, _, parent) => (events.push(name, parent), span) } });
    await server.send(INFER, SIMPLE, { traceparent: "parent" });
    await server.send(INFER, "{");
    expect(events).toEqual([
      "infer",
      "parent",
      "decode",
      "encode",
      { code: "OK" },
      "infer",
      undefined,
      { code: "INVALID_ARGUMENT" },
    ]);
  });
});

describe("generate", () => {
  const event = (text: string) => `data: {"model_name":"m","model_version":"1","text":"${text}"}\n\n`;
  const words = (texts: string[], error?: InferenceError) => ({
    async *stream() {
      for (const text of texts) yield respond({ text: tensor([text]) });
      if (error) throw error;
    },
  });

  test("generate gives one flat object", async () => {
    expect((await (await start()).send("/v2/models/m/generate", '{"text":"Hi"}')).text).toBe(
      '{"model_name":"m","model_version":"1","text":"Hi"}',
    );
  });

  test.each([[[]], [["a", "b"]]])("generate_stream gives one event for each of %j", async (texts) => {
    expect(await (await start(words(texts))).send(STREAM, "{}")).toMatchObject({
      status: 200,
      headers: { "content-type": "text/event-stream; charset=utf-8" },
      text: texts.map(event).join(""),
    });
  });

  test("a refusal is plain JSON, a first failure sets the status, and a later one is only an event", async () => {
    const error = invalidArgument("no");
    const refusing = await start({
      stream() {
        throw error;
      },
    });
    expect(await refusing.send(STREAM, "{}")).toMatchObject({ status: 400, text: '{"error":"no"}' });
    expect(await (await start(words([], error))).send(STREAM, "{}")).toMatchObject({
      status: 400,
      text: 'data: {"error":"no"}\n\n',
    });
    expect(await (await start(words(["a"], error))).send(STREAM, "{}")).toMatchObject({
      status: 200,
      text: `${event("a")}data: {"error":"no"}\n\n`,
    });
  });

  test("a compressed request is 400", async () => {
    expect((await (await start()).send(STREAM, gzipSync("{}"), { "content-encoding": "gzip" })).status).toBe(400);
  });
});
