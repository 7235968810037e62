import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { GrpcClient } from "@x/grpc";
import { HttpClient } from "@x/http";
import type { InferenceError } from "@x/protocol";
import { deferred } from "@x/protocol/internal";
import { defineModel, type Logger, serve, type ServeOptions, type Server, tensor } from "@x/stub";
import { onTestFinished } from "vitest";

export const inputs = { X: { datatype: "INT32", dims: [-1] } } as const;
export const outputs = { Y: { datatype: "INT32", dims: [-1] } } as const;
export const echo = defineModel({ inputs, outputs, execute: (request) => ({ Y: request.inputs.X }) });
export const transports = ["memory", "http", "grpc"] as const;

export const x = (...values: number[]) => ({ X: tensor(Int32Array.from(values)) });

/** A server that is closed when the test ends. */
export async function start(options: ServeOptions): Promise<Server> {
  const server = await serve(options);
  onTestFinished(async () => {
    await server.shutdown({ timeoutMs: 0 });
  });
  return server;
}

export function connect(server: Server, transport: (typeof transports)[number]) {
  if (transport === "memory") return server.client;
  const client = transport === "http" ? new HttpClient(server.httpAddress) : new GrpcClient(server.grpcAddress);
  onTestFinished(() => client.close({ timeoutMs: 1 }));
  return client;
}

/** The error of something that must fail. */
export async function failure(work: PromiseLike<unknown>): Promise<InferenceError> {
  try {
    await work;
  } catch (error) {
    return error as InferenceError;
  }
  throw new Error("it did not fail");
}

/** An echo that waits until it is let go. */
export function gated(extra: object = {}) {
  const [started, released, aborted] = [deferred(), deferred(), deferred()];
  const model = defineModel({
    inputs,
    outputs,
    async execute(request, { signal }) {
      signal.addEventListener("abort", () => aborted.resolve());
      started.resolve();
      await released.promise;
      return { Y: request.inputs.X };
    },
  });
  return {
    model: { ...model, ...extra },
    started: started.promise,
    aborted: aborted.promise,
    release: released.resolve,
  };
}

/** A sequence model that gives the running sum. */
export const accumulate = defineModel({
  inputs,
  outputs,
  config: { sequenceBatching: { maxSequenceIdleMicroseconds: 600_000_000 } },
  execute(request) {
    const { state } = request.sequence!;
    return { Y: [(state["sum"] = Number(state["sum"] ?? 0) + request.inputs.X.data[0]!)] };
  },
});

/** An inline ensemble that passes X through one model. */
export function through(step: string, extra: object = {}) {
  const steps = [{ modelName: step, inputMap: { X: "X" }, outputMap: { Y: "Y" } }];
  return { inputs, outputs, config: { ensembleScheduling: { step: steps } }, ...extra };
}

export const TENSORS = `input { name: "X" data_type: TYPE_INT32 dims: -1 }\noutput { name: "Y" data_type: TYPE_INT32 dims: -1 }\n`;

/** The files of an ensemble that passes X through one model. */
export function ensembleFiles(name: string, step: string): Record<string, string> {
  const maps = `input_map { key: "X" value: "X" } output_map { key: "Y" value: "Y" }`;
  const config = `platform: "ensemble"\n${TENSORS}ensemble_scheduling { step { model_name: "${step}" model_version: -1 ${maps} } }`;
  return { [`${name}/config.pbtxt`]: config, [`${name}/1/`]: "" };
}

/** The source of a model that always gives `value`. */
export function constant(value: number, extra = ""): string {
  return `export default { inputs: ${JSON.stringify(inputs)}, outputs: ${JSON.stringify(outputs)}, ${extra} execute: () => ({ Y: [${value}] }) };`;
}

/** Writes files under a folder, by default a new one that is removed when the test ends. A path with a last `/` is a folder. */
export function writeTree(files: Record<string, string>, folder?: string): string {
  const root = folder ?? mkdtempSync(join(tmpdir(), "xinfer-test-"));
  if (!folder) onTestFinished(() => rmSync(root, { recursive: true, force: true }));
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(name.endsWith("/") ? join(root, name) : dirname(join(root, name)), { recursive: true });
    if (!name.endsWith("/")) writeFileSync(join(root, name), text);
  }
  return root;
}

/** A logger that keeps `level: message` lines. */
export function memoryLog(): Logger & { lines: string[] } {
  const lines: string[] = [];
  const at = (level: string) => (message: string) => void lines.push(`${level}: ${message}`);
  return { lines, debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") };
}

export async function valueOf(server: Server, model: string, options = {}): Promise<unknown> {
  return (await server.client.infer(model, x(1), options)).outputs["Y"]!.data[0];
}

/** The lines of the server's metrics. */
export async function scrape(server: Server): Promise<string[]> {
  return (await (await fetch(`http://${server.metricsAddress}/metrics`)).text()).split("\n");
}

export async function collect<T>(items: AsyncIterable<T>, into: T[] = []): Promise<T[]> {
  for await (const item of items) into.push(item);
  return into;
}
