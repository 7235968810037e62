import { setTimeout as delay } from "node:timers/promises";
import { residentMb } from "../harness/processes.js";
import type { Row } from "../harness/report.js";
import { stageModels, startOurs } from "../harness/servers.js";
import { type Effort, summarize } from "../harness/slices.js";
import { Worker } from "../harness/worker.js";

/** What streams cost in memory on each side: with a stalled reader, and over a million responses. */
export async function streams(effort: Effort): Promise<Row[]> {
  await using repository = await stageModels("node", ["emit"]);
  const rows: Row[] = [];
  for (const [name, measure] of Object.entries({ stalled, million })) {
    if (!effort.filter.test(name)) continue;
    await using server = await startOurs(repository.path);
    await using client = Worker.node("client", "grpc", server.grpcAddress);
    await client.call("startStream", { count: 10, elements: 1, pauseAt: [] });
    const sides = { client: client.pid, "server and model process": server.pid };
    rows.push(
      ...(await measure(client, () => Object.entries(sides).map(([side, pid]) => ({ side, mb: residentMb(pid) })))),
    );
  }
  return rows;
}

type Look = () => { side: string; mb: number }[];

async function stalled(client: Worker, look: Look): Promise<Row[]> {
  const before = look();
  await client.call("startStream", { count: 1024, elements: 256 * 1024, pauseAt: [0] });
  // Long enough for the whole gigabyte to pile up, if nothing held the model back.
  await delay(5000);
  const during = look();
  await client.call("resumeStream");
  return during.map(({ side, mb }, index) => ({
    name: `Growth while a reader stalls on 1 GB, ${side}`,
    unit: "MB",
    ours: summarize([mb - before[index]!.mb]),
    peer: summarize([100]),
    peerName: "the allowance",
    target: { atMost: 1 },
  }));
}

async function million(client: Worker, look: Look): Promise<Row[]> {
  await client.call("startStream", { count: 1_000_000, elements: 1, pauseAt: [200_000, 999_999] });
  const early = look();
  await client.call("resumeStream");
  const late = look();
  await client.call("resumeStream");
  return late.map(({ side, mb }, index) => ({
    name: `Memory after a million responses, ${side}`,
    unit: "MB",
    ours: summarize([mb]),
    peer: summarize([early[index]!.mb]),
    peerName: "after 200,000",
  }));
}
