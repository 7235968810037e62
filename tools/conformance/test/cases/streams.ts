import type { GenerateResponse, InferResponse } from "@x/protocol";
import { expect, test } from "vitest";
import { collect, expectFailure, failure, FOREVER_MS, Journal, only, pair, repeated, rows } from "../helpers.js";
import type { Target } from "../target.js";

export function streamCases({ client }: Target): void {
  test.each([0, 1, 5])("a stream gives all %i of a model's responses, wherever its final flag is", async (count) => {
    const values = [4, 3, 2, 1, 0].slice(0, count);
    for (const final_on_last of [false, true]) {
      const responses = await collect(
        client().inferStream("repeat", repeated(values), { parameters: { final_on_last } }),
      );
      expect(responses.map(only)).toEqual(values);
    }
  });

  test("each response has the request's id, and no stream flag", async () => {
    const responses = await collect(client().inferStream("repeat", repeated([1, 2]), { id: "mine" }));
    const expected = { model: "repeat", version: "1", id: "mine", parameters: {}, outputs: expect.anything() };
    expect(responses).toEqual([expected, expected]);
  });

  test("an ordinary model gives a stream of one", async () => {
    const responses = await collect(client().inferStream("simple", pair));
    expect(responses.map(({ outputs }) => outputs.OUTPUT0)).toEqual([rows(7)]);
  });

  test("a failure throws after the responses that came before it", async () => {
    const seen: InferResponse[] = [];
    const stream = client().inferStream("repeat", repeated([1, 2, -1, 3]));
    await expectFailure(collect(stream, seen), "INTERNAL", "cannot repeat -1");
    expect(seen.map(only)).toEqual([1, 2]);
  });

  test("a refusal throws with its code", async () => {
    await expectFailure(collect(client().inferStream("absent", pair)), "NOT_FOUND", "Request for unknown model");
    await expectFailure(collect(client().inferStream("simple", repeated([1]))), "INVALID_ARGUMENT", "unexpected");
  });

  test("break cancels the model's work", async () => {
    const journal = new Journal();
    const stream = client().inferStream("repeat", repeated([1, 2], FOREVER_MS), { parameters: journal.parameters });
    for await (const response of stream) {
      expect(only(response)).toBe(1);
      break;
    }
    await journal.expectEvent("cancelled");
  });

  test("an abort throws, and cancels the model's work", async () => {
    const journal = new Journal();
    const abort = new AbortController();
    const options = { parameters: journal.parameters, signal: abort.signal };
    const outcome = failure(collect(client().inferStream("repeat", repeated([1, 2], FOREVER_MS), options)));
    await journal.expectEvent("started");
    abort.abort();
    expect((await outcome).code).toBe("CANCELLED");
    await journal.expectEvent("cancelled");
  });
}

export function generateCases({ client }: Target): void {
  const head = { model_name: "words", model_version: "1" };

  test("generate maps keys to inputs and parameters, and outputs to keys", async () => {
    const reply = await client().generate(
      "inspect",
      { INPUT0: 1, id: "q", x: 2, parameters: { y: "é" } },
      { version: "1" },
    );
    expect(reply).toEqual({ id: "q", model_name: "inspect", model_version: "1", REPORT: expect.any(String) });
    expect(JSON.parse(reply.REPORT as string).parameters).toEqual({ id: "q", x: 2, y: "é" });
  });

  test("generate gives arrays flat, and works out the batch dimension", async () => {
    const reply = await client().generate("simple", { INPUT0: [...pair.INPUT0.data], INPUT1: [...pair.INPUT1.data] });
    expect(reply.OUTPUT0).toEqual([...rows(7).data]);
  });

  test("generate takes a decoupled model's one response, and refuses several", async () => {
    expect(await client().generate("words", { text_input: "one" })).toEqual({ ...head, text_output: "one" });
    expect((await failure(client().generate("words", { text_input: "one two" }))).message).toMatch(
      "exactly 1 response",
    );
  });

  test("generateStream gives every response, and ends", async () => {
    for (const words of [[], ["é"], ["a", '"b"', "data:", "😀", "e"]]) {
      const chunks = await collect(client().generateStream("words", { text_input: words.join(" ") }));
      expect(chunks).toEqual(words.map((text_output) => ({ ...head, text_output })));
    }
    expect(await collect(client().generateStream("words", { text_input: "a b c", max_words: 2 }))).toHaveLength(2);
  });

  test("a failure throws, before the first response or after it", async () => {
    for (const before of [[], [1, 2]]) {
      const seen: GenerateResponse[] = [];
      const error = await failure(collect(client().generateStream("repeat", { IN: [...before, -1] }), seen));
      expect(error.message).toMatch("cannot repeat -1");
      expect(seen.map((chunk) => chunk.OUT)).toEqual(before);
    }
  });

  test("generate takes an input that is nested as its shape is", async () => {
    expect(await client().generate("words", { text_input: [["one"]] })).toEqual({ ...head, text_output: "one" });
  });

  test.each<object>([
    { temperature: null },
    { parameters: { temperature: null } },
    { parameters: null },
    { sampling: { temperature: 1 } },
    { stop: ["a"] },
    { id: 5 },
    { INPUT0: null },
    { INPUT0: [null] },
    { INPUT0: "1" },
    { INPUT0: true },
    { INPUT0: 1.5 },
    { INPUT0: [1, 2] },
    { INPUT0: [[1, 2]] },
    { parameters: { INPUT0: 1 } },
  ])("generate refuses %j as the caller's mistake", async (mistake) => {
    const body = { INPUT0: 1, ...mistake };
    const errors = [client().generate("inspect", body), collect(client().generateStream("inspect", body))].map(failure);
    expect(await Promise.all(errors)).toMatchObject([{ code: "INVALID_ARGUMENT" }, { code: "INVALID_ARGUMENT" }]);
  });

  test("toResponse has the status of an early failure", async () => {
    expect((await client().generateStream("absent", {}).toResponse()).status).toBe(404);
    const response = await client().generateStream("words", { text_input: "a b" }).toResponse();
    expect((await response.text()).match(/^data: /gm)).toHaveLength(2);
  });

  test("an unknown model is NOT_FOUND", async () => {
    await expectFailure(client().generate("absent", {}), "NOT_FOUND", "Request for unknown model");
    await expectFailure(collect(client().generateStream("absent", {})), "NOT_FOUND", "Request for unknown model");
  });

  test("leaving one of two generations cancels that one alone", async () => {
    const [left, kept] = [new Journal(), new Journal()];
    const other = collect(client().generateStream("repeat", { IN: [1, 2, 3], DELAY_MS: 50, ...kept.parameters }));
    for await (const _ of client().generateStream("repeat", { IN: [1, 2], DELAY_MS: FOREVER_MS, ...left.parameters }))
      break;
    await left.expectEvent("cancelled");
    expect((await other).map((chunk) => chunk.OUT)).toEqual([1, 2, 3]);
    expect(kept.events()).toEqual(["started"]);
  });
}
