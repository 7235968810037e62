import type { Addresses } from "../../interop/peers/peer.js";
import { cpuPerRequest, startClient } from "../harness/clients.js";
import { type Load, type LoadResult, rate, SIZES } from "../harness/load.js";
import type { Row } from "../harness/report.js";
import { startCanned } from "../harness/servers.js";
import { type Effort, interleave, summarize, WARM_ROUNDS } from "../harness/slices.js";
import { Worker } from "../harness/worker.js";

const MB = 1024 * 1024;
const TRANSPORTS = [
  { transport: "http", label: "HTTP", address: "httpAddress", memoryTarget: 1.25 },
  { transport: "grpc", label: "gRPC", address: "grpcAddress", memoryTarget: 2.5 },
] as const;
const WARM_MODEL = `canned_${SIZES["64 B"]}`;

function loadOf(elements: number, concurrency: number, effort: Effort): Load {
  return { model: `canned_${elements}`, elements, concurrency, durationMs: effort.sliceMs, minRequests: 3 };
}

async function* strings(_: Addresses, effort: Effort): AsyncGenerator<Row> {
  await using ours = Worker.node("strings", "100000");
  await using python = await Worker.python("strings", "100000");
  for (const step of ["encode", "decode"]) {
    const result = await interleave(
      { ours: () => ours.call<number>(step), peer: () => python.call<number>(step) },
      3 * effort.slices,
    );
    yield { name: `100,000 strings, ${step}`, unit: "ms", ...result, peerName: "Python", target: { atMost: 0.2 } };
  }
}

async function* latency(server: Addresses, effort: Effort): AsyncGenerator<Row> {
  await using proxy = Worker.node("delay-proxy", server.grpcAddress, "4");
  const far = { httpAddress: server.httpAddress, grpcAddress: await proxy.answer<string>() };
  await using ours = await startClient("node grpc", far, WARM_MODEL);
  await using blocking = await startClient("python grpc keep", far, WARM_MODEL);
  await using asyncio = await startClient("python grpc aio keep", far, WARM_MODEL);
  for (const concurrency of [1, 16]) {
    const measure = (worker: Worker) => async () =>
      rate(await worker.call<LoadResult>("load", loadOf(SIZES["602 KB"], concurrency, effort)));
    const result = await interleave(
      { ours: measure(ours), sync: measure(blocking), asyncio: measure(asyncio) },
      effort.slices,
      WARM_ROUNDS,
    );
    const better = result.asyncio.median > result.sync.median ? "asyncio" : "sync";
    const name = `gRPC with a 4 ms round trip, 602 KB, ${concurrency} at once`;
    yield {
      name,
      unit: "requests/s",
      ours: result.ours,
      peer: result[better],
      peerName: `Python, ${better}`,
      target: { atLeast: 1 },
    };
  }
}

async function oneCall(
  language: "node" | "python",
  args: readonly string[],
): Promise<{ elapsedMs: number; peakBytes: number }> {
  await using worker =
    language === "node" ? Worker.node("one-call", ...args) : await Worker.python("one-call", ...args);
  const start = performance.now();
  const peakBytes = await worker.answer<number>();
  return { elapsedMs: performance.now() - start, peakBytes };
}

async function* startUp(server: Addresses, effort: Effort): AsyncGenerator<Row> {
  for (const { transport, label, address } of TRANSPORTS) {
    const measure = (language: "node" | "python") => async () =>
      (await oneCall(language, [transport, server[address], "16"])).elapsedMs;
    const result = await interleave({ ours: measure("node"), peer: measure("python") }, 2 * effort.slices);
    yield {
      name: `Process start to first reply, ${label}`,
      unit: "ms",
      ...result,
      peerName: "Python",
      target: { atMost: 1 },
    };
  }
}

async function* memory(server: Addresses): AsyncGenerator<Row> {
  for (const { transport, label, address, memoryTarget } of TRANSPORTS) {
    const args = [transport, server[address], String(64 * MB)];
    const measure = (language: "node" | "python") => async () => (await oneCall(language, args)).peakBytes / MB;
    const { ours, peer } = await interleave({ ours: measure("node"), peer: measure("python") }, 2);
    const name = `Peak memory of the process, 256 MB each way, ${label}`;
    yield {
      name,
      unit: "MB",
      ours,
      peer: summarize([512]),
      peerName: "the two tensors",
      target: { atMost: memoryTarget },
    };
    yield { name, unit: "MB", ours, peer, peerName: "Python" };
  }
}

async function* scaling(server: Addresses, effort: Effort): AsyncGenerator<Row> {
  for (const { transport, label } of TRANSPORTS) {
    await using small = await startClient(`node ${transport}`, server, WARM_MODEL);
    await using large = await startClient(`node ${transport}`, server, WARM_MODEL);
    const measure = (worker: Worker, megabytes: number) => async () =>
      1000 / rate(await worker.call<LoadResult>("load", loadOf((megabytes * MB) / 4, 1, effort))) / megabytes;
    const result = await interleave({ ours: measure(large, 160), peer: measure(small, 16) }, effort.slices);
    yield { name: `Time per MB at 160 MB, ${label}`, unit: "ms", ...result, peerName: "xinfer at 16 MB" };
  }
}

async function* inPlace(server: Addresses, effort: Effort): AsyncGenerator<Row> {
  await using small = await startClient("node http shm", server, WARM_MODEL);
  await using large = await startClient("node http shm", server, WARM_MODEL);
  const measure = (worker: Worker, elements: number) => () => cpuPerRequest(worker, loadOf(elements, 1, effort));
  const result = await interleave(
    { ours: measure(large, SIZES["16 MB"]), peer: measure(small, SIZES["64 B"]) },
    effort.slices,
    WARM_ROUNDS,
  );
  yield {
    name: "Shared memory in place, CPU at 16 MB",
    unit: "µs",
    ...result,
    peerName: "xinfer at 64 B",
    target: { atMost: 2 },
  };
}

async function* tracing(server: Addresses, effort: Effort): AsyncGenerator<Row> {
  for (const { transport, label } of TRANSPORTS) {
    // Two processes differ by more than tracing does, so one process has both clients.
    await using worker = await startClient(`node ${transport}`, server, WARM_MODEL);
    for (const size of ["64 B", "602 KB"] as const) {
      const load = { ...loadOf(SIZES[size], 1, effort), durationMs: 10 * effort.sliceMs };
      const slices: { traced: number; plain: number }[] = [];
      while (slices.length < 2 + effort.slices) slices.push(await worker.call("tracingCost", load));
      // Two slices warm it. Of the rest, the one with the median ratio is shown.
      const ranked = slices.slice(2).sort((a, b) => a.traced / a.plain - b.traced / b.plain);
      const { traced, plain } = ranked[Math.floor(ranked.length / 2)]!;
      yield {
        name: `CPU with every call traced, ${label}, ${size}`,
        unit: "µs",
        ours: summarize([traced]),
        peer: summarize([plain]),
        peerName: "xinfer untraced",
        target: { atMost: 1.05 },
      };
    }
  }
}

/** What else a client costs: strings, distance, start-up, memory and tracing. The filter picks them by these names. */
export async function clientCases(effort: Effort): Promise<Row[]> {
  await using server = await startCanned();
  const rows: Row[] = [];
  for (const [name, measure] of Object.entries({ strings, latency, startUp, memory, scaling, inPlace, tracing })) {
    if (effort.filter.test(name)) for await (const row of measure(server, effort)) rows.push(row);
  }
  return rows;
}
