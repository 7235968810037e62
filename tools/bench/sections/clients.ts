import { cpuPerRequest, launchClient, PYTHON_VARIANTS, startClient, type Target } from "../harness/clients.js";
import { type Load, SIZES } from "../harness/load.js";
import type { Row } from "../harness/report.js";
import { stageModels, startCanned, startTheirs } from "../harness/servers.js";
import { type Effort, interleave, type Summary, WARM_ROUNDS } from "../harness/slices.js";
import type { Worker } from "../harness/worker.js";

/** One row of the table: our worker's arguments, the Python worker's, and the target at each size. */
interface Comparison {
  readonly name: string;
  readonly ours: string;
  readonly python: string;
  readonly targets?: readonly [number, number, number];
}

const COMPARISONS: readonly Comparison[] = [
  { name: "HTTP", ours: "http", python: "http", targets: [0.5, 0.7, 0.7] },
  { name: "HTTP with into", ours: "http into", python: "http" },
  { name: "gRPC on grpc-js", ours: "grpc", python: "grpc", targets: [1.2, 1.9, 0.7] },
  { name: "gRPC on http2", ours: "grpc http2", python: "grpc", targets: [0.7, 1.1, 0.5] },
  { name: "gRPC on http2 with reuseStreams", ours: "grpc http2 reuse", python: "grpc", targets: [0.3, 1, 0.5] },
  // Python at its best writes its input through a numpy view, as xinfer writes its own in place.
  { name: "Shared memory", ours: "http shm", python: "http shm" },
];
const COLD_CALLS = 1000;

const floorOf = ({ ours }: Comparison): string => `floor ${ours.split(" ")[0]}`;
const pythonsOf = ({ python }: Comparison): string[] =>
  Object.keys(PYTHON_VARIANTS).map((variant) => `python ${python}${variant}`);
const contendersOf = (comparisons: readonly Comparison[]): string[] => [
  ...new Set(comparisons.flatMap((one) => [floorOf(one), `node ${one.ours}`, ...pythonsOf(one)])),
];

/** Measures the contenders of some comparisons that share a peer, in one cell. */
type Race = (contenders: readonly string[], load: Load) => Promise<Record<string, Summary>>;

interface Cell {
  readonly title: string;
  readonly load: Load;
  /** Which of a comparison's targets applies. */
  readonly targetIndex?: number;
}

/** A larger field than one peer's would leave each process idle for so long that V8 drops its compiled code. */
async function compare(
  comparisons: readonly Comparison[],
  cells: readonly Cell[],
  filter: RegExp,
  open: (contenders: readonly string[]) => Promise<{ race: Race } & AsyncDisposable>,
): Promise<Row[]> {
  const rows = new Map(comparisons.map((comparison) => [comparison, [] as Row[]]));
  for (const peer of new Set(comparisons.map(({ python }) => python))) {
    const chosenFor = ({ title }: Cell) =>
      comparisons.filter(({ name, python }) => python === peer && filter.test(`${name}, ${title}`));
    await using field = await open(contendersOf(cells.flatMap(chosenFor)));
    for (const cell of cells) {
      const results = await field.race(contendersOf(chosenFor(cell)), cell.load);
      for (const comparison of chosenFor(cell)) rows.get(comparison)!.push(rowOf(comparison, cell, results));
    }
  }
  return [...rows.values()].flat();
}

function rowOf(comparison: Comparison, { title, targetIndex }: Cell, results: Record<string, Summary>): Row {
  const peers = pythonsOf(comparison).map((name, index) => ({
    peer: results[name]!,
    peerName: Object.values(PYTHON_VARIANTS)[index]!,
  }));
  const atMost = targetIndex === undefined ? undefined : comparison.targets?.[targetIndex];
  return {
    name: `${comparison.name}, ${title}`,
    unit: "µs",
    ours: results[`node ${comparison.ours}`]!,
    ...peers.sort((a, b) => a.peer.median - b.peer.median)[0]!,
    floor: { name: "Floor", ...results[floorOf(comparison)]! },
    target: atMost === undefined ? undefined : { atMost },
  };
}

function compareWarm(
  server: Target,
  modelFor: (elements: number) => string,
  comparisons: readonly Comparison[],
  effort: Effort,
): Promise<Row[]> {
  const cells = Object.entries(SIZES).flatMap(([size, elements], targetIndex) =>
    [1, 16].map((concurrency) => ({
      title: `${size}, ${concurrency} at once`,
      load: { model: modelFor(elements), elements, concurrency, durationMs: effort.sliceMs, minRequests: 4 },
      targetIndex,
    })),
  );
  return compare(comparisons, cells, effort.filter, async (contenders) => {
    const workers = new Map<string, Worker>();
    const warmModel = modelFor(SIZES["64 B"]);
    for (const name of contenders) workers.set(name, await startClient(name, server, warmModel));
    // With shared memory, no tensor is on the socket at any size.
    const isShared = contenders.some((name) => name.includes("shm"));
    const race: Race = async (names, load) => {
      const loadOf = (name: string): Load =>
        isShared && name.startsWith("floor") ? { ...load, model: warmModel, elements: SIZES["64 B"] } : load;
      const measures = names.map((name) => [name, () => cpuPerRequest(workers.get(name)!, loadOf(name))] as const);
      const results = await interleave(Object.fromEntries(measures), effort.slices, (name) =>
        name.startsWith("python") ? 1 : WARM_ROUNDS,
      );
      for (const worker of workers.values()) await worker.call("release");
      return results;
    };
    const close = async (): Promise<void> => {
      for (const worker of workers.values()) await worker[Symbol.asyncDispose]();
    };
    return { race, [Symbol.asyncDispose]: close };
  });
}

/** Client CPU per request, against the server with canned replies. */
export async function clientsOnCanned(effort: Effort): Promise<Row[]> {
  await using server = await startCanned();
  return await compareWarm(server, (elements) => `canned_${elements}`, COMPARISONS, effort);
}

/** Client CPU per request over the first calls of a new process, one at a time. Loading its modules is not counted. */
export async function coldClients({ slices, filter }: Effort): Promise<Row[]> {
  await using server = await startCanned();
  const cells = (["64 B", "602 KB"] as const).map((size) => ({
    title: `${size}, the first ${COLD_CALLS.toLocaleString("en-US")} calls`,
    load: {
      model: `canned_${SIZES[size]}`,
      elements: SIZES[size],
      concurrency: 1,
      durationMs: 0,
      minRequests: COLD_CALLS,
    },
  }));
  const race: Race = (names, load) => {
    const measure = (name: string) => async () => {
      await using worker = await launchClient(name, server);
      return await cpuPerRequest(worker, load);
    };
    return interleave(Object.fromEntries(names.map((name) => [name, measure(name)])), Math.ceil(slices / 2), 0);
  };
  const comparisons = COMPARISONS.filter(({ targets }) => targets);
  return await compare(comparisons, cells, filter, () =>
    Promise.resolve({ race, [Symbol.asyncDispose]: () => Promise.resolve() }),
  );
}

/** Client CPU per request against the real Triton, which shares the cores with the client. It has no targets. */
export async function clientsOnTriton(effort: Effort): Promise<Row[]> {
  await using repository = await stageModels("python", ["identity"]);
  await using server = await startTheirs(repository.path);
  const comparisons = COMPARISONS.filter(({ targets }) => targets).map(({ name, ours, python }) => ({
    name,
    ours,
    python,
  }));
  return await compareWarm(server, () => "identity", comparisons, effort);
}
