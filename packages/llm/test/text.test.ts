import fc from "fast-check";
import { expect, test } from "vitest";
import { readLogprobs } from "../src/dialects/vllm-logprobs.js";
import { Deltas } from "../src/text/deltas.js";
import { StringFinder } from "../src/text/string-finder.js";

const seeded = { seed: 7, numRuns: 500 };
const fewLetters = (minLength: number, maxLength: number) =>
  fc.string({ unit: fc.constantFrom("a", "b", " "), minLength, maxLength });

test("the text before the first stop string is the same however the text is cut", () => {
  const property = fc.property(
    fc.array(fewLetters(0, 4)),
    fc.array(fewLetters(1, 5), { maxLength: 3 }),
    (pieces, stops) => {
      const text = pieces.join("");
      const found = stops.filter((stop) => text.includes(stop)).map((stop) => ({ start: text.indexOf(stop), stop }));
      const [first] = found.sort((a, b) => a.start + a.stop.length - (b.start + b.stop.length) || a.start - b.start);
      const finder = new StringFinder(stops);
      let given = "";
      for (const piece of pieces) if (finder.rest === undefined) given += finder.push(piece);
      expect(given + finder.flush()).toBe(text.slice(0, first?.start));
    },
  );
  fc.assert(property, seeded);
});

test.each([false, true])("bytes that are cut anywhere give whole characters (cumulative: %s)", (cumulative) => {
  const texts = fc.string({ unit: fc.constantFrom("a", " ", "é", "聪", "😀", "\uFEFF"), maxLength: 30 });
  const property = fc.property(texts, fc.integer({ min: 1, max: 30 }), (text, size) => {
    const bytes = new TextEncoder().encode(text);
    const deltas = new Deltas(cumulative, []);
    let given = "";
    for (let start = 0; start < bytes.length; start += size) {
      given += deltas.push(bytes.subarray(cumulative ? 0 : start, start + size));
      expect(text.startsWith(given)).toBe(true);
    }
    expect(given + deltas.flush()).toBe(text);
  });
  fc.assert(property, seeded);
});

test("cumulative text may tidy its spaces, but text that changes is an error", () => {
  const deltas = new Deltas(true, ["Say: "]);
  expect(["Say: it", "Say: it ", "Say: it's"].map((text) => deltas.push(text))).toEqual(["it", " ", "'s"]);
  expect(() => deltas.push("Say: that is")).toThrow("does not begin with the text of the one before");
});

test("vLLM's logprobs keep their order, and may hold Python's numbers", () => {
  const json = `[{"90": {"logprob": -Infinity, "rank": 2, "decoded_token": "\\"1\\": NaN"}, "4": {"logprob": -1, "decoded_token": "b"}}]`;
  expect(readLogprobs(json, 1)).toEqual([
    { id: 90, token: '"1": NaN', logprob: -Infinity, top: [{ id: 4, token: "b", logprob: -1 }] },
  ]);
});
