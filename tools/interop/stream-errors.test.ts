// Every case runs on the real Triton and on our server, so a difference between them fails here.
import { GrpcClient, tensor } from "@x/grpc";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { fromRoot } from "../paths.js";
import { pythonEnvironment } from "../python/environment.js";
import type { Peer } from "./peers/peer.js";
import { adder, removeScratch, TWINS } from "./twins.js";

const X = tensor(Int32Array.of(1, 2, 3));

afterAll(removeScratch);

describe.each(TWINS)("on $name", (twin) => {
  let server: Peer;
  beforeAll(async () => {
    const repository = twin.repository({
      picky: adder(0, { modelTransactionPolicy: { decoupled: true }, parameters: { refuse: { stringValue: "2" } } }),
    });
    server = await twin.start([`--model-repository=${repository}`]);
  });
  afterAll(() => server[Symbol.asyncDispose]());

  test("NVIDIA's client reads on after an error in a stream", async () => {
    const python = await pythonEnvironment("tritonclient");
    const printed = await python.run(["read_stream.py", server.grpcAddress, "picky", "--ask-for-final"], {
      cwd: fromRoot("tools/interop/python"),
    });
    const responses = JSON.parse(printed) as { Y?: number[] | null; error?: string }[];
    expect(responses.flatMap<unknown>(({ Y, error }) => error ?? Y ?? [])).toEqual([1, "refused", 3]);
  });

  test("that error ends our client's call, and the next call gets only its own responses", async () => {
    await using client = new GrpcClient(server.grpcAddress);
    const stream = client.inferStream("picky", { X });
    expect((await stream.next()).value?.outputs["Y"]?.toArray()).toEqual([1]);
    await expect(stream.next()).rejects.toThrow("refused");
    const values: unknown[] = [];
    for await (const { outputs } of client.inferStream("picky", { X: tensor(Int32Array.of(7, 8)) })) {
      values.push(...outputs["Y"]!.data);
    }
    expect(values).toEqual([7, 8]);
  });
});
