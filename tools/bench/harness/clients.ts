import type { Addresses } from "../../interop/peers/peer.js";
import { type Load, type LoadResult, SIZES } from "./load.js";
import { Worker } from "./worker.js";

/** With these, glibc keeps freed memory, where it would give it back to the system between large calls. */
const KEEP_MEMORY = { MALLOC_TRIM_THRESHOLD_: "268435456", MALLOC_MMAP_THRESHOLD_: "33554432" };

/** The ways to run the official client, by what their descriptions end with. The cheapest in a cell is the peer. */
export const PYTHON_VARIANTS: Readonly<Record<string, string>> = {
  "": "Python, blocking",
  " aio": "Python, asyncio",
  " keep": "Python, blocking, allocator set",
  " aio keep": "Python, asyncio, allocator set",
};

/** A server, and the core that its clients are kept to if it has one of its own. */
export type Target = Addresses & { readonly clientCore?: number };

/** Starts a client from a description such as `node grpc reuse`, `python http aio` or `floor grpc`. It has sent nothing. */
export async function launchClient(description: string, server: Target): Promise<Worker> {
  const [language, transport = "", ...modes] = description.split(" ");
  const address = transport === "grpc" ? server.grpcAddress : server.httpAddress;
  const place = { core: server.clientCore, env: modes.includes("keep") ? KEEP_MEMORY : {} };
  if (language === "floor")
    return Worker.placed(place).node(transport === "grpc" ? "bare-http2" : "bare-socket", address);
  return Worker.placed(place)[language === "node" ? "node" : "python"]("client", transport, address, ...modes);
}

/** Starts a client, and warms it on `model`. */
export async function startClient(description: string, server: Target, model: string): Promise<Worker> {
  const worker = await launchClient(description, server);
  // V8 compiles on other threads for about 20,000 calls, and again once the worker's own pipes have been through Node's
  // stream code, so Node is warmed in several slices. Python has nothing to compile.
  const [rounds, requests] = description.startsWith("python") ? [1, 20] : [3, 400];
  for (let round = 0; round < rounds; round++) {
    for (const concurrency of [16, 1]) {
      const load = { model, elements: SIZES["64 B"], concurrency, durationMs: 0, minRequests: concurrency * requests };
      await worker.call("load", load satisfies Load);
    }
  }
  return worker;
}

/** The client's CPU for one request of a slice, in microseconds. */
export async function cpuPerRequest(worker: Worker, load: Load): Promise<number> {
  const { cpuMs, requests } = await worker.call<LoadResult>("load", load);
  return (1000 * cpuMs) / requests;
}
