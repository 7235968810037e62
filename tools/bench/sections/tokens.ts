import type { Addresses } from "../../interop/peers/peer.js";
import type { Row } from "../harness/report.js";
import { type Effort, interleave } from "../harness/slices.js";
import { Worker } from "../harness/worker.js";

const LONG = 32_000;
const SHORT = 2000;
const CASES = [
  ["gRPC", "vllm"],
  ["gRPC", "ensemble"],
  ["HTTP", "vllm"],
] as const;

/** What a token costs the client through `chatStream`, with stop strings and tools: against a raw stream, and by length. */
export async function tokens({ filter, slices }: Effort): Promise<Row[]> {
  await using server = Worker.node("llm-server");
  const { httpAddress, grpcAddress } = await server.answer<Addresses>();
  const rows: Row[] = [];
  for (const [transport, model] of CASES) {
    const name = `${transport}, ${model}`;
    if (!filter.test(name)) continue;
    const isGrpc = transport === "gRPC";
    await using client = Worker.node("llm-client", transport.toLowerCase(), isGrpc ? grpcAddress : httpAddress, model);
    const measure = (raw: boolean, length: number) => () =>
      client.call<number>("measure", { raw, length, total: LONG });
    const { raw, long, short } = await interleave(
      { raw: measure(true, LONG), long: measure(false, LONG), short: measure(false, SHORT) },
      slices,
    );
    const shared = { unit: "CPU µs a token", ours: long };
    const peerName = isGrpc ? "a raw inferStream" : "a raw generateStream";
    rows.push(
      { ...shared, name: `${name}, chatStream`, peer: raw, peerName, target: { atMost: 1.3 } },
      {
        ...shared,
        name: `${name}, an answer of 32,000`,
        peer: short,
        peerName: "answers of 2,000",
        target: { atMost: 1.2 },
      },
    );
  }
  return rows;
}
