import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, readFile, rename, rm } from "node:fs/promises";
import { homedir } from "node:os";
import { basename, delimiter, join } from "node:path";
import { fromRoot } from "../paths.js";
import { findInterpreter, type Interpreter } from "./interpreter.js";
import { run, type RunOptions } from "../run.js";

/** The files in `tools/python/requirements`. */
export type EnvironmentName =
  | "kserve"
  | "mlserver"
  | "onnx"
  | "openai"
  | "perfetto"
  | "transformers"
  | "triton"
  | "tritonclient";

/** A virtual environment. Start its packages through `python`: the scripts in `bin` name a folder that has moved. */
export interface PythonEnvironment {
  readonly directory: string;
  readonly python: string;
  readonly sitePackages: string;
  readonly interpreter: Interpreter;
  /** The variables that activate it. */
  readonly env: NodeJS.ProcessEnv;
  /** Runs its Python with these arguments, and gives the standard output. */
  run(args: readonly string[], options?: RunOptions): Promise<string>;
}

/** Where downloads and environments are kept between runs. */
export function cacheDirectory(...parts: string[]): string {
  return join(process.env["XDG_CACHE_HOME"] || join(homedir(), ".cache"), "xinfer", ...parts);
}

const named = new Map<EnvironmentName, Promise<PythonEnvironment>>();

/** Gives one of the project's environments, and installs it on first use. */
export function pythonEnvironment(name: EnvironmentName): Promise<PythonEnvironment> {
  const environment = named.get(name) ?? environmentFor(fromRoot("tools/python/requirements", `${name}.txt`));
  named.set(name, environment);
  return environment;
}

/** Gives an environment with exactly the packages that a requirements file lists. Their own needs are not added. */
export async function environmentFor(requirements: string): Promise<PythonEnvironment> {
  const interpreter = await findInterpreter();
  const pins = (await readFile(requirements, "utf8")).split(/\r?\n/).filter((line) => /^[^#]/.test(line));
  const key = createHash("sha256")
    .update(JSON.stringify([interpreter, pins]))
    .digest("hex");
  const directory = cacheDirectory("python", `${basename(requirements, ".txt")}-${key.slice(0, 12)}`);
  if (!existsSync(directory)) await install(interpreter, requirements, directory);

  const python = join(directory, "bin", "python");
  const env = {
    VIRTUAL_ENV: directory,
    PATH: join(directory, "bin") + delimiter + (process.env["PATH"] ?? ""),
    PYTHONUNBUFFERED: "1",
    ORT_DISABLE_TELEMETRY: "1",
  };
  return {
    directory,
    python,
    interpreter,
    env,
    sitePackages: join(directory, "lib", `python${interpreter.version}`, "site-packages"),
    run: (args, options) => run(python, args, { ...options, env: { ...env, ...options?.env } }),
  };
}

// Built aside and renamed, so a folder that exists is whole, with no lock for a killed process to leave behind.
async function install(interpreter: Interpreter, requirements: string, directory: string): Promise<void> {
  console.error(`Installing the Python environment ${basename(directory)} (first use only)`);
  await mkdir(cacheDirectory("python"), { recursive: true });
  const draft = await mkdtemp(`${directory}.draft-`);
  try {
    await run(interpreter.executable, ["-m", "venv", draft]);
    const pip = ["-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--requirement", requirements];
    await run(join(draft, "bin", "python"), pip, { timeoutMs: 1_800_000 });
    await rename(draft, directory).catch((error: unknown) => {
      const anotherProcessWon = existsSync(directory);
      if (!anotherProcessWon) throw error;
    });
  } finally {
    await rm(draft, { recursive: true, force: true });
  }
}
