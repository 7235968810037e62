import { once } from "node:events";
import { createHash } from "node:crypto";
import { gzipSync } from "node:zlib";
import { InferenceError, tensor } from "@x/protocol";
import { describe, expect, test, vi } from "vitest";
import { restrictApis } from "../../../src/core/restricted-apis.js";
import { INFER, rawPost, readToClose, respond, SIMPLE, start, STREAM } from "./support.js";

const WAIT = { timeout: 30_000 };
const MIB = 1024 * 1024;
const padded = (byteSize: number): string => SIMPLE.padEnd(byteSize);

describe("the budget", () => {
  const limits = { maxInFlightBytes: MIB };

  test("refuses an upload that does not fit beside another, answers a small one, and takes it once the other is gone", async () => {
    const server = await start({}, { limits });
    const first = await server.socket();
    first.write(rawPost(INFER, "{", 600_000));
    await vi.waitFor(() => expect(server.budget.bytes).toBe(600_000), WAIT);

    const refused = await server.send(INFER, padded(600_000));
    expect([refused.status, refused.headers["xinfer-error-code"]]).toEqual([429, "RESOURCE_EXHAUSTED"]);
    expect(refused.text).toContain("limits.maxInFlightBytes");
    expect((await server.send(INFER, SIMPLE)).status).toBe(200);

    first.destroy();
    await vi.waitFor(() => expect(server.budget.bytes).toBe(0), WAIT);
    expect((await server.send(INFER, padded(600_000))).status).toBe(200);
  });

  test.each([
    ["chunked", padded(2 * MIB), { "transfer-encoding": "chunked" }],
    ["compressed", gzipSync(padded(2 * MIB)), { "content-encoding": "gzip" }],
  ])("counts a %s body as it grows", async (_, body, headers) => {
    const server = await start({}, { limits });
    expect((await server.send(INFER, body, headers)).text).toContain("limits.maxInFlightBytes");
    await vi.waitFor(() => expect(server.budget.bytes).toBe(0), WAIT);
  });

  test("counts a large reply until the last of it has been read", async () => {
    const data = Uint32Array.from({ length: 8 * MIB + 3 }, (_, index) => index);
    const server = await start({ infer: () => respond({ Y: tensor(data) }) });
    const reply = await server.open(INFER, '{"inputs":[],"parameters":{"binary_data_output":true}}');
    expect(server.budget.bytes).toBeGreaterThan(data.byteLength);
    const tail = Buffer.concat(await reply.toArray()).subarray(
      Number(reply.headers["inference-header-content-length"]),
    );
    const digest = (bytes: Uint8Array | Uint32Array) => createHash("sha1").update(bytes).digest("hex");
    expect(digest(tail)).toBe(digest(data));
    await vi.waitFor(() => expect(server.budget.bytes).toBe(0), WAIT);
  });

  test("counts what a stream's reader has left unread, and cutting it off cancels the model", async () => {
    let reason: InferenceError | undefined;
    const server = await start({
      async *stream(_, { cancellation }) {
        cancellation.onCancel((error) => (reason = error));
        for (let event = 0; event < 64; event++) yield respond({ text: tensor(["x".repeat(MIB)]) });
      },
    });
    const socket = await server.socket();
    socket.pause().write(rawPost(STREAM, "{}"));
    await vi.waitFor(() => expect(server.budget.bytes).toBeGreaterThan(MIB), WAIT);
    for (const account of server.budget.waitingForReaders) account.cutOff(new InferenceError("ABORTED", "too slow"));
    await readToClose(socket.resume());
    expect([reason?.details, server.budget.bytes]).toEqual(["too slow", 0]);
  });
});

test("a connection over the limit is told so and closed, and its place is free once another closes", async () => {
  const server = await start({}, { limits: { maxConnections: 1 } });
  const first = await server.socket();
  first.write(rawPost(INFER, SIMPLE));
  await once(first, "data");
  const second = await server.socket();
  second.write(rawPost(INFER, SIMPLE));
  expect(await readToClose(second)).toMatch(/^HTTP\/1.1 429 .*limits.maxConnections/s);
  first.destroy();
  await vi.waitFor(async () => expect((await server.send(INFER, SIMPLE)).status).toBe(200), WAIT);
});

test.each([
  [65_536, /^HTTP\/1.1 200 /],
  [65_537, /^HTTP\/1.1 400 .*exceeds maximum of 65536 non-empty chunks/s],
])("a body of %i chunks is answered as Triton answers it", async (count, answer) => {
  const socket = await (await start()).socket();
  const chunks = Array.from(padded(count), (character) => `1\r\n${character}\r\n`).join("");
  socket.write(`POST ${INFER} HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n${chunks}0\r\n\r\n`);
  expect(String(await once(socket, "data"))).toMatch(answer);
});

test("a restricted API needs its header on every one of its routes, and others stay open", async () => {
  const checkAccess = restrictApis("http", [{ apis: ["inference"], key: "Api-Key", value: "secret" }]);
  const server = await start({}, { checkAccess });
  for (const [path, body] of [
    [INFER, SIMPLE],
    [STREAM, "{}"],
    ["/v2/models/m/versions/1/generate", "{}"],
  ] as const) {
    expect(await server.send(path, body, { "api-key": "wrong" })).toMatchObject({
      status: 403,
      text: `{"error":"This API is restricted, expecting header 'Api-Key'"}`,
    });
    expect((await server.send(path, body, { "api-key": "secret" })).status).toBe(200);
  }
  expect((await server.send("/v2/health/ready")).status).toBe(200);
});

test("an error's wait reaches the caller as Retry-After", async () => {
  const server = await start({
    infer: () => Promise.reject(new InferenceError("UNAVAILABLE", "later", { retryAfterMs: 1500 })),
  });
  expect((await server.send(INFER, SIMPLE)).headers["retry-after"]).toBe("2");
});
