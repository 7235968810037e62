import { type ChildProcessByStdio, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import type { Readable, Writable } from "node:stream";
import { fromRoot } from "../../paths.js";
import { pythonEnvironment } from "../../python/environment.js";

/** Where a worker runs. */
export interface Place {
  /** The one core that all of its threads are kept to. */
  readonly core?: number | undefined;
  readonly env?: NodeJS.ProcessEnv;
}

/** A process under measurement. It takes one JSON command a line, and answers each with one line. */
export class Worker implements AsyncDisposable {
  readonly #child: ChildProcessByStdio<Writable, Readable, null>;
  readonly #answers: AsyncIterator<string>;
  readonly #exit: Promise<unknown>;

  private constructor(command: readonly string[], { core, env }: Place) {
    const [program = "", ...args] = core === undefined ? command : ["taskset", "-c", String(core), ...command];
    // Only a worker that asks for an allocator setting has one.
    const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("MALLOC_"));
    this.#child = spawn(program, args, {
      stdio: ["pipe", "pipe", "inherit"],
      env: { ...Object.fromEntries(inherited), ...env },
    });
    this.#answers = createInterface({ input: this.#child.stdout })[Symbol.asyncIterator]();
    this.#exit = once(this.#child, "exit");
  }

  /** The ways to start a worker in this place. */
  static placed(place: Place) {
    return {
      program: (path: string): Worker => new Worker([path], place),
      node: (script: string, ...args: string[]): Worker =>
        new Worker([process.execPath, fromRoot("tools/dist/bench/workers", `${script}.js`), ...args], place),
      async python(script: string, ...args: string[]): Promise<Worker> {
        const { python, env } = await pythonEnvironment("tritonclient");
        return new Worker([python, fromRoot("tools/bench/python", `${script}.py`), ...args], {
          ...place,
          env: { ...env, ...place.env },
        });
      },
    };
  }

  /** Starts a script of `workers/`. */
  static node(script: string, ...args: string[]): Worker {
    return Worker.placed({}).node(script, ...args);
  }

  /** Starts a script of `python/` beside the official client. */
  static python(script: string, ...args: string[]): Promise<Worker> {
    return Worker.placed({}).python(script, ...args);
  }

  get pid(): number {
    return this.#child.pid!;
  }

  /** Waits for the next line. A worker that dies, as it does on a wrong reply, ends the benchmark. */
  async answer<Result>(): Promise<Result> {
    const line = await this.#answers.next();
    if (line.done) throw new Error(`${this.#child.spawnargs.join(" ")} ended without an answer`);
    return JSON.parse(line.value) as Result;
  }

  call<Result>(command: string, options: object = {}): Promise<Result> {
    this.#child.stdin.write(`${JSON.stringify({ command, options })}\n`);
    return this.answer();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#child.stdin.end();
    const timer = setTimeout(() => this.#child.kill("SIGKILL"), 10_000);
    await this.#exit;
    clearTimeout(timer);
  }
}
