import { setImmediate as nextTurn } from "node:timers/promises";
import type { GrpcClient, PipeRequest } from "@x/grpc";
import { deferred } from "@x/protocol/internal";
import { defineModel, tensor } from "@x/stub";
import { expect, test, vi } from "vitest";
import type { Interceptor } from "../src/index.js";
import { collect, times } from "./support/fakes.js";
import { doubler, EVENTUALLY, GRPC, row, startPair } from "./support/servers.js";

const MIB = 1 << 20;

/** Replies with as many bytes as it is asked for. */
const sized = defineModel({
  inputs: { SIZE: { datatype: "INT32", dims: [1] } },
  outputs: { Y: { datatype: "UINT8", dims: [-1] } },
  execute: ({ inputs }) => ({ Y: new Uint8Array(inputs.SIZE.data[0]!) }),
});
const ask = (size: number) => ({ model: "sized", inputs: { SIZE: tensor(Int32Array.of(size)) } });

/** Counts the bytes of the replies that the client has taken off the network. */
function meter(): Interceptor & { bytes: number } {
  return {
    bytes: 0,
    async *stream(attempt, next) {
      for await (const response of next(attempt)) {
        this.bytes += (response as { outputs: { Y: { data: Uint8Array } } }).outputs.Y.data.length;
        yield response;
      }
    },
  };
}

test("an interceptor that sends a request again sends the same values, although the source has refilled its array", async () => {
  const twice: Interceptor = {
    async *stream(attempt, next) {
      await collect(next(attempt));
      yield* next(attempt);
    },
  };
  const { client } = await startPair(GRPC, { double: doubler() }, { interceptors: [twice] });
  const inputs = row(0);
  function* source(): Iterable<PipeRequest> {
    for (let index = 0; index < 20; index++) {
      inputs.X.data[0] = index;
      yield { model: "double", inputs };
    }
  }
  const results = await collect((client as GrpcClient).openStream().pipe(source()));
  expect(results.map(({ index, response, error }) => [index, error ?? response.outputs["Y"]!.data[0]])).toEqual(
    times(20, (index) => [index, 2 * index]),
  );
});

test.each([
  ["all large", 0],
  ["large after many small ones", 1100],
])("a slow reader bounds the replies that are held, when they are %s", async (_, small) => {
  const received = meter();
  const { client } = await startPair(GRPC, { sized }, { interceptors: [received] });
  const requests = times(small + 300, (index) => ask(index < small ? 1 : MIB));
  let readBytes = 0;
  let mostHeld = 0;
  for await (const { response } of (client as GrpcClient).openStream().pipe(requests)) {
    const { length } = response!.outputs["Y"]!.data;
    readBytes += length;
    mostHeld = Math.max(mostHeld, received.bytes - readBytes);
    // Each of these calls gives the server and the link time to bring more than one reply.
    if (length === MIB && readBytes < 40 * MIB)
      for (const _ of times(5, Number)) await client.infer("sized", ask(MIB).inputs);
  }
  expect(readBytes).toBe(small + 300 * MIB);
  expect(mostHeld).toBeGreaterThan(8 * MIB);
  expect(mostHeld).toBeLessThan(64 * MIB);
});

test("a slow reader slows a decoupled model, although another request has nothing to read", async () => {
  const COUNT = 200;
  const done = deferred();
  let sent = 0;
  const many = defineModel({
    inputs: sized.inputs,
    outputs: sized.outputs,
    decoupled: true,
    async *execute({ inputs }) {
      if (inputs["SIZE"]!.data[0] === 0) return await done.promise;
      for (; sent < COUNT; sent++) yield { Y: new Uint8Array(MIB) };
      done.resolve();
    },
  });
  const { client } = await startPair(GRPC, { sized, many });
  const results = (client as GrpcClient).openStream().pipe([0, 1].map((size) => ({ ...ask(size), model: "many" })));
  await results.next();
  // Each of these calls gives the server and the link time to bring a reply.
  for (const _ of times(COUNT, Number)) await client.infer("sized", ask(MIB).inputs);
  expect(sent).toBeLessThan(COUNT / 2);
  let read = 1;
  for await (const { error } of results) read += error ? NaN : 1;
  expect(read).toBe(COUNT);
});

test("a request that the reader sends on the same stream is answered while the pipe is full", async () => {
  const received = meter();
  const { client } = await startPair(GRPC, { sized }, { interceptors: [received] });
  const stream = (client as GrpcClient).openStream();
  const done = deferred();
  async function* source(): AsyncIterable<PipeRequest> {
    yield* times(40, () => ask(1));
    await nextTurn();
    yield* times(30, () => ask(2 * MIB));
    await done.promise;
  }
  const results = stream.pipe(source());
  for (const _ of times(40, Number)) await results.next();
  await vi.waitFor(() => expect(received.bytes).toBeGreaterThan(32 * MIB), EVENTUALLY);
  expect(await collect(stream.send("sized", ask(3).inputs))).toHaveLength(1);
  done.resolve();
  expect(await collect(results)).toHaveLength(30);
});

test("a model that answers only once it has many requests gets them", async () => {
  const full = deferred();
  let count = 0;
  const barrier = defineModel({
    ...sized,
    concurrency: 100,
    async execute() {
      if (++count === 100) full.resolve();
      await full.promise;
      return { Y: [1] };
    },
  });
  const { client } = await startPair(GRPC, { sized: barrier });
  const results = await collect((client as GrpcClient).openStream().pipe(times(100, () => ask(1))));
  expect(results.filter(({ response }) => response)).toHaveLength(100);
});
