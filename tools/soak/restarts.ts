// Restarts two replicas under pipe(), shared memory and sequences: node restarts.js [--restarts=N]
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { GrpcClient, type PipeRequest } from "@x/grpc";
import { HttpClient } from "@x/http";
import { isInferenceError, tensor } from "@x/protocol";
import { sharedMemory } from "@x/shm";
import { serve, type Server } from "@x/stub";
import { freePorts } from "../ports.js";
import { eventually, PATIENCE_MS } from "./eventually.js";
import { heldResources } from "./leftovers.js";
import add from "./models/add/1/model.js";
import sum from "./models/sum/1/model.js";
import { expectValues, queuedSteps } from "./scenarios.js";

/** Large enough for shared memory. */
const LENGTH = 20_000;
const PIPED = 20;

const { values } = parseArgs({ options: { restarts: { type: "string", default: "12" } } });
const restarts = Number(values.restarts);
assert.ok(Number.isInteger(restarts) && restarts > 0, "--restarts takes a whole number from 1 up");

const heldBefore = heldResources();
const ports = await freePorts(4);
const start = (index: number): Promise<Server> =>
  serve({ models: { add, sum }, allowClientShm: true, httpPort: ports[index]!, grpcPort: ports[index + 2]! });
const servers = [await start(0), await start(1)];
const options = () => ({ timeoutMs: PATIENCE_MS, interceptors: [sharedMemory({ maxOutputBytes: 4 * LENGTH })] });
const addresses = (of: "httpAddress" | "grpcAddress"): string[] => servers.map((server) => server[of]);
const grpc = new GrpcClient(addresses("grpcAddress"), options());
// With regions of its own, so that a piped request is the first to find that a server has lost them.
const piping = new GrpcClient(addresses("grpcAddress"), options());
const http = new HttpClient(addresses("httpAddress"), options());
let lastSeed = 0;

/** Calls one after another, from one array that is refilled as soon as each has settled. */
async function refilledCalls(client: GrpcClient | HttpClient): Promise<void> {
  const X = tensor(new Int32Array(LENGTH));
  for (let call = 0; call < 4; call++) {
    const seed = ++lastSeed;
    X.data.fill(seed);
    expectValues(await client.infer("add", { X }).finally(() => X.data.fill(0)), LENGTH, () => seed + 1);
  }
}

/** A pipe whose source refills one array. `request` makes each request from it, and `expected` says what must come. */
async function refilledPipe(
  length: number,
  request: (index: number) => Omit<PipeRequest, "inputs">,
  expected: (first: number, index: number) => number,
): Promise<void> {
  const first = (lastSeed += PIPED) - PIPED + 1;
  const X = tensor(new Int32Array(length));
  function* source(): Iterable<PipeRequest> {
    for (let index = 0; index < PIPED; index++) {
      X.data.fill(first + index);
      yield { ...request(index), inputs: { X } };
    }
  }
  const errors: unknown[] = [];
  let count = 0;
  for await (const { index, response, error } of piping.openStream().pipe(source())) {
    count++;
    if (error) errors.push(error);
    else expectValues(response, length, () => expected(first, index));
  }
  assert.equal(count, PIPED, "a pipe ended normally without an outcome for each request");
  if (errors.length > 0) throw errors[0];
}

const TRAFFIC: Record<string, () => Promise<void>> = {
  "calls over HTTP": () => refilledCalls(http),
  "calls over gRPC": () => refilledCalls(grpc),
  pipes: () =>
    refilledPipe(
      LENGTH,
      () => ({ model: "add" }),
      (first, index) => first + index + 1,
    ),
  "piped sequences"() {
    const id = ++lastSeed;
    const step = (index: number) => ({ model: "sum", sequence: { id, start: index === 0, end: index === PIPED - 1 } });
    return refilledPipe(1, step, (first, index) => ((index + 1) * (2 * first + index)) / 2);
  },
  "sequences over HTTP": () => queuedSteps(http, ++lastSeed),
  "sequences over gRPC": () => queuedSteps(grpc, ++lastSeed),
};
const counts = Object.fromEntries(Object.keys(TRAFFIC).map((name) => [name, { worked: 0, failed: 0 }]));
const stop = new AbortController();

async function work(name: string): Promise<void> {
  while (!stop.signal.aborted) {
    try {
      await TRAFFIC[name]!();
      counts[name]!.worked++;
    } catch (thrown) {
      // A restart explains a failure, but never a wrong value or a call that hangs.
      if (!isInferenceError(thrown) || thrown.code === "DEADLINE_EXCEEDED") throw thrown;
      counts[name]!.failed++;
      await sleep(5);
    }
  }
}

async function restartAll(): Promise<void> {
  for (let restart = 0; restart < restarts; restart++) {
    const index = restart % 2;
    // Some restarts cut every call, and the others let calls finish.
    await servers[index]!.shutdown({ timeoutMs: restart % 3 === 0 ? 1000 : 0 });
    const server = (servers[index] = await start(index));
    const before = structuredClone(counts);
    await eventually("some kind of call did not work again after a restart", () =>
      Object.entries(counts).every(([name, { worked }]) => worked > before[name]!.worked + 2),
    );
    await eventually(
      "the restarted server was never sent shared memory",
      async () => (await server.client.getSystemSharedMemoryStatus()).length > 0,
    );
  }
  stop.abort();
}

await Promise.all([restartAll(), ...Object.keys(TRAFFIC).flatMap((name) => [work(name), work(name)])]);
console.table(counts);
assert.ok(
  Object.values(counts).some(({ failed }) => failed > 0),
  "no restart met a call",
);
await Promise.all([grpc.close(), piping.close(), http.close()]);
await Promise.all(servers.map((server) => server.close()));
await eventually("sockets or shared memory were left behind", () =>
  heldResources().every((entry) => heldBefore.includes(entry)),
);
console.log(`No value was wrong in ${restarts} restarts.`);
