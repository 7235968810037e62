import { expect, test } from "vitest";
import { expectFailure, failure, FOREVER_MS, Journal, only, pair, sleepFor } from "../helpers.js";
import type { Target } from "../target.js";

export function cancellationCases({ client }: Target): void {
  test("a call whose signal has already fired is not made", async () => {
    const signal = AbortSignal.abort();
    await expectFailure(client().infer("simple", pair, { signal }), "CANCELLED");
    await expectFailure(client().getServerMetadata({ signal }), "CANCELLED");
  });

  test("an abort fails the call, and reaches the model", async () => {
    const journal = new Journal();
    const abort = new AbortController();
    const options = { parameters: journal.parameters, signal: abort.signal };
    const outcome = failure(client().infer("sleep", sleepFor(FOREVER_MS), options));
    await journal.expectEvent("started");
    abort.abort();
    expect((await outcome).code).toBe("CANCELLED");
    await journal.expectEvent("cancelled");
  });

  test("a call to a slow model ends in DEADLINE_EXCEEDED, and the model is free again afterwards", async () => {
    await expectFailure(client().infer("sleep", sleepFor(FOREVER_MS), { timeoutMs: 100 }), "DEADLINE_EXCEEDED");
    expect(only(await client().infer("sleep", sleepFor(0)))).toBeGreaterThan(0);
  });
}
