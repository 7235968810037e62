import { request } from "node:http";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { collect, failure, ints, PLACES, type Served, serveModels, valuesOf } from "./harness.js";

describe.each(PLACES)("a decoupled model that runs %s", (place) => {
  let served: Served;
  beforeAll(async () => {
    served = await serveModels(place, ["stream"], { allowHttp: true });
  });
  afterAll(() => served.server.close());
  const act = (name: string, inputs = ints(), id = "") =>
    served.client.inferStream("stream", inputs, { id, parameters: { act: name } });

  test.each(["yield", "yieldSync", "send"])("gives exactly its 0, 1, 5 or 2,000 responses by %s", async (name) => {
    for (const length of [0, 1, 5, 2000]) {
      const values = Array.from({ length }, (_, index) => index);
      expect(await collect(act(name, ints(...values)))).toEqual(values);
    }
  });

  test.each([1, 100_000])("may reuse a buffer of %i elements as soon as yield resumes", async (length) => {
    const responses = [];
    for await (const response of act("reuse", ints(length))) responses.push(response);
    const seen = responses.map((response) => [response.parameters["index"], ...new Set(valuesOf(response))]);
    expect(seen).toEqual([0, 1, 2, 3, 4].map((index) => [index, index]));
  });

  test("is cancelled for a reader that leaves, while the other reader finishes", async () => {
    const other = act("yield", ints(1, 2, 3));
    await other.next();
    for await (const response of act("endless", ints(1), "a")) if (valuesOf(response)[0] === 3) break;
    expect(await served.journal.take("left a")).toContain("aborted: true");
    expect(await collect(other)).toEqual([2, 3]);
  });

  test.each([
    ["before the first response", []],
    ["midway", [1]],
  ])("sees a socket that drops %s", async (id, X) => {
    const post = request(`http://${served.server.httpAddress}/v2/models/stream/generate_stream`, { method: "POST" });
    const answered = new Promise((resolve) =>
      post.on("response", (reply) => reply.on("error", resolve).once("data", resolve)),
    );
    post.on("error", () => undefined).end(JSON.stringify({ id, X, act: "wait" }));
    await served.journal.take("waiting");
    if (X.length > 0) await answered;
    post.destroy();
    await served.journal.take("aborted");
    expect(await collect(act("yield", ints(5)))).toEqual([5]);
  });

  test.each([
    [1, 400],
    [250_000, 40],
  ])("waits for a stalled reader of %i elements, and holds up no other", async (length, bound) => {
    const stalled = act("endless", ints(length), "s");
    await stalled.next();
    // Each probe is a round trip through the same instance, so a model that was not held back would get ahead.
    for (let probe = 0; probe < 50; probe++) expect((await collect(act("produced")))[0]).toBeLessThan(bound);
    for (let expected = 2; expected < 2 * bound; expected++) {
      expect((await stalled.next()).value!.outputs["Y"]!.data.at(-1)).toBe(expected);
    }
    await stalled.return();
    await served.journal.take("left s");
  });

  test("runs many requests at once", async () => {
    const streams = Array.from({ length: 100 }, (_, index) => act("wait", ints(index)));
    const firsts = await Promise.all(streams.map(async (stream) => valuesOf((await stream.next()).value!)[0]));
    expect(firsts).toEqual(streams.map((_, index) => index));
    await Promise.all(streams.map((stream) => stream.return()));
  });

  test("gives its responses and then its error", async () => {
    const stream = act("throw");
    expect(valuesOf((await stream.next()).value!)).toEqual([1]);
    expect((await failure(stream.next())).message).toBe("ABORTED: gave up");
  });

  test.each(["return", "returnAfterYield"])("is named when it does %s", async (name) => {
    expect((await failure(collect(act(name)))).message).toMatch(/^INTERNAL: model 'stream' is decoupled.*yield/);
  });

  test("is stopped after a wrong output", async () => {
    expect((await failure(collect(act("wrong")))).message).toMatch(/(?=.*'stream')(?=.*'Y').*FP32/);
    await served.journal.take("stopped after a wrong output");
  });

  test("is refused a send after the end", async () => {
    await collect(act("keepSend"));
    expect(await collect(act("sendLate"))).toEqual([]);
    expect(await served.journal.take("refused:")).toContain("after its request had ended");
  });
});
