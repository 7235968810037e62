import { mkdtemp, readdir, readFile, rm, symlink } from "node:fs/promises";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { pythonEnvironment } from "../../python/environment.js";
import { run } from "../../run.js";

/** What `perf_analyzer` reported. */
export interface PerfReport {
  /** What it printed. */
  readonly text: string;
  /** One row of its CSV for each load level, by column name, such as `Inferences/Second` and `p50 latency` (µs). */
  readonly rows: readonly Readonly<Record<string, number>>[];
}

/** Libraries that it links to, and that the server's wheel ships under changed names. */
const borrowedLibraries = { "libb64.so.0d": "libb64-", "libcudart.so.12": "libcudart-" };

/** How to start NVIDIA's `perf_analyzer`, and a scratch folder, both good until it is disposed. */
export interface PerfAnalyzer extends AsyncDisposable {
  readonly command: string;
  readonly env: NodeJS.ProcessEnv;
  readonly directory: string;
}

/** Installs `perf_analyzer` if need be, and gives it the libraries that it needs. */
export async function openPerfAnalyzer(): Promise<PerfAnalyzer> {
  const environment = await pythonEnvironment("triton");
  const libraries = join(environment.sitePackages, "nvidia_pytriton.libs");
  const shipped = await readdir(libraries);
  const links = Object.entries(borrowedLibraries).map(([name, prefix]) => {
    const file = shipped.find((candidate) => candidate.startsWith(prefix));
    if (file === undefined) throw new Error(`${libraries} has nothing to stand in for ${name}`);
    return { name, file };
  });
  const directory = await mkdtemp(join(tmpdir(), "xinfer-perf-analyzer-"));
  for (const { name, file } of links) await symlink(join(libraries, file), join(directory, name));
  return {
    command: join(environment.directory, "bin", "perf_analyzer"),
    env: { LD_LIBRARY_PATH: [directory, libraries].join(delimiter) },
    directory,
    [Symbol.asyncDispose]: () => rm(directory, { recursive: true, force: true }),
  };
}

/** Runs `perf_analyzer` with these arguments, which should include `-u <address>`. */
export async function runPerfAnalyzer(args: readonly string[]): Promise<PerfReport> {
  await using tool = await openPerfAnalyzer();
  const csv = join(tool.directory, "report.csv");
  const text = await run(tool.command, [...args, "-f", csv], { env: tool.env });
  const [names = [], ...lines] = (await readFile(csv, "utf8"))
    .trim()
    .split("\n")
    .map((line) => line.split(","));
  return { text, rows: lines.map((cells) => Object.fromEntries(names.map((name, i) => [name, Number(cells[i])]))) };
}
