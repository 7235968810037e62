import { expect, test } from "vitest";
import { addend, expectFailure, only, pair } from "../helpers.js";
import type { Target } from "../target.js";

export function sequenceCases({ client }: Target): void {
  test("interleaved sequences keep their own state, under integer and string ids", async () => {
    const ids = [7, 2n ** 64n - 1n, "seven"];
    const sums: unknown[] = [];
    for (const step of [1, 2, 3]) {
      for (const [index, id] of ids.entries()) {
        const sequence = { id, start: step === 1, end: step === 3 };
        sums.push(only(await client().infer("accumulate", addend(step * 10 ** index), { sequence })));
      }
    }
    expect(sums).toEqual([1, 10, 100, 3, 30, 300, 6, 60, 600]);
  });

  test("one request may start and end a sequence, whose id is then unknown", async () => {
    const call = (start: boolean) => client().infer("accumulate", addend(4), { sequence: { id: 8, start, end: true } });
    expect(only(await call(true))).toBe(4);
    await expectFailure(call(false), "INVALID_ARGUMENT", "must specify the START flag");
  });

  test("a request outside any sequence is refused", () =>
    expectFailure(client().infer("accumulate", addend(1)), "INVALID_ARGUMENT", "non-zero or non-empty correlation ID"));

  test("the helper fails the steps behind one that the server refuses", async () => {
    await using sequence = client().sequence("accumulate", { endInputs: addend(0) });
    const [first, refused, behind] = [addend(1), pair, addend(100)].map((inputs) => sequence.infer(inputs));
    await Promise.all([
      expectFailure(refused!, "INVALID_ARGUMENT", "input"),
      expectFailure(behind!, "FAILED_PRECONDITION", "an earlier step of sequence"),
    ]);
    expect(only(await first!)).toBe(1);
  });

  test("the helper keeps steps in order, and frees its slot when disposed", async () => {
    // The model has four slots, so the fifth round would wait for a minute if none were freed.
    for (let round = 0; round < 5; round++) {
      await using sequence = client().sequence("accumulate", { timeoutMs: 30_000 });
      const responses = await Promise.all([1, 2, 3].map((value) => sequence.infer(addend(value))));
      expect(responses.map(only)).toEqual([1, 3, 6]);
    }
  });
}
