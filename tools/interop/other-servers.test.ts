import { GrpcClient } from "@x/grpc";
import { tensor, type Datatype, type InferenceError } from "@x/protocol";
import { beforeAll, describe, expect, test } from "vitest";
import { expectFailure } from "../conformance/test/helpers.js";
import { echoed, echoInputs, samples, sent } from "../conformance/test/samples.js";
import { networkTarget } from "../conformance/test/suite.js";
import type { Peer } from "./peers/peer.js";
import { startKServe, startMlServer } from "./peers/python-servers.js";

const datatypes = (Object.keys(samples) as Datatype[]).filter((datatype) => datatype !== "BF16");

describe.each([
  ["mlserver", startMlServer],
  ["kserve", startKServe],
] as const)("%s", (name, start) => {
  let peer: Peer;

  beforeAll(async () => {
    peer = await start();
    return () => peer.close();
  });

  describe.each([
    ["http", "http", undefined],
    ["grpc on grpc-js", "grpc", { channel: "grpc-js" }],
    ["grpc on http2", "grpc", { channel: "http2" }],
  ] as const)("%s", (_, transport, options) => {
    const { client } = networkTarget("triton", transport, () => peer, options);

    test("health and metadata", async () => {
      expect([await client().isServerLive(), await client().isServerReady()]).toEqual([true, true]);
      expect([await client().isModelReady("echo"), await client().isModelReady("absent")]).toEqual([true, false]);
      expect((await client().getServerMetadata()).name).toBe(name);
      expect(await client().getModelMetadata("echo")).toMatchObject({
        name: "echo",
        inputs: [{ name: "IN_FP32", datatype: "FP32", shape: [-1] }],
      });
    });

    test.each(datatypes)("%s comes back as it went", async (datatype) => {
      const tensors = [samples[datatype]];
      expect(echoed(await client().infer("echo", echoInputs(tensors)))).toEqual(sent(tensors));
    });

    test("a matrix and the request's id come back", async () => {
      const tensors = [tensor(Float32Array.of(1, 2, 3, 4, 5, 6), { shape: [2, 3] }), samples.INT8];
      const response = await client().infer("echo", echoInputs(tensors), { id: "mine" });
      expect([response.id, echoed(response)]).toEqual(["mine", sent(tensors)]);
    });

    test("a model handle works from metadata alone", async () => {
      const model = await client().model("echo");
      expect((await model.infer({ IN_FP32: [1.5, -2] })).outputs.OUT_FP32?.data).toEqual(Float32Array.of(1.5, -2));
      expect(await model.classify({ IN_FP32: [1, 3, 2] })).toMatchObject([
        { index: 1, score: 3 },
        { index: 2 },
        { index: 0 },
      ]);
    });

    test("an unknown model is NOT_FOUND", () =>
      expectFailure(client().infer("absent", echoInputs([samples.FP32])), "NOT_FOUND", "absent"));

    test("the repository index is read where there is one", async () => {
      const index = await client()
        .getModelRepositoryIndex()
        .catch((error: InferenceError) => error.code);
      expect(index).toEqual(name === "kserve" ? "UNIMPLEMENTED" : [expect.objectContaining({ name: "echo" })]);
    });

    test("Triton's extensions are UNIMPLEMENTED", async () => {
      await expectFailure(client().getModelConfig("echo"), "UNIMPLEMENTED");
      await expectFailure(client().getSystemSharedMemoryStatus(), "UNIMPLEMENTED");
    });
  });

  test("reuseStreams falls back to unary calls", async () => {
    await using client = new GrpcClient(peer.grpcAddress, { reuseStreams: true });
    const tensors = [samples.FP32];
    for (let call = 0; call < 3; call++) {
      expect(echoed(await client.infer("echo", echoInputs(tensors)))).toEqual(sent(tensors));
    }
  });
});
