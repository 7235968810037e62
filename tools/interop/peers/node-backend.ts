import { copyFile, mkdir, rename, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { installBackend } from "@x/triton-backend";
import { fromRoot } from "../../paths.js";
import { freePorts } from "../../ports.js";
import { environmentFor } from "../../python/environment.js";
import { run } from "../../run.js";
import { buildNative, nativeFiles, SANITIZE } from "../backend/native-builds.js";
import { type Launch, type Peer, startPeer } from "./peer.js";
import { launchTriton } from "./triton.js";

/** What a real Triton with the node backend serves, and how. */
export interface NodeTritonOptions {
  readonly repository: string;
  /** The models to load at the start. All by default. Explicit control is on. */
  readonly load?: readonly string[];
  readonly args?: readonly string[];
  readonly env?: NodeJS.ProcessEnv;
  /** Runs Triton 2.39 in place of 2.51. It has no Python backend. */
  readonly oldest?: boolean;
  /** Uses a build with AddressSanitizer and UndefinedBehaviorSanitizer. */
  readonly sanitized?: boolean;
  readonly withNode?: boolean;
  /** Changes Triton's backend directory before it starts. */
  readonly prepare?: (backends: string) => Promise<void>;
}

/** A running Triton that has the node backend. */
export interface NodeTriton extends Peer {
  readonly metricsUrl: string;
  /** Its backend directory. */
  readonly backends: string;
}

/** Starts NVIDIA's `tritonserver` with the backend installed as a user would install it. */
export async function startNodeTriton(options: NodeTritonOptions): Promise<NodeTriton> {
  const { repository, load = ["*"], args = [] } = options;
  const [metricsPort] = await freePorts(1);
  let backends = "";
  const peer = await startPeer("triton-node", async (place) => {
    let launch = await launchTriton(place, [
      `--model-repository=${repository}`,
      "--model-control-mode=explicit",
      ...load.map((name) => `--load-model=${name}`),
      "--allow-metrics=true",
      "--allow-gpu-metrics=false",
      "--metrics-address=127.0.0.1",
      `--metrics-port=${metricsPort}`,
      ...args,
    ]);
    backends = join(place.directory, "backends");
    const { directory } = await installBackend(backends, { withNode: options.withNode });
    if (options.oldest) launch = await onOldest(launch);
    if (options.sanitized) launch = await withSanitizers(launch, directory);
    await options.prepare?.(backends);
    const libraries = [options.env?.["LD_LIBRARY_PATH"], launch.env?.["LD_LIBRARY_PATH"]].filter(Boolean).join(":");
    return { ...launch, env: { ...launch.env, ...options.env, LD_LIBRARY_PATH: libraries } };
  });
  return { ...peer, backends, metricsUrl: `http://127.0.0.1:${metricsPort}/metrics` };
}

async function onOldest(launch: Launch): Promise<Launch> {
  const { sitePackages } = await environmentFor(fromRoot("tools/python/requirements/triton-oldest.txt"));
  return {
    ...launch,
    command: join(sitePackages, "pytriton/tritonserver/bin/tritonserver"),
    env: { LD_LIBRARY_PATH: join(sitePackages, "nvidia_pytriton.libs") },
  };
}

async function withSanitizers(launch: Launch, folder: string): Promise<Launch> {
  const library = await buildNative("libtriton_node.so", await nativeFiles(".cc"), SANITIZE);
  await copyFile(library, join(folder, basename(library)));
  // The sanitizer is for Triton's process alone.
  const stub = join(folder, "../python/triton_python_backend_stub");
  await rename(stub, `${stub}.real`);
  await mkdir(join(folder, "bin"), { recursive: true });
  for (const [script, program] of [
    [stub, '"$0.real"'],
    [join(folder, "bin/node"), '"$REAL_NODE"'],
  ] as const) {
    await writeFile(script, `#!/bin/sh\nunset LD_PRELOAD\nexec ${program} "$@"\n`, { mode: 0o755 });
  }
  // Triton is not built with the sanitizer, so its run-time library has to be loaded first, and C++'s with it.
  const find = async (name: string) => (await run(process.env["CXX"] || "c++", [`-print-file-name=${name}`])).trim();
  const preload = `${await find("libasan.so")} ${await find("libstdc++.so")}`;
  // Triton's own sequence batcher trips the check that is turned off.
  const ASAN_OPTIONS = "new_delete_type_mismatch=0:quarantine_size_mb=64";
  return { ...launch, env: { ...launch.env, LD_PRELOAD: preload, ASAN_OPTIONS, REAL_NODE: process.execPath } };
}
