import { EventEmitter, once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { type InferenceError, type InferResponse, type Logger, serve, type ServeOptions, tensor } from "@x/stub";
import { onTestFinished } from "vitest";
import batch from "./models/batch/1/model.js";
import borrower from "./models/borrower/1/model.js";
import iterate from "./models/iterate/1/model.js";
import steps from "./models/steps/1/model.js";
import stream from "./models/stream/1/model.js";
import unary from "./models/unary/1/model.js";

export const PLACES = ["inline", "process"] as const;
export const REPOSITORY = fileURLToPath(new URL("models", import.meta.url));
export const NO_SOCKETS = { allowHttp: false, allowGrpc: false, allowMetrics: false };
const MODELS = { batch, borrower, iterate, steps, stream, unary };

/** Keeps what a server logs, which is also how a model in another process tells a test what it saw. */
export class Journal implements Logger {
  readonly lines: string[] = [];
  readonly #events = new EventEmitter();
  debug = (line: string) => this.#add(line);
  info = this.debug;
  warn = this.debug;
  error = this.debug;

  /** Waits for a line that contains `text`, and takes it out. */
  async take(text: string): Promise<string> {
    for (;;) {
      const index = this.lines.findIndex((line) => line.includes(text));
      if (index >= 0) return this.lines.splice(index, 1)[0]!;
      await once(this.#events, "line");
    }
  }

  #add(line: string): void {
    this.lines.push(line);
    this.#events.emit("line");
  }
}

/** A server with some of the models under `models/`, inline or in model processes. */
export async function serveModels(
  place: (typeof PLACES)[number],
  names: (keyof typeof MODELS)[],
  options: ServeOptions = {},
) {
  const journal = new Journal();
  const inline = place === "inline" ? Object.fromEntries(names.map((name) => [name, MODELS[name]])) : {};
  const server = await serve({
    ...NO_SOCKETS,
    ...(place === "process" && { repository: REPOSITORY, loadModels: names }),
    modelControlMode: "explicit",
    logger: journal,
    ...options,
    models: { ...inline, ...options.models },
  });
  return { server, client: server.client, journal, [Symbol.asyncDispose]: () => server.close() };
}

export type Served = Awaited<ReturnType<typeof serveModels>>;

/** A folder with these files and no `node_modules` above it, which goes when the test ends. */
export function writeRepository(files: Record<string, string | Uint8Array>): string {
  const root = mkdtempSync(join(tmpdir(), "xinfer-models-"));
  onTestFinished(() => rmSync(root, { recursive: true, force: true }));
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), content);
  }
  return root;
}

export const ints = (...values: number[]) => ({ X: tensor(Int32Array.from(values)) });
export const filled = (length: number, value: number) => ({ X: tensor(new Int32Array(length).fill(value)) });
export const valuesOf = ({ outputs }: InferResponse) => Array.from(outputs["Y"]!.data as Int32Array);

export async function collect(responses: AsyncIterable<InferResponse>): Promise<number[]> {
  const values: number[] = [];
  for await (const response of responses) values.push(...valuesOf(response));
  return values;
}

export async function failure(work: Promise<unknown>): Promise<InferenceError> {
  const error = await work.then(
    () => undefined,
    (thrown: unknown) => thrown as InferenceError,
  );
  if (!error) throw new Error("expected a failure, but the call succeeded");
  return error;
}

/** Whether a process still runs. One that has ended but has not been reaped does not. */
export function isRunning(processId: number): boolean {
  try {
    process.kill(processId, 0);
    return process.platform !== "linux" || !/\) Z /.test(readFileSync(`/proc/${processId}/stat`, "utf8"));
  } catch {
    return false;
  }
}
