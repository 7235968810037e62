import type { GrpcClient, PipeRequest } from "@x/grpc";
import { tensor } from "@x/protocol";
import { defineModel } from "@x/stub";
import { expect, test } from "vitest";
import { sharedMemory } from "../src/index.js";
import { connect, filled, startServer, valuesOf } from "./support/server.js";

test("after a server has lost its regions, each piped request is sent again with its own inputs", async () => {
  const vector = { datatype: "FP32", dims: [-1] } as const;
  const add = defineModel({
    inputs: { LARGE: vector, SMALL: vector },
    outputs: { Y: vector },
    execute: ({ inputs }) => ({ Y: inputs.LARGE.data.map((value) => value + inputs.SMALL.data[0]!) }),
  });
  const { server, addressOf } = await startServer({ models: { add } });
  const client = connect("grpc", addressOf("grpc"), { interceptors: [sharedMemory({ strict: true })] }) as GrpcClient;
  const inputs = { LARGE: filled(0), SMALL: tensor(Float32Array.of(0)) };
  function* source(): Iterable<PipeRequest> {
    for (let index = 0; index < 20; index++) {
      inputs.LARGE.data.fill(index);
      inputs.SMALL.data.fill(1000 * index);
      yield { model: "add", inputs };
    }
  }
  for (let round = 0; round < 2; round++) {
    const values: unknown[] = [];
    for await (const { index, response, error } of client.openStream().pipe(source())) {
      values[index] = error ?? valuesOf(response.outputs["Y"]!.data);
    }
    expect(values).toEqual(Array.from({ length: 20 }, (_, index) => [1001 * index]));
    expect(await server.client.getSystemSharedMemoryStatus()).not.toEqual([]);
    await server.client.unregisterSystemSharedMemory({ all: true });
  }
});
