import type { Peer } from "../../interop/peers/peer.js";
import { openPerfAnalyzer } from "../../interop/peers/perf-analyzer.js";
import { startClient } from "../harness/clients.js";
import { type LoadResult, rate, SIZES } from "../harness/load.js";
import type { Row } from "../harness/report.js";
import { costUnderLoad, type Measured, withStatistics } from "../harness/server-load.js";
import { stageModels, startBare, startOurs, startTheirs } from "../harness/servers.js";
import { type Effort, interleave, summarize } from "../harness/slices.js";
import type { Worker } from "../harness/worker.js";

const peerName = "Triton, Python model";
const RESPONSES_PER_STREAM = 2000;
const WARM_ROUNDS = 2;
const WORK = [
  { title: "64 B", model: "identity", elements: SIZES["64 B"] },
  { title: "602 KB", model: "identity", elements: SIZES["602 KB"] },
  { title: "one hop", model: "hop", elements: SIZES["64 B"] },
];

type Side = "ours" | "peer" | "floor";

/** CPU per request, and beside it the requests a second of the same slices. */
async function costs(servers: Record<Side, Measured>, effort: Effort): Promise<Row[]> {
  await using tool = await openPerfAnalyzer();
  const [cpuRows, rateRows]: [Row[], Row[]] = [[], []];
  for (const [transport, label] of [
    ["http", "HTTP"],
    ["grpc", "gRPC"],
  ] as const) {
    const cells = WORK.flatMap(({ title, ...work }) =>
      [1, 16].map((concurrency) => ({
        name: `${label}, ${title}, ${concurrency} at once`,
        load: { ...work, concurrency, durationMs: 3 * effort.sliceMs },
      })),
    ).filter(({ name }) => effort.filter.test(name));
    if (cells.length === 0) continue;
    // The hop model calls the identity model, so this warms both. Unlike perf_analyzer, it also checks every reply.
    for (const side of [servers.peer, servers.ours])
      await (await startClient(`node ${transport}`, side, "hop"))[Symbol.asyncDispose]();
    for (const { name, load } of cells) {
      const rates: Record<Side, number[]> = { ours: [], peer: [], floor: [] };
      const measure = (side: Side) => async () => {
        const cost = await costUnderLoad(
          tool,
          servers[side],
          transport,
          side === "floor" ? { ...load, model: "identity" } : load,
        );
        rates[side].push(cost.requestsPerSecond);
        return cost.cpuMicroseconds;
      };
      const cpu = await interleave(
        { ours: measure("ours"), peer: measure("peer"), floor: measure("floor") },
        effort.slices,
        WARM_ROUNDS,
      );
      const rateOf = (side: Side) => summarize(rates[side].slice(WARM_ROUNDS));
      const floorName = { name: "Node, no model" };
      cpuRows.push({
        name: `CPU per request, ${name}`,
        unit: "µs",
        ...cpu,
        peerName,
        floor: { ...floorName, ...cpu.floor },
        target: { atMost: 0.8 },
      });
      const measured = { ours: rateOf("ours"), peer: rateOf("peer"), floor: { ...floorName, ...rateOf("floor") } };
      rateRows.push({ name: `Throughput, ${name}`, unit: "requests/s", ...measured, peerName, target: { atLeast: 1 } });
    }
  }
  return [...cpuRows, ...rateRows];
}

async function decoupled(ours: Peer, triton: Peer, effort: Effort): Promise<Row[]> {
  const name = "Decoupled responses, gRPC";
  if (!effort.filter.test(name)) return [];
  await using toTriton = await startClient("node grpc", triton, "identity");
  await using toOurs = await startClient("node grpc", ours, "identity");
  const load = { model: "emit", elements: RESPONSES_PER_STREAM, concurrency: 1, durationMs: 2 * effort.sliceMs };
  const read = (worker: Worker) => async () =>
    RESPONSES_PER_STREAM * rate(await worker.call<LoadResult>("stream", load));
  const result = await interleave({ ours: read(toOurs), peer: read(toTriton) }, effort.slices, WARM_ROUNDS);
  return [{ name, unit: "responses/s", ...result, peerName, target: { atLeast: 1.5 } }];
}

async function startToReady(effort: Effort): Promise<Row[]> {
  const name = "Start to ready, one model";
  if (!effort.filter.test(name)) return [];
  await using node = await stageModels("node", ["identity"]);
  await using python = await stageModels("python", ["identity"]);
  const measure = (start: () => Promise<Peer>) => async () => {
    await using server = await start();
    return server.startMs;
  };
  const result = await interleave(
    { ours: measure(() => startOurs(node.path)), peer: measure(() => startTheirs(python.path)) },
    effort.slices,
  );
  return [{ name, unit: "ms", ...result, peerName, target: { atMost: 0.5 } }];
}

/** Our server with TypeScript models against the real Triton with Python ones, under the same load generator. */
export async function server(effort: Effort): Promise<Row[]> {
  const startRows = await startToReady(effort);
  await using node = await stageModels("node", ["identity", "hop", "emit"]);
  await using python = await stageModels("python", ["identity", "hop", "emit"]);
  await using ours = await startOurs(node.path);
  await using triton = await startTheirs(python.path);
  await using bare = await startBare();
  const servers = { ours: withStatistics(ours), peer: withStatistics(triton), floor: bare };
  return [...(await costs(servers, effort)), ...(await decoupled(ours, triton, effort)), ...startRows];
}
