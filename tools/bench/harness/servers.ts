import { cp, mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { type Addresses, type Peer, startPeer } from "../../interop/peers/peer.js";
import { startTriton } from "../../interop/peers/triton.js";
import { fromRoot } from "../../paths.js";
import { run } from "../../run.js";
import type { Target } from "./clients.js";
import { cores } from "./processes.js";
import type { Measured } from "./server-load.js";
import { Worker } from "./worker.js";

/** The folders of `tools/bench/models`, each with the same model in TypeScript and in Python. */
export type BenchModel = "identity" | "hop" | "emit";

let cannedProgram: Promise<string> | undefined;

async function compileCanned(): Promise<string> {
  const program = fromRoot("tools/dist/bench/canned-server");
  const sources = ["main", "http", "grpc"].map((name) => fromRoot("tools/bench/canned", `${name}.cc`));
  await run("c++", ["-std=c++17", "-O2", ...sources, "-lnghttp2", "-o", program]).catch((cause: unknown) => {
    throw new Error("the benchmark needs a C++ compiler and nghttp2's headers: apt-get install g++ libnghttp2-dev", {
      cause,
    });
  });
  return program;
}

/** Starts the server with canned replies, on a core of its own. */
export async function startCanned(): Promise<Target & AsyncDisposable> {
  const { server, client } = cores();
  const worker = Worker.placed({ core: server }).program(await (cannedProgram ??= compileCanned()));
  return {
    ...(await worker.answer<Addresses>()),
    clientCore: client,
    [Symbol.asyncDispose]: () => worker[Symbol.asyncDispose](),
  };
}

/** Starts Node's HTTP and HTTP/2 servers, with no model behind them. */
export async function startBare(): Promise<Measured & AsyncDisposable> {
  const worker = Worker.node("bare-server");
  const addresses = await worker.answer<Addresses>();
  return {
    ...addresses,
    pid: worker.pid,
    answered: () => worker.call("answered"),
    [Symbol.asyncDispose]: () => worker[Symbol.asyncDispose](),
  };
}

/** Writes a repository with the twins that one backend runs. */
export async function stageModels(
  backend: "node" | "python",
  names: readonly BenchModel[],
): Promise<{ path: string } & AsyncDisposable> {
  const path = await mkdtemp(join(tmpdir(), "xinfer-bench-"));
  const otherTwin = backend === "node" ? ".py" : ".ts";
  for (const name of names) {
    await cp(fromRoot("tools/bench/models", name), join(path, name), {
      recursive: true,
      filter: (file) => !file.endsWith(otherTwin),
    });
    const config = join(path, name, "config.pbtxt");
    await writeFile(config, `backend: "${backend}"\n${await readFile(config, "utf8")}`);
  }
  return { path, [Symbol.asyncDispose]: () => rm(path, { recursive: true, force: true }) };
}

/** Starts `xinfer serve`. Like the Triton beside it, it serves no metrics. */
export function startOurs(repository: string): Promise<Peer> {
  return startPeer("serve", ({ httpPort, grpcPort }) =>
    Promise.resolve({
      command: process.execPath,
      args: [
        fromRoot("packages/cli/bin/xinfer.js"),
        "serve",
        `--model-repository=${repository}`,
        `--http-port=${httpPort}`,
        `--grpc-port=${grpcPort}`,
        "--allow-metrics=false",
      ],
    }),
  );
}

/** Starts the real Triton. */
export function startTheirs(repository: string): Promise<Peer> {
  return startTriton({ repository });
}
