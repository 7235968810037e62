import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import type { GrpcClient } from "@x/grpc";
import { type InferResponse, tensor } from "@x/protocol";
import { deferred } from "@x/protocol/internal";
import { defineModel } from "@x/stub";
import { describe, expect, test } from "vitest";
import { collect, echo, failureOf, failWith, fakeClient, hang, INPUTS, type Seen, times } from "./support/fakes.js";
import { accumulator, doubler, GRPC, row, startPair, startServer, WIRES } from "./support/servers.js";

/** Sends `count` responses, and then does what `after` says. */
function responses(count: number, after?: (seen: Seen) => Promise<unknown>) {
  return async function* (seen: Seen): AsyncIterable<InferResponse> {
    for (let sent = 0; sent < count; sent++) yield echo(seen) as InferResponse;
    await after?.(seen);
  };
}

test("a stream that is never read sends nothing, and bad options make its loop throw", async () => {
  const { client, transport } = fakeClient();
  client.inferStream("m", INPUTS);
  await expect(collect(client.inferStream("m", INPUTS, { idleTimeout: 1 } as never))).rejects.toThrow(/idleTimeoutMs/);
  await client.close({ timeoutMs: Infinity });
  expect(transport.seen).toEqual([]);
});

test("responses before a failure are delivered, and then the loop throws", async () => {
  const { client, transport } = fakeClient();
  transport.stream = responses(1, failWith("unknown"));
  const stream = client.inferStream("m", INPUTS);
  expect((await stream.next()).done).toBe(false);
  await expect(stream.next()).rejects.toThrow("UNAVAILABLE");
});

test("a stalled reader holds the source back, and leaving during a read cancels", async () => {
  const { client, transport } = fakeClient();
  let made = 0;
  transport.stream = async function* (seen) {
    while (++made < 1000) yield echo(seen) as InferResponse;
  };
  const stalled = client.inferStream("m", INPUTS);
  await stalled.next();
  await nextTurn();
  expect(made).toBe(3);
  await stalled[Symbol.asyncDispose]();

  transport.stream = responses(0, hang);
  const silent = client.inferStream("m", INPUTS);
  const reading = silent.next();
  await silent.return();
  expect((await reading).done).toBe(true);
  expect(transport.seen.map(({ call }) => call.cancellation.reason?.code)).toEqual(["CANCELLED", "CANCELLED"]);
  await client.close({ timeoutMs: Infinity });
});

test("an abort throws even when the rest has already arrived", async () => {
  const { client, transport } = fakeClient();
  transport.stream = responses(2);
  const controller = new AbortController();
  const stream = client.inferStream("m", INPUTS, { signal: controller.signal });
  await stream.next();
  await nextTurn();
  controller.abort();
  await expect(stream.next()).rejects.toThrow("CANCELLED");
});

test("the first response and each later one have their own time limit, which a slow reader does not use up", async () => {
  const { client, transport } = fakeClient();
  transport.stream = responses(0, hang);
  await expect(
    collect(client.inferStream("m", INPUTS, { firstResponseTimeoutMs: 5, idleTimeoutMs: 1 })),
  ).rejects.toThrow(/^DEADLINE_EXCEEDED.*no first response within 5 ms/);
  transport.stream = responses(1, hang);
  await expect(
    collect(client.inferStream("m", INPUTS, { firstResponseTimeoutMs: 1, idleTimeoutMs: 5 })),
  ).rejects.toThrow(/^DEADLINE_EXCEEDED.*no further response within 5 ms/);
  transport.stream = responses(5);
  let count = 0;
  for await (const _ of client.inferStream("m", INPUTS, { idleTimeoutMs: 1 })) count += await sleep(5, 1);
  expect(count).toBe(5);
});

test("a sequence that is disposed sends zeros, a streamed step holds its turn, and a waiting step can be aborted", async () => {
  const { client, transport } = fakeClient();
  const gate = deferred();
  transport.stream = responses(1, () => gate.promise);
  const sequence = client.sequence("m", { id: "s" });
  const first = collect(sequence.inferStream(INPUTS));
  await expect(sequence.infer(INPUTS, { timeoutMs: 5 })).rejects.toThrow(/an earlier step/);
  await expect(sequence.infer(INPUTS, { signal: AbortSignal.abort() })).rejects.toThrow("CANCELLED");
  const ending = sequence.end();
  await nextTurn();
  expect(transport.seen).toHaveLength(1);
  gate.resolve();
  await Promise.all([first, ending]);
  expect(transport.seen[1]).toMatchObject({
    operation: "inferStream",
    request: { inputs: { X: { data: Int32Array.of(0) } }, sequence: { id: "s", start: false, end: true } },
  });
  await client.sequence("unused")[Symbol.asyncDispose]();
  expect(transport.seen).toHaveLength(2);
});

