import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { type ModelConfigInit, type SequenceId, tensor } from "@x/protocol";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import {
  advance,
  type Behaviour,
  FakeInstance,
  int32,
  type ModelOptions,
  outcomes,
  reply,
  rows,
  TestModel,
  useFakeClock,
  valuesOf,
} from "./harness.js";

useFakeClock();

type Settings = NonNullable<ModelConfigInit["sequenceBatching"]>;

const at = (id: SequenceId, flags = "") => ({
  sequence: { id, start: flags.includes("start"), end: flags.includes("end") },
});
const flag = (name: "START" | "END" | "READY") =>
  ({ name, control: [{ kind: `CONTROL_SEQUENCE_${name}`, int32FalseTrue: [0, 1] }] }) as const;
const corrid = (dataType: "TYPE_UINT64" | "TYPE_INT32" | "TYPE_STRING") =>
  ({ name: "ID", control: [{ kind: "CONTROL_SEQUENCE_CORRID", dataType }] }) as const;
const total = { inputName: "SUM", outputName: "NEXT", dataType: "TYPE_INT32", dims: [1] } as const;

/** A running sum in implicit state. A negative input fails after it has spoilt the state that it was lent. */
const accumulate: Behaviour = (job) => {
  const [x, sum] = [valuesOf(job.request.inputs["X"]), job.request.inputs["SUM"]!.data as Int32Array];
  x.forEach((value, row) => (sum[row]! += value));
  if (x.some((value) => value < 0)) throw new Error("negative");
  return reply(job, { Y: rows(...sum), NEXT: rows(...sum) });
};

function start(sequenceBatching: Settings, options?: ModelOptions, maxBatchSize = 1) {
  return TestModel.start({ maxBatchSize, sequenceBatching }, options);
}

describe("identity and order", () => {
  test("refuses what is not a step", async () => {
    const model = await start({}, {}, 4);
    const details = [
      model.send(1),
      model.send(1, at("", "start")),
      model.send(rows(1, 2), at(1, "start")),
      model.send(1, at(1)),
    ];
    expect(details.map((job) => job.error!.message)).toEqual([
      expect.stringMatching(/^INVALID_ARGUMENT.*must specify a non-zero or non-empty correlation ID/),
      expect.stringContaining("must specify a non-zero or non-empty correlation ID"),
      expect.stringContaining("must specify batch-size 1"),
      expect.stringContaining("must specify the START flag on the first request of the sequence"),
    ]);
  });

  test("7 and 7n are one sequence, and '7' is another", async () => {
    const model = await start({ state: [total] }, { run: accumulate }, 2);
    const jobs = [
      model.send(1, at(7, "start")),
      model.send(10, at("7", "start")),
      model.send(2, at(7n)),
      model.send(20, at("7")),
    ];
    await advance(10);
    expect(outcomes(jobs)).toEqual([[1], [10], [3], [30]]);
  });

  test("a sequence stays on its instance and runs one step at a time", async () => {
    const model = await start({}, { held: true, count: 2, concurrency: 4 }, 4);
    for (const flags of ["start", "", "end"]) for (const id of [1, 2]) model.send(id, at(id, flags));
    await advance();
    expect(model.instances.map((instance) => instance.seen())).toEqual([[[1]], [[2]]]);
    for (const instance of model.instances) await instance.release(3);
    expect(model.instances.map((instance) => instance.seen().flat())).toEqual([
      [1, 1, 1],
      [2, 2, 2],
    ]);
    expect([await model.isIdle(), vi.getTimerCount(), model.instance.dropped]).toEqual([true, 0, []]);
  });

  test("START restarts a live id and reuses an ended one, after the steps before it", async () => {
    const model = await start({ state: [total] }, { run: accumulate });
    const jobs = ["start", "", "start", "end", "", "start end"].map((flags) => model.send(1, at(1, flags)));
    await advance(10);
    expect(outcomes(jobs)).toEqual([[1], [2], [1], [2], "INVALID_ARGUMENT", [1]]);
  });
});

