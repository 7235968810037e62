import assert from "node:assert/strict";
import type { InferenceClient } from "@x/client";
import { type InferResponse, isInferenceError, tensor } from "@x/protocol";

/** What one scenario works with. */
export interface Turn {
  /** Over HTTP, gRPC or memory. */
  readonly client: InferenceClient;
  /** Over gRPC or memory. */
  readonly streams: InferenceClient;
  /** Different for every turn, so that another request's bytes cannot pass for this one's. */
  readonly seed: number;
  /** Mostly small, and now and then large enough for shared memory. */
  readonly length: number;
  /** Counts a request as sent and as settled, and passes its outcome on. */
  readonly track: <T>(request: Promise<T>) => Promise<T>;
}

function ramp(seed: number, length: number): Int32Array {
  const values = new Int32Array(length);
  for (let index = 0; index < length; index++) values[index] = seed + index;
  return values;
}

/** Checks every element of a response. */
export function expectValues({ outputs }: InferResponse, length: number, expected: (index: number) => number): void {
  const values = outputs["Y"]!.data as Int32Array;
  assert.equal(values.length, length, "a response has the wrong length");
  const wrong = values.findIndex((value, index) => value !== expected(index));
  assert.equal(wrong, -1, `element ${wrong} of a response is wrong`);
}

const addsOne =
  (model: string) =>
  async ({ client, seed, length, track }: Turn): Promise<void> => {
    const response = await track(client.infer(model, { X: tensor(ramp(seed, length)) }));
    expectValues(response, length, (index) => seed + index + 1);
  };

async function readStream({ streams, seed, length }: Turn, responses: number, leaveAt: number): Promise<void> {
  let seen = 0;
  for await (const response of streams.inferStream("count", { X: tensor(Int32Array.of(seed, responses, length)) })) {
    expectValues(response, length, () => seed + seen);
    if (++seen === leaveAt) return;
  }
  assert.equal(seen, responses, "a stream ended normally with the wrong number of responses");
}

/** Starts a sequence's steps without waiting. Any step may fail, but none may give a sum that lacks an earlier one. */
export async function queuedSteps(client: InferenceClient, seed: number): Promise<void> {
  await using sequence = client.sequence("sum");
  const steps = [1, 2, 3, 4].map(async (step) => {
    const response = await sequence.infer({ X: tensor(Int32Array.of(seed)) }, { end: step === 4 });
    expectValues(response, 1, () => step * seed);
  });
  const failures = (await Promise.allSettled(steps)).flatMap((step) =>
    step.status === "rejected" ? [step.reason as unknown] : [],
  );
  if (failures.length > 0) throw failures.find((failure) => !isInferenceError(failure)) ?? failures[0];
}

/** The kinds of traffic. Each throws an `AssertionError` for a wrong value, and lets any unplanned failure through. */
export const SCENARIOS: Readonly<Record<string, (turn: Turn) => Promise<void>>> = {
  plain: addsOne("add"),
  nested: addsOne("relay"),
  steady: addsOne("steady"),
  async batched({ client, seed, length, track }) {
    const response = await track(client.infer("batched", { X: tensor(ramp(seed, length), { shape: [1, length] }) }));
    expectValues(response, length, (index) => 2 * (seed + index));
  },
  stream: (turn) => turn.track(readStream(turn, turn.seed % 5, -1)),
  leftStream: (turn) => turn.track(readStream(turn, 8, 2)),
  async sequence({ client, seed, track }) {
    for (let step = 1; step <= 3; step++) {
      const sequence = { id: seed, start: step === 1, end: step === 3 };
      const response = await track(client.infer("sum", { X: tensor(Int32Array.of(seed)) }, { sequence }));
      expectValues(response, 1, () => step * seed);
    }
  },
  queuedSteps: ({ client, seed, track }) => track(queuedSteps(client, seed)),
  async refused({ client, seed, track }) {
    const outcome: unknown = await track(client.infer("add", { X: tensor(Int32Array.of(-seed)) })).catch(
      (thrown: unknown) => thrown,
    );
    assert.ok(isInferenceError(outcome), "a request that must fail succeeded");
    if (!outcome.details.endsWith(`refused ${-seed}`)) throw outcome;
  },
  async aborted({ streams, seed, length, track }) {
    const signal = AbortSignal.timeout(seed % 4);
    try {
      const response = await track(streams.infer("relay", { X: tensor(ramp(seed, length)) }, { signal }));
      expectValues(response, length, (index) => seed + index + 1);
    } catch (thrown) {
      if (!signal.aborted || !isInferenceError(thrown)) throw thrown;
    }
  },
};
