import { copyFile, mkdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { buildNative } from "../../interop/backend/native-builds.js";
import { Repository } from "../../interop/backend/repository.js";
import { type NodeTriton, startNodeTriton } from "../../interop/peers/node-backend.js";
import { fromRoot } from "../../paths.js";
import { startClient } from "../harness/clients.js";
import { type Load, type LoadResult, rate, SIZES } from "../harness/load.js";
import { cpuMicroseconds } from "../harness/processes.js";
import type { Row } from "../harness/report.js";
import { type Effort, interleave, type Summary, WARM_ROUNDS } from "../harness/slices.js";
import type { Worker } from "../harness/worker.js";

const peerName = "the Python backend";
const RESPONSES_PER_STREAM = 2000;
const STREAM_CASE = "Decoupled responses, gRPC";

// A Python model always borrows its inputs. A TypeScript model owns them, at the cost of a copy, unless it says otherwise.
const WORK = [
  { title: "Identity, 64 B", model: "identity", twin: "py_identity", elements: SIZES["64 B"] },
  { title: "One BLS hop, 64 B", model: "hop", twin: "py_hop", elements: SIZES["64 B"] },
  ...(["602 KB", "16 MB"] as const).flatMap((size) => [
    { title: `Identity, ${size}`, model: "identity", twin: "py_identity", elements: SIZES[size] },
    { title: `Identity with borrowInputs, ${size}`, model: "borrowing", twin: "py_identity", elements: SIZES[size] },
  ]),
];
const CELLS = WORK.flatMap(({ title, twin, ...work }) =>
  [1, 8].map((concurrency) => ({ name: `${title}, ${concurrency} at once`, twin, load: { ...work, concurrency } })),
);

/** Starts one Triton with each model in TypeScript, in Python as `py_<name>`, and with the C++ echo as `c_identity`. */
async function startAllBackends(repository: Repository): Promise<NodeTriton> {
  const read = (path: string) => readFile(fromRoot("tools/bench/models", path), "utf8");
  for (const name of ["identity", "hop", "emit"]) {
    const config = await read(`${name}/config.pbtxt`);
    await repository.add(name, `tools/bench/models/${name}/1/model.ts`, config);
    const python = (await read(`${name}/1/model.py`)).replace('"identity"', '"py_identity"');
    await repository.write(`py_${name}`, { "config.pbtxt": `backend: "python"\n${config}`, "1/model.py": python });
  }
  const config = await read("identity/config.pbtxt");
  const borrowing = (await read("identity/1/model.ts")).replace("execute", "borrowInputs: true, execute");
  await repository.write("borrowing", { "config.pbtxt": `backend: "node"\n${config}`, "1/model.ts": borrowing });
  await repository.write("c_identity", { "config.pbtxt": `backend: "echo"\n${config}` });
  const sources = ["triton/function.cc", fromRoot("tools/bench/models/c_echo.cc")];
  const echo = await buildNative("libtriton_echo.so", sources, ["-O2"]);
  return startNodeTriton({
    repository: repository.path,
    args: ["--allow-metrics=false"],
    async prepare(backends) {
      await mkdir(join(backends, "echo"));
      await copyFile(echo, join(backends, "echo", "libtriton_echo.so"));
    },
  });
}

function above(floor: Summary, { median, min, max }: Summary): Summary {
  return { median: median - floor.median, min: min - floor.median, max: max - floor.median };
}

async function cpuRows(triton: NodeTriton, client: Worker, cell: (typeof CELLS)[number], effort: Effort) {
  const { name, twin, load } = cell;
  const measure = (model: string) => async () => {
    const slice: Load = { ...load, model, durationMs: 2 * effort.sliceMs, minRequests: 16 };
    // The node backend gives idle memory back while the others have their turn. This measures steady load.
    await client.call("load", { ...slice, durationMs: 0, minRequests: 3 * load.concurrency });
    const before = cpuMicroseconds(triton.pid);
    const { requests } = await client.call<LoadResult>("load", slice);
    return (cpuMicroseconds(triton.pid) - before) / requests;
  };
  const contenders = { ours: measure(load.model), peer: measure(twin), floor: measure("c_identity") };
  const { ours, peer, floor } = await interleave(contenders, effort.slices, WARM_ROUNDS / 2);
  const unit = "µs of CPU";
  const overhead = { ours: above(floor, ours), peer: above(floor, peer) };
  return [
    { name, unit, ours, peer, peerName, floor: { name: "C++ echo", ...floor }, target: { atMost: 1 } },
    { name: `${name}: above the C++ echo`, unit, ...overhead, peerName, target: { atMost: 0.5 } },
  ] satisfies Row[];
}

/**
 * The node backend against the Python backend in the same Triton, over gRPC. CPU is that of Triton and all its model
 * processes, for each request.
 */
export async function backend(effort: Effort): Promise<Row[]> {
  const cells = CELLS.filter(({ name }) => effort.filter.test(name));
  const streams = effort.filter.test(STREAM_CASE);
  if (cells.length === 0 && !streams) return [];
  await using repository = await Repository.create();
  await using triton = await startAllBackends(repository);
  // The hop model calls the identity model, so this warms both.
  await using client = await startClient("node grpc", triton, "hop");
  if (cells.some(({ load }) => load.model === "borrowing")) {
    await (await startClient("node grpc", triton, "borrowing"))[Symbol.asyncDispose]();
  }
  const rows: Row[] = [];
  for (const cell of cells) rows.push(...(await cpuRows(triton, client, cell, effort)));
  if (!streams) return rows;

  const read = (model: string) => async () => {
    const slice: Load = { model, elements: RESPONSES_PER_STREAM, concurrency: 1, durationMs: 2 * effort.sliceMs };
    return RESPONSES_PER_STREAM * rate(await client.call<LoadResult>("stream", slice));
  };
  const result = await interleave({ ours: read("emit"), peer: read("py_emit") }, effort.slices, WARM_ROUNDS / 2);
  return [...rows, { name: STREAM_CASE, unit: "responses/s", ...result, peerName, target: { atLeast: 2 } }];
}