describe("slots", () => {
  test("END passes the slot to the backlog, first come first served", async () => {
    const model = await start({});
    const jobs = [model.send(1, at(1, "start")), model.send(2, at(2, "start end")), model.send(3, at(3, "start"))];
    await advance(10);
    expect(outcomes(jobs)).toEqual([[1], "pending", "pending"]);
    model.send(4, at(1, "end"));
    model.send(5, at(1, "start"));
    await advance(10);
    expect(model.instance.seen().flat()).toEqual([1, 4, 2, 3]);
  });

  test("an idle sequence expires, is dropped, and its next step says so", async () => {
    const model = await start({ maxSequenceIdleMicroseconds: 100_000 });
    model.send(1, at(1, "start"));
    const waiting = model.send(2, at(2, "start"));
    await advance(99);
    model.send(1, at(1));
    await advance(99);
    expect([model.scheduler.hasSequence(model.instance.executions[0]![0]!.request), waiting.outcome]).toEqual([
      true,
      "pending",
    ]);
    await advance(5);
    expect(model.send(1, at(1)).error!.message).toMatch(/^INVALID_ARGUMENT.*START flag.*may have expired.*100 ms/);
    expect([model.instance.dropped, waiting.outcome]).toEqual([[1], [2]]);
    // Its time in the backlog does not count against it.
    await advance(90);
    expect(model.send(2, at(2)).outcome).toBe("pending");
  });

  test("a step that outlasts the idle limit does not end its sequence", async () => {
    const model = await start({}, { held: true });
    model.send(1, at(1, "start"));
    await advance(5000);
    await model.instance.release();
    await advance(990);
    expect(await model.isIdle()).toBe(false);
    await advance(10);
    expect(await model.isIdle()).toBe(true);
  });

  test("a backlogged request's timeout fails its whole sequence, and only in the backlog", async () => {
    const model = await start({}, { held: true });
    const holder = [model.send(1, at(1, "start")), model.send(1, { ...at(1), queueTimeoutMs: 10 })];
    const jobs = [model.send(2, at(2, "start")), model.send(2, { ...at(2), queueTimeoutMs: 50 })];
    await advance(50);
    for (const job of jobs)
      expect(job.error!.message).toMatch(/^UNAVAILABLE: timeout of the corresponding sequence has been expired/);
    await model.instance.release(2);
    expect(outcomes(holder)).toEqual([[1], [1]]);
  });

  test("cancelling one step ends the sequence, once the running step is done", async () => {
    const model = await start({}, { held: true });
    const jobs = [
      model.send(1, at(1, "start")),
      model.send(2, at(1)),
      model.send(3, at(1)),
      model.send(4, at(2, "start")),
    ];
    await advance();
    jobs[2]!.cancel();
    expect([outcomes(jobs), model.instance.dropped]).toEqual([["pending", "CANCELLED", "CANCELLED", "pending"], []]);
    expect(model.send(5, at(1)).error!.details).toContain("was cancelled");
    await model.instance.release(2);
    expect([model.instance.seen(), model.instance.dropped]).toEqual([[[1], [4]], [1]]);
  });

  test("a full queue never stops the sequences in the slots, and never lets a sequence skip a step", async () => {
    const model = await start({}, { limits: { maxQueuedRequests: 2 } });
    model.send(1, at(1, "start"));
    await advance();
    const backlog = ["start", "", "", ""].map((flags) => model.send(2, at(2, flags)));
    const last = model.send(1, at(1, "end"));
    await advance(10);
    expect(outcomes([last, ...backlog])).toEqual([[1], [2], [2], "UNAVAILABLE", "INVALID_ARGUMENT"]);
  });

  test("a sequence whose instance died fails, and one that had not begun goes on", async () => {
    const model = await start({}, { held: true }, 3);
    model.send(1, at(1, "start"));
    await model.instance.release();
    const jobs = [model.send(2, at(2, "start")), model.send(2, at(2)), model.send(3, at(3, "start"))];
    await advance();
    model.instance.setAvailable(false);
    await model.instance.release();
    model.instance.setAvailable(true);
    await model.instance.release();
    expect(outcomes(jobs)).toEqual(["INTERNAL", "INTERNAL", [3]]);
    for (const job of [jobs[1]!, model.send(1, at(1)), model.send(2, at(2))]) {
      expect(job.error!.details).toContain("state was lost when instance 'fake_0' died");
    }
  });

  test("the backlog fails when no instance comes back", async () => {
    const model = await start({});
    model.instance.setAvailable(false);
    const job = model.send(1, at(1, "start"));
    await advance(15_000);
    expect([job.outcome, await model.isIdle()]).toEqual(["UNAVAILABLE", true]);
  });

  test("a replaced instance keeps its sequences until they end", async () => {
    const model = await start({}, {}, 2);
    const [fresh, replaced] = [new FakeInstance(), vi.fn()];
    model.send(1, at(1, "start"));
    void model.scheduler.setInstances([fresh]).then(replaced);
    model.send(2, at(2, "start"));
    await advance(10);
    expect(replaced).not.toHaveBeenCalled();
    model.send(3, at(1, "end"));
    await advance(10);
    expect([model.instance.seen(), fresh.seen(), replaced.mock.calls.length]).toEqual([[[1], [3]], [[2]], 1]);
  });

  test("closing fails the queued steps and leaves no timer", async () => {
    const model = await start({});
    const jobs = [model.send(1, at(1, "start")), model.send(2, { ...at(2, "start"), queueTimeoutMs: 99 })];
    model.scheduler.close();
    expect([outcomes(jobs), vi.getTimerCount(), await model.isIdle()]).toEqual([
      ["UNAVAILABLE", "UNAVAILABLE"],
      0,
      true,
    ]);
  });
});

