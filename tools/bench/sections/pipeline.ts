import { join } from "node:path";
import { createJiti } from "jiti";
import { fromRoot } from "../../paths.js";
import type { Row } from "../harness/report.js";
import { startOurs } from "../harness/servers.js";
import { type Effort, interleave } from "../harness/slices.js";
import { Worker } from "../harness/worker.js";

/** The semantic-search example's pipeline, against its network called directly. */
export async function pipeline(effort: Effort): Promise<Row[]> {
  const example = await createJiti(import.meta.url).import<{ prepareRepository(): Promise<string> }>(
    fromRoot("docs/examples/semantic-search/download.ts"),
  );
  const repository = await example.prepareRepository();
  await using server = await startOurs(repository);
  const args = [server.grpcAddress, join(repository, "minilm/1/model.onnx")];
  await using served = Worker.node("embed", ...args);
  await using alone = Worker.node("embed", ...args);
  await using first = Worker.node("embed", ...args, "1");
  await using second = Worker.node("embed", ...args, "1");

  // At this rate V8 takes half a minute to compile the server.
  await served.call("pipeline", { durationMs: 30_000 });
  const slice = { durationMs: 6 * effort.sliceMs };
  const rows = await served.call<number>("batchSize");
  const runBoth = async (): Promise<number> => {
    const rates = await Promise.all([first, second].map((one) => one.call<number>("direct", { ...slice, rows })));
    return rates[0]! + rates[1]!;
  };
  const { ours, single, pair } = await interleave(
    {
      ours: () => served.call<number>("pipeline", slice),
      single: () => alone.call<number>("direct", slice),
      pair: runBoth,
    },
    effort.slices,
  );
  const peers = [
    { peer: single, peerName: "onnxruntime-node with its defaults, batches of 16" },
    { peer: pair, peerName: `onnxruntime-node in two single-threaded processes, batches of ${rows}` },
  ];
  // The target is against the peer at its best.
  return peers
    .sort((a, b) => b.peer.median - a.peer.median)
    .map((peer, index) => ({
      name: "MiniLM pipeline, gRPC, 16 at once",
      unit: "texts/s",
      ours,
      ...peer,
      target: index === 0 ? { atLeast: 0.85 } : undefined,
    }));
}
