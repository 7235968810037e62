import type { GrpcClient } from "@x/grpc";
import type { InferenceError, InferResponse } from "@x/protocol";
import { deferred } from "@x/protocol/internal";
import { defineModel } from "@x/stub";
import { describe, expect, test } from "vitest";
import { collect, failureOf, failWith, fakeClient, INPUTS } from "./support/fakes.js";
import { GRPC, row, startPair, WIRES } from "./support/servers.js";

const BEHIND = "behind a lost step";
const WRONG_SHAPE = { X: { datatype: "FP32", shape: [1, 2], data: Float32Array.of(5, 5) } } as const;

/** A running sum whose steps wait at a gate. A negative step throws. */
function gatedSum() {
  const [entered, gate] = [deferred(), deferred()];
  const seen: number[] = [];
  const sum = defineModel({
    maxBatchSize: 1,
    inputs: { X: { datatype: "FP32", dims: [1] } },
    outputs: { SUM: { datatype: "FP32", dims: [1] } },
    config: { sequenceBatching: { maxSequenceIdleMicroseconds: 60_000_000 } },
    async execute({ inputs: { X }, sequence }) {
      const value = X.data[0]!;
      seen.push(value);
      entered.resolve();
      await gate.promise;
      if (value < 0) throw new Error("negative");
      const { state } = sequence!;
      return { SUM: [[(state["sum"] = Number(state["sum"] ?? 0) + value)]] };
    },
  });
  return { models: { sum }, seen, entered: entered.promise, open: gate.resolve };
}

function outcome(step: Promise<InferResponse> | AsyncIterable<InferResponse>): Promise<unknown> {
  const response = step instanceof Promise ? step : collect(step).then(([first]) => first!);
  return response.then(
    ({ outputs }) => outputs["SUM"]!.data[0],
    (error: InferenceError) => (/an earlier step of sequence .* was lost/.test(error.details) ? BEHIND : error.code),
  );
}

describe.each(WIRES)("sequence() over $name", (wire) => {
  test("a step that times out in the line fails those behind it, and those ahead of it run", async () => {
    const model = gatedSum();
    const sequence = (await startPair(wire, model.models)).client.sequence("sum");
    const ahead = [outcome(sequence.infer(row(1))), outcome(sequence.infer(row(2)))];
    const lost = outcome(sequence.infer(row(10), { timeoutMs: 1 }));
    const behind = failureOf(sequence.infer(row(100)));
    expect(await lost).toBe("DEADLINE_EXCEEDED");
    model.open();
    expect(await Promise.all(ahead)).toEqual([1, 3]);
    expect(await behind).toMatchObject({
      code: "FAILED_PRECONDITION",
      delivery: "not-run",
      details: expect.stringMatching(/was not sent; start a new sequence.*DEADLINE_EXCEEDED/),
    });
    expect(await outcome(sequence.infer(row(1000)))).toBe(BEHIND);
    await sequence.end();
    expect(model.seen).toEqual([1, 2, 0]);
  });

  test("when the first step is given up, the second does not start the sequence in its place", async () => {
    const model = gatedSum();
    const sequence = (await startPair(wire, model.models)).client.sequence("sum");
    const controller = new AbortController();
    const steps = [
      sequence.infer(row(1), { signal: controller.signal }),
      sequence.infer(row(10)),
      sequence.infer(row(100)),
    ].map(outcome);
    await model.entered;
    controller.abort();
    expect(await Promise.all(steps)).toEqual(["CANCELLED", BEHIND, BEHIND]);
    model.open();
  });

  test.each([
    ["the client", { X: 5 }],
    ["the server", WRONG_SHAPE],
  ])("a step whose input %s refuses fails those behind it", async (_, inputs) => {
    const model = gatedSum();
    model.open();
    const sequence = (await startPair(wire, model.models)).client.sequence("sum");
    await sequence.infer(row(1));
    const steps = [sequence.infer(inputs as never), sequence.infer(row(100))].map(outcome);
    expect(await Promise.all(steps)).toEqual(["INVALID_ARGUMENT", BEHIND]);
  });

  test("the sequence goes on after a step that its model failed, or one that its caller waited for", async () => {
    const model = gatedSum();
    model.open();
    const sequence = (await startPair(wire, model.models)).client.sequence("sum");
    expect(await outcome(sequence.infer(WRONG_SHAPE))).toBe("INVALID_ARGUMENT");
    const steps = [1, -1, 100].map((value) => outcome(sequence.infer(row(value))));
    expect(await Promise.all(steps)).toEqual([1, "INTERNAL", 101]);
    expect(await outcome(sequence.infer({ X: 5 } as never))).toBe("INVALID_ARGUMENT");
    expect(await outcome(sequence.infer(row(1000)))).toBe(1101);
  });
});