describe("strategies and controls", () => {
  const controlInput = [flag("START"), flag("END"), flag("READY"), corrid("TYPE_UINT64")];

  test.each(["tensors", "list"] as const)("direct keeps each sequence in its row, as %s", async (takes) => {
    const model = await start({ controlInput }, { takes }, 4);
    for (const id of [11, 12, 13]) model.send(id, at(id, "start"));
    await advance();
    const jobs = [model.send(23, at(13)), model.send(21, at(11, "end"))];
    await advance();
    model.send(14, at(14, "start"));
    await advance();
    const { instance } = model;
    expect(instance.seen()).toEqual([[11, 12, 13], [21, 0, 23], [14]]);
    expect(["START", "END", "READY", "ID"].map((name) => instance.seen(name)[1])).toEqual([
      [0, 0, 0],
      [1, 0, 0],
      [1, 0, 1],
      [11, 0, 13],
    ]);
    expect([instance.seen("START")[0], outcomes(jobs)]).toEqual([
      [1, 1, 1],
      [[23], [21]],
    ]);
  });

  test("direct gives a step of another shape a filler for that round", async () => {
    const model = await start({ controlInput }, { takes: "tensors" }, 4);
    model.send(1, at(1, "start"));
    model.send(tensor(Int32Array.of(2, 2), { shape: [1, 2] }), at(2, "start"));
    model.send(3, at(3, "start"));
    await advance(10);
    expect(model.instance.seen()).toEqual([
      [1, 0, 3],
      [0, 0, 2, 2],
    ]);
  });

  test("direct waits for its minimum slot utilization, up to the delay", async () => {
    const direct = { minimumSlotUtilization: 0.5, maxQueueDelayMicroseconds: 50_000 };
    const model = await start({ direct }, { takes: "tensors" }, 4);
    model.send(1, at(1, "start"));
    await advance(20);
    model.send(2, at(2, "start"));
    model.send(3, at(2));
    await advance(49);
    expect(model.instance.seen()).toEqual([[1, 2]]);
    await advance(1);
    expect(model.instance.seen()).toEqual([[1, 2], [3]]);
  });

  test("oldest batches one step of each candidate, with no fillers", async () => {
    const oldest = { maxCandidateSequences: 3, preferredBatchSize: [2], maxQueueDelayMicroseconds: 50_000 };
    const model = await start({ oldest, controlInput, state: [total] }, { takes: "tensors", run: accumulate }, 2);
    const jobs = [model.send(1, at(1, "start")), model.send(2, at(1))];
    for (const id of [20, 30, 40]) jobs.push(model.send(id, at(id, "start")));
    await advance(100);
    expect(model.instance.seen()).toEqual([
      [1, 20],
      [30, 2],
    ]);
    expect(outcomes(jobs)).toEqual([[1], [3], [20], [30], "pending"]);
  });

  test("controls take the configured values, in a shape without a batch", async () => {
    const model = await start(
      {
        controlInput: [
          { name: "S", control: [{ kind: "CONTROL_SEQUENCE_START", fp32FalseTrue: [0.5, 2] }] },
          { name: "E", control: [{ kind: "CONTROL_SEQUENCE_END", boolFalseTrue: [true, false] }] },
          corrid("TYPE_STRING"),
        ],
      },
      {},
      0,
    );
    model.send(1, at("héllo", "start"));
    await advance();
    const { S, E, ID } = model.instance.executions[0]![0]!.request.inputs;
    expect([S!.toArray(), E!.toArray(), ID!.toArray()]).toEqual([[2], [true], ["héllo"]]);
  });

  test.each([
    ["TYPE_STRING", 1],
    ["TYPE_UINT64", "one"],
    ["TYPE_INT32", 2 ** 31],
  ] as const)("a %s control refuses the id %s", async (dataType, id) => {
    const model = await start({ controlInput: [corrid(dataType)] });
    expect(model.send(1, at(id, "start")).error!.message).toMatch(
      /^INVALID_ARGUMENT: sequence batching control 'ID' data-type is/,
    );
  });
});

