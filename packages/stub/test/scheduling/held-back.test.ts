import { DEFAULT_LIMITS } from "@x/protocol";
import { createModelConfig } from "@x/protocol/config";
import { Signature } from "@x/runtime/internal";
import { describe, expect, test } from "vitest";
import { Claim } from "../../src/budget/claim.js";
import { ReplySize } from "../../src/budget/reply-size.js";
import { ServerBudget } from "../../src/budget/server-budget.js";
import type { JobCall } from "../../src/contracts/scheduler.js";
import { advance, int32, outcomes, TestModel, useFakeClock } from "./harness.js";

useFakeClock();

/** A stream whose socket has taken none of its replies. */
function stalledStream() {
  const account = new ServerBudget(DEFAULT_LIMITS).open(() => undefined);
  account.send(account.shareBytes);
  const replySize = { expectedBytes: 0, note() {} } as never;
  return {
    call: (isStep = false): Partial<JobCall> => ({ pace: new Claim(account, replySize, isStep) }),
    read: () => account.sent(account.shareBytes),
  };
}

describe("the requests of a stream whose caller is not reading", () => {
  test("leave the instance and the queue's places to others, and run in order once it reads", async () => {
    const dynamicBatching = { defaultQueuePolicy: { maxQueueSize: 2 } };
    const model = await TestModel.start({ maxBatchSize: 1, dynamicBatching });
    const stream = stalledStream();
    const held = [1, 2, 3].map((x) => model.send(x, {}, stream.call()));
    const other = model.send(4);
    await advance(10);
    expect(outcomes([...held, other])).toEqual(["pending", "pending", "pending", [4]]);
    held[1]!.cancel();
    stream.read();
    await advance(10);
    expect(model.instance.seen()).toEqual([[4], [1], [3]]);
    expect(await model.isIdle()).toBe(true);
  });

  test("hold up no other sequence", async () => {
    const model = await TestModel.start({ maxBatchSize: 2, sequenceBatching: {} });
    const stream = stalledStream();
    const step = (id: number, start: boolean) => ({ sequence: { id, start, end: !start } });
    const held = [model.send(1, step(1, true), stream.call(true)), model.send(2, step(1, false), stream.call(true))];
    const others = [model.send(3, step(2, true)), model.send(4, step(2, false))];
    await advance(10);
    expect(outcomes([...held, ...others])).toEqual(["pending", "pending", [3], [4]]);
    stream.read();
    await advance(10);
    expect(outcomes(held)).toEqual([[1], [2]]);
  });

  test("fail when their model is unloaded", async () => {
    const model = await TestModel.start({});
    const held = model.send(1, {}, stalledStream().call());
    model.scheduler.close();
    expect(held.outcome).toBe("UNAVAILABLE");
  });
});

test("a stream starts only as many requests as its share has room for the replies of, even after one small reply", async () => {
  const model = await TestModel.start({}, { held: true, concurrency: 1000 });
  const account = new ServerBudget(DEFAULT_LIMITS).open(() => undefined);
  const replySize = new ReplySize(new Signature(createModelConfig({ name: "m", output: [int32("Y")] })));
  for (const bytes of [2 ** 21, 4]) replySize.note(bytes);
  const call = (): Partial<JobCall> => ({ pace: new Claim(account, replySize, false) });
  for (let count = 0; count < 500; count++) model.send(1, {}, call());
  await advance(10);
  expect(model.instance.executions).toHaveLength(52);
});
