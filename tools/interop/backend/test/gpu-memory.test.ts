import { copyFile, mkdir } from "node:fs/promises";
import { join } from "node:path";
import { HttpClient } from "@x/http";
import { tensor } from "@x/protocol";
import { expect, test } from "vitest";
import { useStandInDriver } from "../../../../packages/shm/test/support/stand-in.js";
import { expectFailure } from "../../../conformance/test/helpers.js";
import { fromRoot } from "../../../paths.js";
import { startNodeTriton } from "../../peers/node-backend.js";
import { buildNative } from "../native-builds.js";
import { Repository } from "../repository.js";

const newMachine = useStandInDriver();

const TENSORS = `
  input { name: "INPUT0" data_type: TYPE_FP32 dims: -1 }
  output { name: "OUTPUT0" data_type: TYPE_FP32 dims: -1 }`;

/** Gives `use` a call whose tensors reach a TypeScript model, and leave it, in the stand-in driver's GPU memory. */
async function throughGpu(env: NodeJS.ProcessEnv, use: (client: HttpClient) => Promise<void>): Promise<void> {
  const sources = ["triton/function.cc", fromRoot("tools/interop/backend/native/gpu_relay.cc")];
  const relay = await buildNative("libtriton_relay.so", sources, []);
  await using repository = await Repository.create();
  await repository.add("echo", "tools/bench/models/identity/1/model.ts", TENSORS);
  await repository.write("relay", { "config.pbtxt": `backend: "relay"${TENSORS}` });
  await using triton = await startNodeTriton({
    repository: repository.path,
    env: { ...newMachine().env, ...env },
    async prepare(backends) {
      await mkdir(join(backends, "relay"));
      await copyFile(relay, join(backends, "relay/libtriton_relay.so"));
    },
  });
  await using client = new HttpClient(triton.httpAddress);
  await use(client);
}

const counting = (length: number) => tensor(Float32Array.from({ length }, (_, index) => index + 1));

test("inputs and outputs in GPU memory are copied through the driver, small or large", () =>
  throughGpu({}, async (client) => {
    for (const INPUT0 of [counting(3), counting(20_000)]) {
      expect((await client.infer("relay", { INPUT0 })).outputs["OUTPUT0"]).toEqual(INPUT0);
    }
  }));

test("a copy that the driver refuses fails that request, and the model goes on", () =>
  throughGpu({ STAND_IN_CUDA_FAIL: "cuMemcpyDtoH_v2" }, async (client) => {
    const INPUT0 = counting(20_000);
    await expectFailure(client.infer("relay", { INPUT0 }), "INTERNAL", /GPU memory: cuMemcpyDtoH_v2 failed.* 999/);
    expect((await client.infer("echo", { INPUT0 })).outputs["OUTPUT0"]).toEqual(INPUT0);
  }));