describe.each(WIRES)("$name", (wire) => {
  test("generate and generateStream give plain values, and cancelling a web stream reaches the model", async () => {
    const aborted = deferred();
    const words = defineModel({
      decoupled: true,
      inputs: { text_input: { datatype: "BYTES", dims: [1] } },
      outputs: { text_output: { datatype: "BYTES", dims: [1] } },
      async *execute({ inputs }, { signal }) {
        for (const word of inputs.text_input.strings()[0]!.split(" ")) {
          if (word !== "wait") yield { text_output: tensor([word]) };
          else await new Promise((resolve) => signal.addEventListener("abort", resolve)).then(() => aborted.resolve());
        }
      },
    });
    const { client } = await startPair(wire, { words });
    expect(await client.generate("words", { text_input: "é" })).toEqual({
      model_name: "words",
      model_version: "1",
      text_output: "é",
    });
    const web = (text: string): ReadableStream<Uint8Array> =>
      client
        .generateStream("words", { text_input: text })
        .toReadableStream((chunk) => Buffer.from(String(chunk["text_output"])));
    expect(await new Response(web("a b c")).text()).toBe("abc");
    const reader = web("a wait").getReader();
    await reader.read();
    const pending = reader.read();
    await reader.cancel();
    await Promise.all([pending, aborted.promise]);
  });
});

describe("a shared stream", () => {
  const value = ({ outputs }: InferResponse): unknown => Object.values(outputs)[0]!.data[0];

  test("keeps the order of sends through slow interceptors, and close() half-closes it", async () => {
    let delayMs = 20;
    const slow = {
      async *stream<Attempt, Result>(attempt: Attempt, next: (attempt: Attempt) => AsyncIterable<Result>) {
        await sleep((delayMs /= 4));
        yield* next(attempt);
      },
    };
    const { client } = await startPair(
      GRPC,
      { sum: accumulator() },
      { interceptors: [slow], headers: async () => ({}) },
    );
    const stream = (client as GrpcClient).openStream();
    const sent = [1, 2, 3].map((n) =>
      stream.send("sum", row(n), { sequence: { id: 1, start: n === 1, end: n === 3 } }),
    );
    await client.close({ timeoutMs: Infinity });
    expect((await Promise.all(sent.map(collect))).flat().map(value)).toEqual([1, 3, 6]);
    await expect(collect(stream.send("sum", row(1)))).rejects.toThrow(/has ended/);
  });

  test("pipe gives each request its response or error, and throws when the stream breaks", async () => {
    const { server, client } = await startPair(GRPC, { double: doubler() });
    const requests = times(3, (n) => ({ model: "double", inputs: row(n === 1 ? -1 : n), id: `r${n}` }));
    const results = await collect((client as GrpcClient).openStream().pipe(requests));
    expect(
      results.sort((a, b) => a.index - b.index).map((each) => [each.id, each.error?.code ?? value(each.response!)]),
    ).toEqual([
      ["r0", 0],
      ["r1", "INTERNAL"],
      ["r2", 4],
    ]);

    server.faults.dropConnection("double");
    async function* endless() {
      yield requests[0]!;
      await new Promise(() => undefined);
    }
    expect((await failureOf(collect((client as GrpcClient).openStream().pipe(endless())))).code).toBe("UNAVAILABLE");
  });
});

test("a request that waits its turn on a shared stream can leave, and the others keep their order", async () => {
  const { server, client } = await startPair(GRPC, { double: doubler() });
  const token = deferred<Record<string, string>>();
  const session = (client as GrpcClient).openStream({ headers: () => token.promise });
  const first = collect(session.send("double", row(1), { id: "first" }));
  const late = failureOf(collect(session.send("double", row(2), { timeoutMs: 1 })));
  await session.send("double", row(3)).return();
  const last = collect(session.send("double", row(4), { id: "last" }));
  expect((await late).code).toBe("DEADLINE_EXCEEDED");
  token.resolve({});
  await Promise.all([first, last]);
  expect(server.requests.map(({ id }) => id)).toEqual(["first", "last"]);
  expect((await failureOf(collect(session.pipe(5 as never)))).message).toMatch(/^INVALID_ARGUMENT: the source of pipe/);
});

test("the replicas and clones of a GrpcClient open streams, and a clone outlives its client", async () => {
  const servers = await Promise.all([1, 2].map(() => startServer({ models: { double: doubler() } })));
  const client = GRPC.connect(servers.map(({ grpcAddress }) => grpcAddress)) as GrpcClient;
  const replica = client.replicas[1]!;
  const call = (each: GrpcClient) => collect(each.openStream().pipe([{ model: "double", inputs: row(1) }]));
  await call(replica);
  await client.close();
  await using whole = client.clone();
  await using one = replica.clone();
  await call(one);
  expect([whole.address, one.address]).toEqual([client.address, servers[1]!.grpcAddress]);
  expect([await whole.isServerLive(), servers.map(({ requests }) => requests.length)]).toEqual([true, [0, 2]]);
  expect(() => fakeClient().client.clone()).toThrow(/made from a transport/);
});