describe("implicit state", () => {
  test("stays hidden, and a failed step leaves it unchanged", async () => {
    const model = await start({ state: [total] }, { run: accumulate });
    const jobs = [model.send(5, at(1, "start")), model.send(-1, at(1)), model.send(2, at(1))];
    await advance(10);
    expect([outcomes(jobs), Object.keys(jobs[0]!.responses[0]!.outputs)]).toEqual([[[5], "INTERNAL", [7]], ["Y"]]);
  });

  test("can be read when it is an output, and the reader cannot change it", async () => {
    const output = [int32("Y"), int32("NEXT")];
    const model = await TestModel.start(
      { maxBatchSize: 1, output, sequenceBatching: { state: [total] } },
      { run: accumulate },
    );
    const first = model.send(5, at(1, "start"));
    await advance();
    (first.responses[0]!.outputs["NEXT"]!.data as Int32Array).fill(99);
    const second = model.send(1, at(1));
    await advance();
    expect(second.outcome).toEqual([6]);
  });

  test("a model that leaves it out fails", async () => {
    const job = (await start({ state: [total] })).send(1, at(1, "start"));
    await advance();
    expect(job.error!.details).toBe("model 'm' must give its state 'NEXT' as INT32 [1,1], but gave nothing");
  });

  test("starts from a file, which must fit and stay inside its folder", async () => {
    const modelDirectory = await mkdtemp(join(tmpdir(), "state-"));
    onTestFinished(() => rm(modelDirectory, { recursive: true }));
    await mkdir(join(modelDirectory, "initial_state"));
    for (const file of ["initial_state/hundred", "outside"])
      await writeFile(join(modelDirectory, file), Int32Array.of(100));
    await writeFile(join(modelDirectory, "initial_state/short"), "x");
    const from = (dataFile: string) =>
      start(
        { state: [{ ...total, initialState: [{ dataType: "TYPE_INT32", dims: [1], dataFile }] }] },
        { run: accumulate, modelDirectory },
      );
    const model = await from("hundred");
    const jobs = [model.send(1, at(1, "start end")), model.send(2, at(2, "start"))];
    await advance(10);
    expect(outcomes(jobs)).toEqual([[101], [102]]);
    await expect(from("../outside")).rejects.toThrow("must lie inside initial_state/");
    await expect(from("short")).rejects.toThrow("byte size mismatch for file 'initial_state/short'");
  });
});

describe("iterative sequences", () => {
  const config = {
    maxBatchSize: 2,
    modelTransactionPolicy: { decoupled: true },
    sequenceBatching: { iterativeSequence: true, controlInput: [flag("START"), corrid("TYPE_INT32")], state: [total] },
  };
  const countUp: Behaviour = async (job) => {
    const count = valuesOf(job.request.inputs["SUM"])[0]! + 1;
    await reply(job, { Y: rows(count), NEXT: rows(count) });
    return count < valuesOf(job.request.inputs["X"])[0]! ? "again" : undefined;
  };

  test("get an id, are batched anew for each iteration, and end with the request", async () => {
    const model = await TestModel.start(config, { takes: "list", run: countUp });
    const jobs = [model.send(3), model.send(1), model.send(2)];
    await advance(10);
    expect(outcomes(jobs)).toEqual([[1, 2, 3], [1], [1, 2]]);
    expect(model.instance.seen("START")).toEqual([
      [1, 1],
      [0, 1],
      [0, 0],
    ]);
    expect([new Set(model.instance.seen("ID").flat()).size, await model.isIdle()]).toEqual([3, true]);
  });

  test("stop when cancelled", async () => {
    const model = await TestModel.start(config, { run: countUp, held: true });
    const job = model.send(1000);
    await model.instance.release(2);
    job.cancel();
    await model.instance.release();
    expect([job.outcome, job.responses.length, await model.isIdle()]).toEqual(["CANCELLED", 3, true]);
    expect(model.instance.dropped).toHaveLength(1);
  });
});
