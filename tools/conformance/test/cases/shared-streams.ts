import type { GrpcClient } from "@x/grpc";
import { tensor } from "@x/protocol";
import { expect, test } from "vitest";
import { addend, collect, failure, FOREVER_MS, Journal, only, pair, repeated } from "../helpers.js";
import type { Target } from "../target.js";

export function sharedStreamCases({ client, server }: Target): void {
  const open = () => (client() as GrpcClient).openStream();

  test("requests that overlap each get their own responses", async () => {
    await using stream = open();
    const inputs = [repeated([1, 2, 3], 20), repeated([4, 5]), repeated([])];
    const results = await Promise.all(inputs.map((each) => collect(stream.send("repeat", each))));
    expect(results.map((responses) => responses.map(only))).toEqual([[1, 2, 3], [4, 5], []]);
  });

  const [sums, repeats] = [["simple", pair] as const, ["repeat", repeated([1, 2], 20)] as const];
  const [unknown, broken] = [["absent", pair] as const, ["fail", { CODE: tensor(["INTERNAL"]) }] as const];
  const unmixed = [
    ["an unknown model among ordinary ones", sums, unknown, 1],
    ["a failing model among ordinary ones", sums, broken, 1],
    ["a failing request among decoupled ones", repeats, ["repeat", repeated([1, -1])], 2],
  ] as const;
  // Triton 2.51 can crash when a stream has requests for decoupled models and for others in flight at once.
  const mixed = [
    ["an unknown model among decoupled ones", repeats, unknown, 2],
    ["a failing model among decoupled ones", repeats, broken, 2],
  ] as const;

  test.each(server === "triton" ? unmixed : [...unmixed, ...mixed])(
    "%s rejects alone, with its id",
    async (_, good, bad, count) => {
      await using stream = open();
      const [a, b, c] = await Promise.all([
        collect(stream.send(good[0], good[1], { id: "A" })),
        failure(collect(stream.send(bad[0], bad[1], { id: "B" }))),
        collect(stream.send(good[0], good[1], { id: "C" })),
      ]);
      const ids = [a, c].map((responses) => responses.map(({ id }) => id).join(""));
      expect([ids, b.requestId]).toEqual([["A".repeat(count), "C".repeat(count)], "B"]);
    },
  );

  test("the steps of a sequence run in the order of sending", async () => {
    await using stream = open();
    const steps = [1, 2, 3, 4].map((step) =>
      collect(stream.send("accumulate", addend(step), { sequence: { id: 21, start: step === 1, end: step === 4 } })),
    );
    expect((await Promise.all(steps)).flat().map(only)).toEqual([1, 3, 6, 10]);
  });

  test("a step that was sent behind a refused one gives no value", async () => {
    await using stream = open();
    const steps = [addend(1), pair, addend(100)].map((inputs, index) =>
      collect(stream.send("accumulate", inputs, { sequence: { id: 22, start: index === 0, end: index === 2 } })),
    );
    const [first, refused, behind] = await Promise.all([steps[0]!, failure(steps[1]!), failure(steps[2]!)]);
    expect([first.map(only), refused.code, behind.code]).toEqual([[1], "INVALID_ARGUMENT", "FAILED_PRECONDITION"]);
  });

  test("pipe gives all responses and errors, and ends after the last", async () => {
    await using stream = open();
    const results = await collect(
      stream.pipe([
        { model: "repeat", inputs: repeated([-1]) },
        { model: "repeat", inputs: repeated([1, 2]) },
      ]),
    );
    const seen = results
      .toSorted((a, b) => a.index - b.index)
      .map(({ response, error }) => error?.code ?? only(response!));
    expect(seen).toEqual(["INTERNAL", 1, 2]);
  });

  test("a half-close is not a cancel", async () => {
    const journal = new Journal();
    await using stream = open();
    const responses = collect(stream.send("repeat", repeated([1, 2, 3], 50), { parameters: journal.parameters }));
    await stream.end();
    expect((await responses).map(only)).toEqual([1, 2, 3]);
    expect(journal.events()).toEqual(["started"]);
  });

  test("cancel fails what is in flight, and reaches the model", async () => {
    const journal = new Journal();
    await using stream = open();
    const outcome = failure(
      collect(stream.send("repeat", repeated([1, 2], FOREVER_MS), { parameters: journal.parameters })),
    );
    await journal.expectEvent("started");
    stream.cancel();
    expect((await outcome).code).toBe("CANCELLED");
    await journal.expectEvent("cancelled");
  });
}
