import { InferenceError, type InferResponse, tensor } from "@x/protocol";
import { deferred } from "@x/protocol/internal";
import { describe, expect, test } from "vitest";
import { ResponseStream } from "../src/streams/response-stream.js";

const textOf = ({ text }: { text: string }): string => text;

function streamOf<T>(chunks: T[], error?: InferenceError): ResponseStream<T> {
  return new ResponseStream<T>(async (sink) => {
    for (const chunk of chunks) await sink.push(chunk);
    if (error) throw error;
  });
}

describe("toResponse", () => {
  test("gives one event of JSON for each chunk, whatever its text holds", async () => {
    const response = await streamOf([{ text: "a\n\ndata: b" }, { text: "é", seed: 2n ** 60n }]).toResponse();
    expect([response.status, response.headers.get("content-type")]).toEqual([200, "text/event-stream; charset=utf-8"]);
    expect(await response.text()).toBe(
      'data: {"text":"a\\n\\ndata: b"}\n\ndata: {"text":"é","seed":1152921504606846976}\n\n',
    );
  });

  test("gives tensors in the form of the generate routes", async () => {
    const chunk: InferResponse = {
      model: "m",
      version: "1",
      id: "",
      parameters: {},
      outputs: { Y: tensor(["a", "b"]) },
    };
    expect(await (await streamOf([chunk]).toResponse()).text()).toBe(
      'data: {"Y":["a","b"],"model_name":"m","model_version":"1"}\n\n',
    );
  });

  test("with a function, gives text that no browser takes for a page", async () => {
    const response = await streamOf([{ text: "" }, { text: "<b>" }, { text: "😀" }]).toResponse(textOf);
    expect(Object.fromEntries(response.headers)).toMatchObject({
      "content-type": "text/plain; charset=utf-8",
      "x-content-type-options": "nosniff",
    });
    expect(await response.text()).toBe("<b>😀");
  });

  test("a stream with no chunk is an empty success", async () => {
    const response = await streamOf([]).toResponse();
    expect([response.status, await response.text()]).toEqual([200, ""]);
  });

  test.each([
    [new InferenceError("NOT_FOUND", "why"), 404, null],
    [new InferenceError("INVALID_ARGUMENT", "why"), 400, null],
    [new InferenceError("DEADLINE_EXCEEDED", "why"), 504, null],
    [new InferenceError("UNAVAILABLE", "why", { retryAfterMs: 2000 }), 503, "2"],
    [new InferenceError("RESOURCE_EXHAUSTED", "why", { delivery: "not-run" }), 429, null],
  ])("an early %s is status %i", async (error, status, retryAfter) => {
    const response = await streamOf([], error).toResponse();
    expect([response.status, response.headers.get("retry-after")]).toEqual([status, retryAfter]);
    expect(await response.json()).toEqual({ error: "why" });
  });

  test("a later failure is a last event, or a body that does not end well", async () => {
    const failing = () => streamOf([{ text: "a" }], new InferenceError("INTERNAL", "boom"));
    expect(await (await failing().toResponse()).text()).toBe('data: {"text":"a"}\n\ndata: {"error":"boom"}\n\n');
    await expect((await failing().toResponse(textOf)).text()).rejects.toThrow("boom");
  });

  test.each(["a reader that leaves", "a function that throws"])("%s cancels the request", async (cause) => {
    const left = deferred<InferenceError>();
    const stream = new ResponseStream<{ text: string }>(async (sink) => {
      sink.onLeave = left.resolve;
      await sink.push({ text: "a" });
      await left.promise;
    });
    if (cause.startsWith("a reader")) await (await stream.toResponse()).body!.cancel();
    else await expect(stream.toResponse(() => undefined as never)).rejects.toThrow("must return a string or bytes");
    expect((await left.promise).code).toBe("CANCELLED");
  });
});
