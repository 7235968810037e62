// What a heavy user does to a real Triton over gRPC, in every mode that we offer. Triton has to live through it.
import { GrpcClient, type InferOptions, type Inputs } from "@x/grpc";
import { InferenceError, type InferResponse, tensor } from "@x/protocol";
import { beforeAll, describe, expect, test } from "vitest";
import { collect, failure, FOREVER_MS, pair, repeated, rows, sleepFor } from "../conformance/test/helpers.js";
import { CHANNELS } from "../conformance/test/target.js";
import type { Peer } from "./peers/peer.js";
import { startTriton } from "./peers/triton.js";

type Run = (client: GrpcClient, model: string, inputs: Inputs, options: InferOptions) => Promise<InferResponse[]>;

const LANES = 6;
const ROUNDS = 18;

const unary: Run = async (client, model, inputs, options) => [await client.infer(model, inputs, options)];
const streamed: Run = (client, model, inputs, options) => collect(client.inferStream(model, inputs, options));
const shared: Run = async (client, model, inputs, options) => {
  await using stream = client.openStream();
  const both = [collect(stream.send(model, inputs, options)), collect(stream.send("simple", pair))] as const;
  // Disposing of the stream with a request open would cancel it.
  await Promise.allSettled(both);
  return (await Promise.all(both))[0];
};

let triton: Peer;

beforeAll(async () => {
  triton = await startTriton({ models: ["simple", "fail", "sleep", "repeat"] });
  return () => triton.close();
});

describe.each(CHANNELS)("on %s", (channel) => {
  test.each([
    ["infer", unary, false],
    ["infer with reuseStreams", unary, true],
    ["inferStream", streamed, false],
    ["openStream", shared, false],
  ])("Triton lives through a mixed run of errors, cancels and deadlines with %s", async (_, run, reuseStreams) => {
    await using client = new GrpcClient(triton.grpcAddress, { channel, reuseStreams, retry: false });
    const outcomeOf = (model: string, inputs: Inputs, options: InferOptions = {}): Promise<unknown> =>
      run(client, model, inputs, options).then(
        (responses) => responses.at(-1)?.outputs,
        (error: unknown) => (error instanceof InferenceError ? `${error.code}: ${error.details}` : error),
      );
    // A slow call may be answered before its abort or its deadline is noticed.
    const givenUp = (outcome: unknown, code: string): boolean =>
      typeof outcome !== "string" || outcome.startsWith(code);
    // Triton 2.51 can crash when a cancel crosses a response, with NVIDIA's client too, so a call is cancelled only while
    // its model is silent. Giving up one request of a shared stream sends no cancel.
    const [slow, slowInputs] = run === shared ? ["repeat", repeated([1, 2, 3], 5)] : ["sleep", sleepFor(FOREVER_MS)];
    const leaveMidway = async (): Promise<unknown> => {
      for await (const { outputs } of client.inferStream("repeat", repeated([1, 2], FOREVER_MS))) return outputs;
      return undefined;
    };
    const lane = async (offset: number): Promise<void> => {
      for (let round = 0; round < ROUNDS; round++) {
        const waitMs = 1 + ((round + offset) % 6);
        const [failed, broken, aborted, late, left, worked] = await Promise.all([
          outcomeOf("fail", { CODE: tensor(["INVALID_ARGUMENT"]) }),
          outcomeOf("fail", { CODE: tensor([""]) }),
          outcomeOf(slow, slowInputs, { signal: AbortSignal.timeout(waitMs) }),
          outcomeOf(slow, slowInputs, { timeoutMs: waitMs }),
          leaveMidway(),
          outcomeOf("simple", pair),
        ]);
        expect([failed, broken]).toEqual([expect.stringContaining("as asked"), expect.stringContaining("model broke")]);
        expect(aborted).toSatisfy((outcome) => givenUp(outcome, "CANCELLED") || givenUp(outcome, "DEADLINE"));
        expect(late).toSatisfy((outcome) => givenUp(outcome, "DEADLINE_EXCEEDED"));
        expect(left).toMatchObject({ OUT: { data: Int32Array.of(1) } });
        expect(worked).toMatchObject({ OUTPUT0: rows(7) });
      }
    };
    await Promise.all(Array.from({ length: LANES }, (_lane, offset) => lane(offset)));
    expect(await client.isServerLive()).toBe(true);
  });

  test("pings more frequent than Triton allows give an error that names keepAlive", async () => {
    await using client = new GrpcClient(triton.grpcAddress, { channel, keepAlive: { timeMs: 20 }, retry: false });
    const error = await failure(client.infer("sleep", sleepFor(FOREVER_MS), { timeoutMs: 60_000 }));
    expect(error.message).toMatch(/^UNAVAILABLE: .*pinged too often; raise keepAlive\.timeMs/);
  });
});
