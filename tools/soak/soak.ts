// Sends mixed requests to a server whose model processes are being killed: npm run test:soak -- [--requests=N] [--seed=N]
import assert from "node:assert/strict";
import { parseArgs } from "node:util";
import { GrpcClient } from "@x/grpc";
import { HttpClient } from "@x/http";
import { isInferenceError, tensor } from "@x/protocol";
import { serve } from "@x/stub";
import { eventually, PATIENCE_MS } from "./eventually.js";
import { exists, heldResources } from "./leftovers.js";
import { retainedBytes } from "./memory.js";
import { SCENARIOS } from "./scenarios.js";

const CONCURRENCY = 48;
const KILLS = 30;
const ROUNDS = 4;
const LARGE_LENGTH = 50_000;
const ALLOWED_GROWTH_BYTES = 4 * 2 ** 20;
/** The failures that a killed process explains. */
const KILLED = /was killed by SIGKILL|sequence/;

const { values } = parseArgs({
  options: { requests: { type: "string", default: "100000" }, seed: { type: "string", default: "1" } },
});
const total = Number(values.requests);
let state = Number(values.seed);
assert.ok(Number.isInteger(total) && total > 0 && state >= 1, "--requests and --seed take whole numbers from 1 up");
const below = (bound: number): number => (state = (state * 48_271) % 2_147_483_647) % bound;

const heldBefore = heldResources();
const processIds: number[] = [];
const victims = new Set<number>();
function notice(line: string): void {
  const [, model, processId] = /process of (\w+) is (\d+)/.exec(line) ?? [];
  if (processId) processIds.push(Number(processId));
  if (processId && model !== "steady") victims.add(Number(processId));
  assert.doesNotMatch(line, /nothing handled|channel is broken|uncaught/);
}

const logger = { debug: notice, info: notice, warn: notice, error: notice };
const server = await serve({ repository: new URL("models", import.meta.url), logger });
const options = { timeoutMs: PATIENCE_MS, retry: false } as const;
const network = [new HttpClient(server.httpAddress, options), new GrpcClient(server.grpcAddress, options)] as const;
// Most traffic stays in memory, so that the time goes to the model processes and not to the front ends.
const streamClients = [network[1], server.client, server.client, server.client];
const clients = [network[0], ...streamClients];
const scenarios = Object.values(SCENARIOS);
const counts = { sent: 0, settled: 0, killed: 0, failedByKills: 0 };
let turns = 0;

async function track<T>(request: Promise<T>): Promise<T> {
  if (++counts.sent % Math.ceil(total / (KILLS + 1)) === 0) killOne();
  const lost = setTimeout(() => assert.fail("a request got no outcome"), PATIENCE_MS);
  try {
    return await request;
  } finally {
    clearTimeout(lost);
    counts.settled++;
  }
}

function killOne(): void {
  const victim = [...victims][below(victims.size || 1)];
  if (victim === undefined) return;
  victims.delete(victim);
  process.kill(victim, "SIGKILL");
  counts.killed++;
}

async function work(until: number): Promise<void> {
  while (counts.sent < until) {
    const [client, streams] = [clients[below(clients.length)]!, streamClients[below(streamClients.length)]!];
    const length = below(50) === 0 ? LARGE_LENGTH + below(LARGE_LENGTH) : 4;
    try {
      await scenarios[below(scenarios.length)]!({ client, streams, seed: ++turns, length, track });
    } catch (thrown) {
      if (!isInferenceError(thrown) || !KILLED.test(thrown.details)) throw thrown;
      counts.failedByKills++;
    }
  }
}

const startMs = performance.now();
const memory: { server: number; model: number }[] = [];
for (let round = 1; round <= ROUNDS; round++) {
  await Promise.all(Array.from({ length: CONCURRENCY }, () => work((total * round) / ROUNDS)));
  await eventually("the server did not become ready again", () => server.client.isServerReady());
  const { outputs } = await server.client.infer("steady", { X: tensor(new Int32Array(0)) });
  const held = { server: await retainedBytes(), model: outputs["Y"]!.data[0] as number };
  const megabytes = (bytes: number): string => `${(bytes / 2 ** 20).toFixed(1)} MiB`;
  memory.push(held);
  console.log(
    `${counts.sent} requests, ${counts.killed} processes killed, ${counts.failedByKills} requests failed by that;`,
    `retained: server ${megabytes(held.server)}, model process ${megabytes(held.model)}; resident ${megabytes(process.memoryUsage.rss())}`,
  );
}

assert.equal(counts.settled, counts.sent, "some requests have no outcome");
assert.ok(counts.killed > 0, "no process was killed");
assert.ok(counts.failedByKills <= counts.killed * CONCURRENCY, "more requests failed than were in flight at the kills");
for (const side of ["server", "model"] as const) {
  const growth = memory.at(-1)![side] - memory[0]![side];
  assert.ok(growth < ALLOWED_GROWTH_BYTES, `the ${side} grew by ${growth} bytes after the first round`);
}
await Promise.all(network.map((client) => client.close()));
assert.ok(await server.shutdown({ timeoutMs: PATIENCE_MS }), "requests were still in flight at the end");
assert.deepEqual(processIds.filter(exists), [], "model processes outlived the server");
await eventually("sockets or shared memory were left behind", () =>
  heldResources().every((entry) => heldBefore.includes(entry)),
);
console.log(`The soak passed in ${((performance.now() - startMs) / 1000).toFixed(0)} s.`);
