import assert from "node:assert/strict";
import { connect, createServer, type Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import type { InferenceClient } from "@x/client";
import { GrpcClient } from "@x/grpc";
import { HttpClient } from "@x/http";
import { type InferResponse, isInferenceError, tensor, type Tensors } from "@x/protocol";
import type { Addresses } from "../interop/peers/peer.js";
import { listen, portOf } from "../ports.js";
import { retainedBytes } from "./memory.js";

/** Overloads a server, calls `probe` at the worst moment, and says what became of the calls. */
export type Overload = (server: Addresses, probe: () => Promise<void>) => Promise<string>;

const MIB = 2 ** 20;
/** How long a reader stays away. */
const STALL_MS = 3000;
const CLIENT_CAP_BYTES = 128 * MIB;
const OPTIONS = { retry: false, timeoutMs: 300_000 } as const;

/** The inputs that ask a model for replies of `size` bytes. */
export const ask = (size: number): Tensors => ({ SIZE: tensor(Int32Array.of(size)) });

function checkReply({ outputs }: InferResponse, size: number): void {
  const data = outputs["Y"]!.data as Uint8Array;
  assert.ok(data.length === size && data[0] === 7 && data[size - 1] === 7, "a reply is wrong");
}

/** Waits for calls, each of which must work or be refused with the limit's name. */
async function workOrAreRefused(calls: readonly Promise<unknown>[]): Promise<string> {
  const refusals = (await Promise.allSettled(calls)).filter((outcome) => outcome.status === "rejected");
  for (const { reason } of refusals) {
    const isRefusal = isInferenceError(reason) && reason.code === "RESOURCE_EXHAUSTED";
    if (!isRefusal || !reason.details.includes("limits.maxInFlightBytes")) throw reason;
  }
  assert.ok(refusals.length < calls.length, "every call was refused");
  return `${calls.length - refusals.length} calls worked, and ${refusals.length} were refused`;
}

/** A link to a server whose way back can be stopped. */
async function stallableLink(upstream: string) {
  const ends = new Map<Socket, Socket>();
  const listener = createServer((near) => {
    const far = connect(portOf(upstream), "127.0.0.1");
    ends.set(far, near);
    near.on("error", () => far.destroy()).pipe(far);
    far.on("error", () => near.destroy()).pipe(near);
  });
  return {
    address: await listen(listener),
    stall: () => ends.forEach((near, far) => far.unpipe(near)),
    resume: () => ends.forEach((near, far) => far.pipe(near)),
    [Symbol.dispose]() {
      listener.close();
      for (const socket of [...ends].flat()) socket.destroy();
    },
  };
}

/** 2,000 small requests with large replies, on a link that stalls. */
const stalledStream: Overload = async ({ grpcAddress }, probe) => {
  using link = await stallableLink(grpcAddress);
  await using client = new GrpcClient(link.address, OPTIONS);
  await using stream = client.openStream();
  for await (const response of stream.send("sized", ask(MIB))) checkReply(response, MIB);
  link.stall();
  const replies = Array.from({ length: 2000 }, () => stream.send("sized", ask(MIB)));
  await sleep(STALL_MS);
  await probe();
  link.resume();
  for (const reply of replies.slice(0, 200)) for await (const response of reply) checkReply(response, MIB);
  return "the stream went on once its link did";
};

const slowReaders =
  (read: (client: InferenceClient) => AsyncIterable<unknown>, open: (server: Addresses) => InferenceClient): Overload =>
  async (server, probe) => {
    await using client = open(server);
    const stall = sleep(STALL_MS).then(probe);
    const readers = Array.from({ length: 100 }, async () => {
      let count = 0;
      for await (const _ of read(client)) {
        if (++count === 3) break;
        await stall;
      }
    });
    return (await Promise.all([workOrAreRefused(readers), stall]))[0];
  };

const uploads =
  (open: (server: Addresses) => InferenceClient): Overload =>
  async (server) => {
    await using client = open(server);
    const X = tensor(new Uint8Array(4 * MIB));
    const upload = async (): Promise<void> => {
      assert.equal((await client.infer("total", { X })).outputs["COUNT"]!.data[0], X.data.length);
    };
    return await workOrAreRefused(Array.from({ length: 200 }, upload));
  };

const overHttp = ({ httpAddress }: Addresses): InferenceClient => new HttpClient(httpAddress, OPTIONS);
const overGrpc = ({ grpcAddress }: Addresses): InferenceClient => new GrpcClient(grpcAddress, OPTIONS);

/** The ways in which callers could fill a server's memory. */
export const OVERLOADS: Readonly<Record<string, Overload>> = {
  "a stalled stream": stalledStream,

  async "a slow reader of pipe()"({ grpcAddress }, probe) {
    await using client = new GrpcClient(grpcAddress, OPTIONS);
    const beforeBytes = await retainedBytes();
    const requests = Array.from({ length: 2000 }, () => ({ model: "sized", inputs: ask(MIB) }));
    let heldBytes = 0;
    for await (const { index, response, error } of client.openStream().pipe(requests)) {
      if (error) throw error;
      checkReply(response, MIB);
      await sleep(50);
      if (index % 10 === 0) heldBytes = Math.max(heldBytes, (await retainedBytes()) - beforeBytes);
      if (index === 30) await probe();
      if (index === 60) break;
    }
    assert.ok(heldBytes < CLIENT_CAP_BYTES, `the client held ${heldBytes} bytes`);
    return `the client held ${Math.round(heldBytes / MIB)} MiB`;
  },

  async "a batch of two million strings"(server) {
    await using client = overGrpc(server);
    const echo = async (text: string): Promise<void> => {
      const X = tensor(Array<string>(1_000_000).fill(text), { shape: [1, 1_000_000] });
      const { Y } = (await client.infer("strings", { X })).outputs;
      assert.deepEqual([Y!.shape, new Set(Y!.strings())], [X.shape, new Set([text])]);
    };
    await Promise.all([echo("abc"), echo("xyz")]);
    return "each caller got its own";
  },

  "100 slow readers over gRPC": slowReaders((client) => client.inferStream("flood", ask(MIB / 4)), overGrpc),
  "100 slow readers over HTTP": slowReaders((client) => client.generateStream("flood", { SIZE: MIB / 4 }), overHttp),
  "200 uploads over HTTP": uploads(overHttp),
  "200 uploads over gRPC": uploads(overGrpc),
};
