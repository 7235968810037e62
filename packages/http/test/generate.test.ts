import { once } from "node:events";
import type { ServerResponse } from "node:http";
import { text } from "node:stream/consumers";
import { setImmediate } from "node:timers/promises";
import { deferred } from "@x/protocol/internal";
import { describe, expect, test } from "vitest";
import { double, type HttpClientOptions } from "../src/index.js";
import { connect, httpServer, SENDERS, sendJson } from "./support.js";

const EVENTS = { "content-type": "text/event-stream; charset=utf-8" };
const FIRST = 'data: {"text_output":"a"}\n\n';

/** What the loop saw, and then its error's message if it threw. */
async function drain(replies: AsyncIterable<Record<string, unknown>>): Promise<unknown[]> {
  const seen: unknown[] = [];
  try {
    for await (const reply of replies) seen.push(reply["text_output"]);
  } catch (error) {
    seen.push((error as Error).message);
  }
  return seen;
}

describe("generate", () => {
  test("keeps numbers exact in both directions", async () => {
    const bodies: string[] = [];
    const address = await httpServer(async (request, response) => {
      bodies.push(await text(request));
      response.end('{"model_name":"m","ids":[1,9007199254740993],"error":NaN}');
    });
    const reply = await connect(address).generate("m", { seed: 2n ** 60n, temperature: double(1) });
    expect(bodies).toEqual(['{"seed":1152921504606846976,"temperature":1.0}']);
    expect(reply).toEqual({ model_name: "m", ids: [1, 9007199254740993n], error: NaN });
  });

  test("an error with status 200 is an error", async () => {
    const client = connect(
      await httpServer((_, response) =>
        sendJson(response, 200, { error: "generate expects model to produce exactly 1 response" }),
      ),
    );
    await expect(client.generate("m", {})).rejects.toThrow("exactly 1 response");
  });
});

describe.each(SENDERS)("generateStream on %s", (_, sender) => {
  async function stream(write: (response: ServerResponse) => unknown, options?: HttpClientOptions) {
    const address = await httpServer((_, response) => write(response));
    return connect(address, { ...sender, ...options }).generateStream("m", {});
  }

  test.each(["\n", "\r\n", "\r"])("reads events that arrive a byte at a time, with %j line ends", async (end) => {
    const replies = await stream(async (response) => {
      response.writeHead(200, EVENTS);
      for (const byte of Buffer.from(
        `: hello${end}${end}data: {"text_output":"é😀"}${end}${end}data:{"text_output":${end}data:"b"}${end}${end}`,
      )) {
        response.write(Buffer.of(byte));
        await setImmediate();
      }
      response.end();
    });
    expect(await drain(replies)).toEqual(["é😀", "b"]);
  });

  test.each([
    ['data: {"error":"boom"}\n\n' + FIRST, /^INTERNAL: boom$/],
    ['data: {"text_output":\n\n', /^INTERNAL: .*malformed reply/],
    ["data: [1]\n\n", /^INTERNAL: .*must be a JSON object/],
    ["<html>\n", /^INTERNAL: .*an event is not valid/],
    ['data: {"text_output":"b"}', /^UNAVAILABLE: .*cut short/],
    ["da", /^UNAVAILABLE: .*cut short/],
    [`data: "${"x".repeat(2000)}"\n\n`, /^RESOURCE_EXHAUSTED: .*maxEventBytes/],
    [`data: "${"x".repeat(2000)}`, /^RESOURCE_EXHAUSTED: .*maxEventBytes/],
  ])("bad ending %# makes the loop throw, after what came before", async (rest, message) => {
    const replies = await stream((response) => response.writeHead(200, EVENTS).end(FIRST + rest), {
      limits: { maxEventBytes: 1000 },
    });
    expect(await drain(replies)).toEqual(["a", expect.stringMatching(message)]);
  });

  test("a connection cut between events makes the loop throw", async () => {
    const replies = await stream((response) =>
      response.writeHead(200, EVENTS).write(FIRST, () => response.socket!.end()),
    );
    expect(await drain(replies)).toEqual(["a", expect.stringMatching(/^UNAVAILABLE: .*cut short/)]);
  });

  test("a reply that is not a stream is an error, not an empty one", async () => {
    expect(await drain(await stream((response) => sendJson(response, 200, { outputs: [] })))).toEqual([
      expect.stringContaining("HTTP 200"),
    ]);
    expect(
      await drain(await stream((response) => response.writeHead(503, EVENTS).end('data: {"error":"busy"}\n\n'))),
    ).toEqual(["UNAVAILABLE: busy"]);
  });

  test("leaving the loop closes the connection", async () => {
    const closed = deferred();
    const replies = await stream((response) =>
      response.on("close", closed.resolve).writeHead(200, EVENTS).write(FIRST),
    );
    for await (const reply of replies) {
      expect(reply).toEqual({ text_output: "a" });
      break;
    }
    await closed.promise;
  });

  test("a slow reader holds the server back all the way, and loses nothing", async () => {
    const total = 4000;
    const padding = "x".repeat(16_384);
    let written = 0;
    const replies = await stream(async (response) => {
      response.writeHead(200, EVENTS);
      while (written < total)
        if (!response.write(`data: {"index":${written++},"padding":"${padding}"}\n\n`)) await once(response, "drain");
      response.end();
    });
    let [read, lead] = [0, 0];
    for await (const { index } of replies) {
      expect(index).toBe(read++);
      lead = Math.max(lead, written - read);
      // Slower than a server that nothing holds back, which writes at least one event in each turn.
      for (let turn = 0; turn < 4; turn++) await setImmediate();
    }
    expect(read).toBe(total);
    expect(lead).toBeLessThan(total / 2);
  });
});
