import { expect, it } from "vitest";
import { readText } from "../src/channel/recent-texts.js";

it("never gives a remembered text for other bytes", () => {
  // "Aa" and "BB" share a slot, and the code units of "Ã©" are the bytes of "é".
  const names = Array.from({ length: 2000 }, (_, index) => `INPUT${index}`);
  const texts = ["Aa", "BB", "Aa", "Ã©", "é", "x".repeat(100), ...names, ...names];
  expect(texts.map((text) => readText(Buffer.from(`<${text}>`), 1, 1 + Buffer.byteLength(text)))).toEqual(texts);
});
