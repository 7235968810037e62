import { tensor } from "@x/protocol";
import { expect, test } from "vitest";
import { collect, expectFailure, failure, FOREVER_MS, Journal, pair, rows, sleepFor } from "../helpers.js";
import { startRelay } from "../relay.js";
import { connect, noticesEarlyLeaving, type Target } from "../target.js";

export function connectionCases(target: Target): void {
  const zeros = { INPUT0: tensor(new Float32Array(250_000)) };

  test.each(["gzip", "deflate"] as const)(
    "%s shrinks a request, and an HTTP response, and changes no result",
    async (compression) => {
      const relay = await startRelay(target.address());
      await using client = connect(target, relay.address);
      const { outputs } = await client.infer("identity", zeros, { compression, responseCompression: compression });
      expect(outputs.OUTPUT0?.shape).toEqual([250_000]);
      expect(outputs.OUTPUT0?.toFloat32().some((value) => value !== 0)).toBe(false);
      expect(relay.bytes.up + (target.transport === "http" ? relay.bytes.down : 0)).toBeLessThan(50_000);
    },
  );

  test("headers and query parameters that the server does not know are ignored", async () => {
    await using client = connect(target, target.address(), { headers: () => Promise.resolve({ "x-token": "a" }) });
    const options = { headers: { "x-call": "b" }, ...(target.transport === "http" && { query: { c: ["1", "2"] } }) };
    expect((await client.infer("simple", pair, options)).outputs.OUTPUT0).toEqual(rows(7));
    expect(await client.isModelReady("simple", options)).toBe(true);
  });

  test("a message past the limit is refused with its size, the limit and the option", async () => {
    await using client = connect(target, target.address(), { maxMessageBytes: 500_000 });
    await expectFailure(client.infer("identity", zeros), "RESOURCE_EXHAUSTED", /1000\d{3}.*500000.*maxMessageBytes/);
    expect(await client.isServerLive()).toBe(true);
  });

  const early = ["before the first response", "sleep", { DELAY_MS: FOREVER_MS }, 0] as const;
  const midway = ["midway", "repeat", { IN: [1, 2], DELAY_MS: FOREVER_MS }, 1] as const;

  test.each(noticesEarlyLeaving(target) ? [early, midway] : [midway])(
    "a connection that drops %s throws and cancels, and the next call works",
    async (_, model, body, count) => {
      const journal = new Journal();
      const relay = await startRelay(target.address());
      await using client = connect(target, relay.address);
      const seen: unknown[] = [];
      const outcome = failure(collect(client.generateStream(model, { ...body, ...journal.parameters }), seen));
      await journal.expectEvent("started");
      await expect.poll(() => seen.length, { timeout: 30_000 }).toBe(count);
      relay.cut();
      expect((await outcome).code).toBe("UNAVAILABLE");
      await journal.expectEvent("cancelled");
      expect((await client.infer("simple", pair)).outputs.OUTPUT0).toEqual(rows(7));
      expect(journal.events()).toEqual(["started", "cancelled"]);
    },
  );

  test("close lets a call in flight finish, may be repeated, and refuses later calls", async () => {
    const journal = new Journal();
    const client = connect(target, target.address());
    const call = client.infer("sleep", sleepFor(200), { parameters: journal.parameters });
    await journal.expectEvent("started");
    await Promise.all([client.close({ timeoutMs: 30_000 }), client.close({ timeoutMs: 30_000 })]);
    expect((await call).model).toBe("sleep");
    expect((await failure(client.isServerLive())).message).toMatch(/closed/);
  });
}
