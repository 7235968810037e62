// Overloads a server in each way that could fill its memory, and fails if it passes 512 MB: node memory-cap.js [row]
import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";
import { HttpClient } from "@x/http";
import { startPeer } from "../interop/peers/peer.js";
import { fromRoot } from "../paths.js";
import { ask, OVERLOADS } from "./overloads.js";
import { treeBytes } from "./process-memory.js";

const CAP_BYTES = 512_000_000;
/** What the manual advises for that cap. */
const BUDGET_BYTES = 64 * 2 ** 20;
const SAMPLE_MS = 25;

await using server = await startPeer("capped", ({ httpPort, grpcPort }) =>
  Promise.resolve({
    command: process.execPath,
    // The heap limit that Node picks in a container of that size.
    env: { NODE_OPTIONS: "--max-old-space-size=256" },
    args: [
      fromRoot("packages/cli/bin/xinfer.js"),
      "serve",
      `--model-repository=${fileURLToPath(new URL("capped", import.meta.url))}`,
      `--http-port=${httpPort}`,
      `--grpc-port=${grpcPort}`,
      "--allow-metrics=false",
      `--max-in-flight-bytes=${BUDGET_BYTES}`,
    ],
  }),
);
await using bystander = new HttpClient(server.httpAddress, { retry: false, timeoutMs: 60_000 });

async function answersSmallRequest(): Promise<void> {
  const { outputs } = await bystander.infer("sized", ask(4));
  assert.deepEqual([...outputs["Y"]!.data], [7, 7, 7, 7]);
}

const megabytes = (bytes: number): string => `${Math.round(bytes / 1e6)} MB`;
const rows = Object.entries(OVERLOADS).filter(([name]) => name.includes(process.argv[2] ?? ""));
assert.ok(rows.length > 0, `no row is called ${process.argv[2]}`);
console.log(`idle: ${megabytes(treeBytes(server.pid))}`);
for (const [name, overload] of rows) {
  let peakBytes = 0;
  const sampler = setInterval(() => (peakBytes = Math.max(peakBytes, treeBytes(server.pid))), SAMPLE_MS);
  const outcome = await overload(server, answersSmallRequest).finally(() => clearInterval(sampler));
  await answersSmallRequest();
  console.log(`${name}: at most ${megabytes(peakBytes)} with its model processes; ${outcome}`);
  assert.ok(peakBytes > 0 && peakBytes < CAP_BYTES, `the server passed its cap. It printed:\n${server.output()}`);
}
console.log("The server stayed under its cap.");
