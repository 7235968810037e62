// Every case runs on the real Triton and on our server, so a difference between them fails here.
import { GrpcClient } from "@x/grpc";
import { HttpClient, tensor } from "@x/http";
import type { ModelConfigInit } from "@x/protocol";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { fromRoot } from "../paths.js";
import { pythonEnvironment } from "../python/environment.js";
import { run } from "../run.js";
import type { Peer } from "./peers/peer.js";
import { adder, chain, int32, removeScratch, TWINS } from "./twins.js";

const step = (modelName: string, inputMap: Record<string, string>, outputMap: Record<string, string>) => ({
  modelName,
  modelVersion: -1,
  inputMap,
  outputMap,
});
const MODELS: Record<string, ModelConfigInit> = {
  // It never gives EXTRA.
  sparse: adder(1, { input: [int32("X"), { ...int32("HINT"), optional: true }], output: [int32("Y"), int32("EXTRA")] }),
  column: adder(0, {
    input: [int32("X", [-1, 3])],
    output: [int32("Y", [-1, 1])],
    parameters: { as_column: { stringValue: "1" } },
  }),
  batching: adder(10, { maxBatchSize: 8, input: [int32("X", [1])], output: [int32("Y", [1])] }),
  stream: adder(0, { modelTransactionPolicy: { decoupled: true } }),
  stateful: adder(0, { sequenceBatching: { maxSequenceIdleMicroseconds: 60e6 } }),
  plain: chain(["sparse"]),
  to_optional: chain([], {
    ensembleScheduling: {
      step: [step("sparse", { X: "X" }, { Y: "a", EXTRA: "b" }), step("sparse", { X: "a", HINT: "b" }, { Y: "Y" })],
    },
  }),
  to_output: chain([], {
    output: [int32("Y"), int32("EXTRA")],
    ensembleScheduling: { step: [step("sparse", { X: "X" }, { Y: "Y", EXTRA: "EXTRA" })] },
  }),
  more_rows: chain(["column", "batching"], { maxBatchSize: 4, input: [int32("X", [3])], output: [int32("Y", [1])] }),
  listed_twice: chain(["sparse"], { output: [int32("Y"), int32("Y", [3])] }),
  streaming: chain(["stream"]),
  streaming_first: chain(["stream", "sparse"]),
  streaming_last: chain(["sparse", "stream"]),
  sequenced: chain(["stateful"]),
};
const X = tensor(Int32Array.of(1, 2, 3));

afterAll(removeScratch);

describe.each(TWINS)("$name", (twin) => {
  let server: Peer;
  let http: HttpClient;
  let grpc: GrpcClient;

  beforeAll(async () => {
    server = await twin.start([`--model-repository=${twin.repository(MODELS)}`]);
    http = new HttpClient(server.httpAddress);
    grpc = new GrpcClient(server.grpcAddress);
    return () => Promise.all([http.close(), grpc.close()]).then(() => server.close());
  });

  async function outputsOf(...call: Parameters<HttpClient["infer"]>): Promise<unknown> {
    const [overHttp, overGrpc] = await Promise.all(
      [http, grpc].map(async (client) =>
        Object.entries((await client.infer(...call)).outputs).map(([name, one]) => [name, one.toArray()]),
      ),
    );
    expect(overGrpc).toEqual(overHttp);
    return overHttp;
  }

  test("a model may leave out an output that nobody named", async () => {
    expect(await outputsOf("sparse", { X })).toEqual([["Y", [2, 3, 4]]]);
  });

  test("a step may leave out an output that feeds only an optional input", async () => {
    expect(await outputsOf("to_optional", { X })).toEqual([["Y", [3, 4, 5]]]);
  });

  test("a step may leave out an output that was not asked for", async () => {
    expect(await outputsOf("to_output", { X }, { outputs: ["Y"] })).toEqual([["Y", [2, 3, 4]]]);
  });

  test("a step may turn one row into several", async () => {
    expect(await outputsOf("more_rows", { X: tensor(X.data, { shape: [1, 3] }) })).toEqual([["Y", [[11], [12], [13]]]]);
  });

  test("an output that the config lists twice is sent and typed once, by its first entry", async () => {
    expect(await outputsOf("listed_twice", { X })).toEqual([["Y", [2, 3, 4]]]);
    const handle = await grpc.model("listed_twice");
    expect((await handle.infer({ X })).outputs["Y"]!.toArray()).toEqual([2, 3, 4]);
    const types = await run(process.execPath, [
      fromRoot("packages/cli/bin/xinfer.js"),
      "typegen",
      "--url",
      server.httpAddress,
      "listed_twice",
    ]);
    expect(types.match(/Y: .*/g)).toEqual(['Y: { datatype: "INT32"; shape: [-1] };']);
  });

  test("an ensemble's config says whether it is decoupled", async () => {
    const configs = await Promise.all(["plain", "streaming"].map((model) => grpc.getModelConfig(model)));
    expect(configs.map((config) => config.modelTransactionPolicy)).toEqual([{ decoupled: false }, { decoupled: true }]);
  });

  test("an ensemble returns the sequence flags", async () => {
    expect((await grpc.infer("plain", { X })).parameters).toEqual({
      sequence_id: 0,
      sequence_start: false,
      sequence_end: false,
    });
    const { parameters } = await http.infer("sequenced", { X }, { sequence: { id: 7, start: true } });
    expect(parameters).toEqual({ sequence_id: 7, sequence_start: true, sequence_end: false });
  });

  test.each([
    ["streaming", [1, 2, 3]],
    ["streaming_first", [2, 3, 4]],
    ["streaming_last", [2, 3, 4]],
  ])("NVIDIA's client sees the end of the ensemble '%s'", async (model, values) => {
    const python = await pythonEnvironment("tritonclient");
    const printed = await python.run(["read_stream.py", server.grpcAddress, model], {
      cwd: fromRoot("tools/interop/python"),
    });
    const responses = JSON.parse(printed) as { Y: number[] | null; final: boolean }[];
    expect(responses.flatMap(({ Y }) => Y ?? [])).toEqual(values);
    expect(responses.at(-1)!.final).toBe(true);
  });
});
