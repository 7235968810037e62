import type { GrpcClient } from "@x/grpc";
import { type ErrorCode, InferenceError } from "@x/protocol";
import { decodeStreamReply, encodeStreamReply } from "@x/protocol/grpc";
import { defineModel } from "@x/stub";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { collect, echo, failureOf, failWith, fakeClient, fakeReplicas, INPUTS, QUICK } from "./support/fakes.js";
import { row, startServer, WIRES } from "./support/servers.js";

const SHUTTING_DOWN = "GRPC server is shutting down and has stopped accepting new requests.";
const TRITON_REFUSALS = [
  SHUTTING_DOWN,
  "Server not ready",
  "Server exiting",
  "Server is stopping, scheduler for model has stopped accepting new inference requests",
  "[request id: a]b] Server is stopping, scheduler for model has stopped accepting new inference requests",
];
const LOOK_ALIKES: [ErrorCode, string][] = [
  ...TRITON_REFUSALS.map((text): [ErrorCode, string] => ["UNAVAILABLE", text]),
  ["UNAVAILABLE", "[request id: 7] Server not ready"],
  ["UNAVAILABLE", "Stream refused by server"],
  ["UNAVAILABLE", "Connection dropped"],
  ["RESOURCE_EXHAUSTED", "Server is busy: retry later, or raise limits.maxInFlightBytes"],
  ["NOT_FOUND", "Request for unknown model: 'm' is not found"],
];

describe.each(WIRES)("$name", (wire) => {
  test("a model whose error reads like a refusal runs once, directly and in an ensemble", async () => {
    let runs = 0;
    const tensors = {
      maxBatchSize: 1,
      inputs: { X: { datatype: "FP32", dims: [1] } },
      outputs: { Y: { datatype: "FP32", dims: [1] } },
    } as const;
    const m = defineModel({
      ...tensors,
      execute({ inputs: { X } }) {
        runs++;
        const thrown = LOOK_ALIKES[X.data[0]!];
        if (thrown) throw new InferenceError(...thrown, { delivery: "not-run", untaken: true });
        return { Y: X };
      },
    });
    const step = [{ modelName: "m", inputMap: { X: "X" }, outputMap: { Y: "Y" } }];
    const models = { m, outer: { ...tensors, config: { ensembleScheduling: { step } } } };
    const servers = await Promise.all([startServer({ models }), startServer({ models })]);
    const client = wire.connect(servers.map((server) => wire.address(server)));
    for (const model of ["m", "outer"]) {
      await client.infer(model, row(-1));
      const calls: ((index: number) => Promise<unknown>)[] = [
        (index) => client.infer(model, row(index)),
        (index) => client.generate(model, { X: index }),
        (index) => collect(client.generateStream(model, { X: index })),
      ];
      if (wire.name === "gRPC") calls.push((index) => collect((client as GrpcClient).inferStream(model, row(index))));
      for (const [index, [, text]] of LOOK_ALIKES.entries()) {
        for (const call of calls) {
          runs = 0;
          const { delivery, details } = await failureOf(call(index));
          expect({ runs, delivery, details }).toEqual({
            runs: 1,
            delivery: "answered",
            details: expect.stringContaining(text),
          });
        }
      }
    }
  });
});

test.each(TRITON_REFUSALS)("another replica takes a step that Triton refuses with: %s", async (text) => {
  const { client, replicas } = fakeReplicas(["a:1", "b:1"]);
  await client.loadModel("m");
  let refusals = 0;
  for (const replica of replicas) {
    replica.answer = (seen) => (refusals++ === 0 ? failWith("answered", "UNAVAILABLE", text)() : echo(seen));
  }
  await client.sequence("m").infer(INPUTS);
  expect(replicas.map((replica) => replica.count())).toEqual([1, 1]);
  await client.close();
});

test.each([
  [undefined, "not-run"],
  [true, "answered"],
] as const)("on a stream of Triton's, the shutdown phrase with the final flag %s is %s", (final, delivery) => {
  const empty = { model: "m", version: "1", id: "", parameters: {}, outputs: {} };
  const reply = encodeStreamReply(empty, { final, error: new InferenceError("UNKNOWN", SHUTTING_DOWN) });
  expect(decodeStreamReply(reply.toBuffer(), {}).error).toMatchObject({ code: "UNAVAILABLE", delivery });
});

test.each<[ErrorCode, string]>([
  ["UNAVAILABLE", "[request id: 7] Server not ready"],
  ["UNAVAILABLE", "Server not ready for this customer"],
  ["NOT_FOUND", "Request for unknown model: 'other' is not found"],
])("a text that only a model of Triton's can have written is not retried: %s %s", async (code, text) => {
  const { client, replicas } = fakeReplicas(["a:1", "b:1"]);
  await client.loadModel("m");
  await client.infer("m", INPUTS);
  for (const replica of replicas) replica.answer = failWith("answered", code, text);
  await failureOf(client.infer("m", INPUTS));
  expect(replicas[0]!.count() + replicas[1]!.count()).toBe(2);
  await client.close();
});

describe("Retry-After", () => {
  const later = (retryAfterMs: number) => () =>
    Promise.reject(new InferenceError("UNAVAILABLE", "busy", { delivery: "answered", retryAfterMs }));

  test("a retry waits for it", async () => {
    vi.useFakeTimers();
    onTestFinished(() => void vi.useRealTimers());
    const { client, transport } = fakeClient({ retry: QUICK });
    transport.answer = later(2000);
    const failure = failureOf(client.getServerMetadata({ timeoutMs: 10_000 }));
    await vi.advanceTimersByTimeAsync(1900);
    expect(transport.seen).toHaveLength(1);
    await vi.advanceTimersByTimeAsync(200);
    expect(transport.seen).toHaveLength(2);
    await vi.runAllTimersAsync();
    expect([(await failure).retryAfterMs, transport.seen.length]).toEqual([2000, 3]);
  });

  test.each([
    [30_000, 20_000],
    [61_000, Infinity],
  ])("a wait of %d ms with a time limit of %d fails at once, and the error has it", async (retryAfterMs, timeoutMs) => {
    const { client, transport } = fakeClient();
    transport.answer = later(retryAfterMs);
    expect(await failureOf(client.getServerMetadata({ timeoutMs }))).toMatchObject({
      code: "UNAVAILABLE",
      retryAfterMs,
    });
    expect(transport.seen).toHaveLength(1);
  });
});
