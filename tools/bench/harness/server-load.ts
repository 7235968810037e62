import { spawn } from "node:child_process";
import { once } from "node:events";
import { setTimeout as delay } from "node:timers/promises";
import type { Addresses } from "../../interop/peers/peer.js";
import type { PerfAnalyzer } from "../../interop/peers/perf-analyzer.js";
import type { Load } from "./load.js";
import { cpuMicroseconds } from "./processes.js";

/** A server whose cost is measured. */
export interface Measured extends Addresses {
  readonly pid: number;
  /** How many requests to this model it has answered. */
  answered(model: string): Promise<number>;
}

/** What one slice cost a server. */
export interface ServerCost {
  /** Of the server and its model processes, for one request. */
  readonly cpuMicroseconds: number;
  readonly requestsPerSecond: number;
}

const SETTLE_MS = 100;

/** A server that counts its requests in the protocol's statistics. */
export function withStatistics(server: Addresses & { readonly pid: number }): Measured {
  const { httpAddress, grpcAddress, pid } = server;
  const answered = async (model: string): Promise<number> => {
    const reply = await fetch(`http://${httpAddress}/v2/models/${model}/stats`);
    const { model_stats } = (await reply.json()) as {
      model_stats: { inference_stats: { success: { count: number } } }[];
    };
    return model_stats[0]!.inference_stats.success.count;
  };
  return { httpAddress, grpcAddress, pid, answered };
}

/**
 * Measures a server in the middle of a run of `perf_analyzer`. Each slice has a run of its own, because the tool keeps a
 * copy of every request.
 */
export async function costUnderLoad(
  tool: PerfAnalyzer,
  server: Measured,
  transport: "http" | "grpc",
  { model, elements, concurrency, durationMs }: Load,
): Promise<ServerCost> {
  const read = async () => ({
    requests: await server.answered(model),
    atMs: performance.now(),
    cpu: cpuMicroseconds(server.pid),
  });
  const idle = await read();
  const flags = [`-m${model}`, `-i${transport}`, `-u${server[`${transport}Address`]}`, `--shape=INPUT0:${elements}`];
  const child = spawn(tool.command, [...flags, `--concurrency-range=${concurrency}`, "-p60000"], {
    env: { ...process.env, ...tool.env },
    stdio: ["ignore", "ignore", "inherit"],
    timeout: 60_000,
    killSignal: "SIGKILL",
  });
  const ended = once(child, "exit");
  const checkRunning = (): void => {
    if (child.exitCode !== null || child.signalCode !== null)
      throw new Error(`perf_analyzer stopped early on ${model}`);
  };
  try {
    for (; (await server.answered(model)) < idle.requests + 2 * concurrency; await delay(20)) checkRunning();
    await delay(SETTLE_MS);
    const before = await read();
    await delay(durationMs);
    const after = await read();
    checkRunning();
    const requests = after.requests - before.requests;
    return {
      cpuMicroseconds: (after.cpu - before.cpu) / requests,
      requestsPerSecond: (1000 * requests) / (after.atMs - before.atMs),
    };
  } finally {
    child.kill("SIGKILL");
    await ended;
  }
}
