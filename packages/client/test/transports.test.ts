import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { describe, expect, test } from "vitest";
import { failureOf, times } from "./support/fakes.js";
import { accumulator, doubler, row, startPair, startServer, WIRES } from "./support/servers.js";

describe.each(WIRES)("$name", (wire) => {
  test("500 calls at once each get their own answer", async () => {
    const { client } = await startPair(wire, { double: doubler() });
    const responses = await Promise.all(times(500, (n) => client.infer("double", row(n), { id: `r${n}` })));
    expect(responses.map(({ id, outputs }) => [id, outputs["Y"]!.data[0]])).toEqual(
      times(500, (n) => [`r${n}`, 2 * n]),
    );
  });

  test("timeoutMs on a slow model ends in DEADLINE_EXCEEDED, retries included", async () => {
    const retry = { maxAttempts: 100, codes: ["DEADLINE_EXCEEDED", "UNAVAILABLE"] as const };
    const { server, client } = await startPair(wire, { double: doubler() }, { retry });
    server.faults.delay("double", { delayMs: 600_000 });
    expect((await failureOf(client.infer("double", row(1), { timeoutMs: 100 }))).code).toBe("DEADLINE_EXCEEDED");
    server.faults.clear();
    expect((await client.infer("double", row(1))).outputs["Y"]!.data[0]).toBe(2);
  });

  test("after a reused socket is reset, a stateless call succeeds and a sequence step is not replayed", async () => {
    const { server, client } = await startPair(wire, { double: doubler(), sum: accumulator() });
    await client.infer("sum", row(1), { sequence: { id: 7, start: true } });
    // On gRPC, sequences have a connection of their own.
    await client.infer("double", row(1));
    server.faults.dropConnection("double", { times: 1 });
    expect((await client.infer("double", row(4))).outputs["Y"]!.data[0]).toBe(8);

    server.faults.dropConnection("sum", { times: 1, afterResponses: 0 });
    expect((await failureOf(client.infer("sum", row(10), { sequence: { id: 7 } }))).code).toBe("UNAVAILABLE");
    const { outputs } = await client.infer("sum", row(100), { sequence: { id: 7, end: true } });
    expect(outputs["SUM"]!.data[0]).toBe(111);
  });

  test("a sequence sets its flags, keeps its steps in order, and ends when disposed", async () => {
    const { server, client } = await startPair(wire, { sum: accumulator() });
    const sequence = client.sequence("sum");
    server.faults.delay("sum", { delayMs: 20, times: 1 });
    const sums = await Promise.all([1, 2, 3].map((value) => sequence.infer(row(value))));
    expect(sums.map(({ outputs }) => outputs["SUM"]!.data[0])).toEqual([1, 3, 6]);
    await sequence[Symbol.asyncDispose]();
    await sequence[Symbol.asyncDispose]();
    expect(server.requests.map((request) => request.sequence)).toEqual(
      times(4, (step) => ({ id: sequence.id, start: step === 0, end: step === 3 })),
    );
    await expect(sequence.infer(row(1))).rejects.toThrow(/has ended/);
  });
});

test.each(["main", "worker"])(
  "closing twice, at once, in flight or never is silent and lets go: %s",
  async (thread) => {
    const server = await startServer({ models: { double: doubler(), stuck: doubler() } });
    server.faults.delay("stuck", { delayMs: 600_000 });
    const script = fileURLToPath(new URL("support/closing.mjs", import.meta.url));
    const args = ["--expose-gc", script, thread, server.httpAddress, server.grpcAddress];
    expect(await promisify(execFile)(process.execPath, args, { timeout: 50_000 })).toEqual({
      stdout: "done\n",
      stderr: "",
    });
  },
);
