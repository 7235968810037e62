import { chmod, copyFile, cp } from "node:fs/promises";
import { delimiter, join } from "node:path";
import { stageRepository, type ModelName } from "../../conformance/repository.js";
import { pythonEnvironment } from "../../python/environment.js";
import { type Launch, type Peer, type Place, startPeer } from "./peer.js";

/** What a real Triton serves, and how. */
export interface TritonOptions {
  /** Which of the conformance models to serve. All by default; each is a Python process, so fewer start sooner. */
  readonly models?: readonly ModelName[];
  /** A repository of Python models to serve instead. */
  readonly repository?: string;
  /** More `tritonserver` flags. */
  readonly args?: readonly string[];
}

/** Starts NVIDIA's `tritonserver` with its Python backend. Every model is loaded, and explicit control is on. */
export function startTriton(options: TritonOptions = {}): Promise<Peer> {
  return startPeer("triton", async (place) => {
    const repository = options.repository ?? join(place.directory, "models");
    if (options.repository === undefined) await stageRepository(repository, "python", options.models);
    const loading = [`--model-repository=${repository}`, "--model-control-mode=explicit", "--load-model=*"];
    return launchTriton(place, [...loading, ...(options.args ?? [])]);
  });
}

/** The command line of a Triton on loopback, whose `flags` say what it loads. */
export async function launchTriton(
  { directory, httpPort, grpcPort }: Place,
  flags: readonly string[],
): Promise<Launch> {
  const { env, sitePackages, interpreter } = await pythonEnvironment("triton");
  const home = join(sitePackages, "pytriton", "tritonserver");
  // The wheel has a stub for each Python version, and the backend looks for one beside itself.
  const stub = "triton_python_backend_stub";
  const backends = join(directory, "backends");
  await cp(join(home, "backends"), backends, { recursive: true });
  await copyFile(join(home, "python_backend_stubs", interpreter.version, stub), join(backends, "python", stub));
  await chmod(join(backends, "python", stub), 0o755);
  return {
    command: join(home, "bin", "tritonserver"),
    args: [
      `--backend-directory=${backends}`,
      `--cache-directory=${join(home, "caches")}`,
      "--http-address=127.0.0.1",
      `--http-port=${httpPort}`,
      "--grpc-address=127.0.0.1",
      `--grpc-port=${grpcPort}`,
      "--allow-metrics=false",
      "--exit-timeout-secs=10",
      ...flags,
    ],
    env: {
      ...env,
      LD_LIBRARY_PATH: [join(sitePackages, "nvidia_pytriton.libs"), interpreter.libraryDirectory].join(delimiter),
    },
  };
}