test.each([
  ["first", 0, "the process of the model died"],
  [
    "second",
    1,
    "Failed to process the request(s) for model instance 'm_0', message: Stub process 'm_0' is not healthy.",
  ],
])("the death of a process during the %s step fails those behind it", async (_, earlier, message) => {
  const { client, transport } = fakeClient();
  const sequence = client.sequence("m");
  if (earlier) await sequence.infer(INPUTS);
  transport.answer = failWith("answered", "INTERNAL", message);
  expect(await Promise.all([sequence.infer(INPUTS), sequence.infer(INPUTS)].map(outcome))).toEqual([
    "INTERNAL",
    BEHIND,
  ]);
  expect(transport.seen).toHaveLength(earlier + 1);
});

describe("steps on a shared stream", () => {
  const step = (start = false) => ({ sequence: { id: 7, start } });

  test("one that times out before it is written fails those behind it, until the sequence starts again", async () => {
    const model = gatedSum();
    model.open();
    const { client } = await startPair(GRPC, model.models);
    const token = deferred<Record<string, string>>();
    await using stream = (client as GrpcClient).openStream({ headers: () => token.promise });
    const first = outcome(stream.send("sum", row(1), step(true)));
    const lost = outcome(stream.send("sum", row(10), { ...step(), timeoutMs: 1 }));
    const behind = outcome(stream.send("sum", row(100), step()));
    const again = [stream.send("sum", row(2), step(true)), stream.send("sum", row(20), step())].map(outcome);
    await lost;
    token.resolve({});
    expect(await Promise.all([first, lost, behind, ...again])).toEqual([1, "DEADLINE_EXCEEDED", BEHIND, 2, 22]);
    expect(model.seen).toEqual([1, 2, 20]);
  });

  test.each([
    ["the client", { X: 5 }],
    ["the server", WRONG_SHAPE],
  ])("pipe gives no value behind a step that %s refused", async (_, inputs) => {
    const model = gatedSum();
    model.open();
    const { client } = await startPair(GRPC, model.models);
    const requests = [row(1), inputs as never, row(100)].map((each, index) => ({
      model: "sum",
      inputs: each,
      ...step(index === 0),
    }));
    const results = (await collect((client as GrpcClient).openStream().pipe(requests))).sort(
      (a, b) => a.index - b.index,
    );
    const steps = results.map(({ response, error }) => (error ? Promise.reject(error) : Promise.resolve(response)));
    expect(await Promise.all(steps.map(outcome))).toEqual([1, "INVALID_ARGUMENT", BEHIND]);
  });

  test("one whose reader has left is still sent, so the next has the right state", async () => {
    const model = gatedSum();
    model.open();
    const { client } = await startPair(GRPC, model.models);
    await using stream = (client as GrpcClient).openStream();
    await outcome(stream.send("sum", row(1), step(true)));
    const steps = [2, 10, 100].map((value) => stream.send("sum", row(value), step()));
    // Within this turn the steps are handed to the stream, where the last two wait behind the first.
    for (let tick = 0; tick < 100; tick++) await Promise.resolve();
    await steps[1]!.return();
    expect(await outcome(steps[2]!)).toBe(113);
  });
});
