// Writes the same small repositories for the real Triton and for our server, and starts either with the same flags.
import { copyFileSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { ModelConfigInit } from "@x/protocol";
import { createModelConfig, formatModelConfig } from "@x/protocol/config";
import { fromRoot } from "../paths.js";
import { type Peer, startPeer } from "./peers/peer.js";
import { launchTriton } from "./peers/triton.js";

/** One of the two servers. */
export interface Twin {
  readonly name: "Triton" | "xinfer";
  /** Writes a new repository. Every model that is no ensemble is `python/step_model.py` or its twin. */
  repository(models: Readonly<Record<string, ModelConfigInit>>): string;
  /** Adds models to a repository. */
  add(repository: string, models: Readonly<Record<string, ModelConfigInit>>): void;
  /** Starts the server with `tritonserver`'s flags. It is up when `upPath` answers 200. */
  start(flags: readonly string[], upPath?: string): Promise<Peer>;
}

const STREAMING = `async *execute(request, { sendError }) {
    for (const value of values(request)) {
      if (String(value) === settings.refuse?.stringValue) await sendError({ code: "INVALID_ARGUMENT", message: "refused" });
      else yield { Y: [value] };
    }
  }`;

const stepModel = (decoupled: boolean): string => `
import { existsSync, writeFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
let settings;
const values = ({ inputs: { X } }) => X.data.map((value) => value + Number(settings.add?.stringValue ?? 0));
export default {
  async initialize({ config }) {
    settings = config.parameters;
    if (!settings.gate) return;
    writeFileSync(settings.gate.stringValue + ".reached", "");
    while (!existsSync(settings.gate.stringValue)) await setTimeout(20);
  },
  ${decoupled ? STREAMING : "execute: (request) => ({ Y: values(request) })"},
};`;

let scratch: string | undefined;

/** A new folder, which is removed by {@link removeScratch}. */
export function scratchFolder(): string {
  return mkdtempSync(join((scratch ??= mkdtempSync(join(tmpdir(), "xinfer-twins-"))), "folder-"));
}

/** Removes every folder and repository that was made here. */
export function removeScratch(): void {
  if (scratch) rmSync(scratch, { recursive: true });
  scratch = undefined;
}

function twin(name: Twin["name"], backend: "python" | "node", start: Twin["start"]): Twin {
  const add: Twin["add"] = (repository, models) => {
    for (const [model, config] of Object.entries(models)) {
      const folder = join(repository, model);
      const kind = config.ensembleScheduling ? { platform: "ensemble" } : { backend };
      mkdirSync(join(folder, "1"), { recursive: true });
      writeFileSync(join(folder, "config.pbtxt"), formatModelConfig(createModelConfig({ ...config, ...kind })));
      if (config.ensembleScheduling) continue;
      if (backend === "node") {
        writeFileSync(join(folder, "1/model.mjs"), stepModel(config.modelTransactionPolicy?.decoupled ?? false));
        continue;
      }
      copyFileSync(fromRoot("tools/interop/python/step_model.py"), join(folder, "1/model.py"));
      // This keeps Python from writing a cache there, which Triton would take for a change to the model.
      writeFileSync(join(folder, "1/__pycache__"), "");
    }
  };
  const repository: Twin["repository"] = (models) => {
    const folder = scratchFolder();
    add(folder, models);
    return folder;
  };
  return { name, repository, add, start };
}

/** Both servers. A test that runs on each shows that it asks for what Triton does, and not merely for what we do. */
export const TWINS: readonly Twin[] = [
  twin("Triton", "python", (flags, readyPath = "/v2/health/ready") =>
    startPeer("triton", async (place) => ({ ...(await launchTriton(place, flags)), readyPath })),
  ),
  twin("xinfer", "node", (flags, readyPath = "/v2/health/ready") =>
    startPeer("serve", async ({ httpPort, grpcPort }) => ({
      command: process.execPath,
      args: [
        fromRoot("packages/cli/bin/xinfer.js"),
        "serve",
        `--http-port=${httpPort}`,
        `--grpc-port=${grpcPort}`,
        "--allow-metrics=false",
        ...flags,
      ],
      readyPath,
    })),
  ),
];

/** An INT32 tensor of a config. */
export function int32(name: string, dims: number[] = [-1]) {
  return { name, dataType: "TYPE_INT32" as const, dims };
}

/** A model that gives `X` plus `add` as `Y`. */
export function adder(add: number, config: ModelConfigInit = {}): ModelConfigInit {
  const parameters = { add: { stringValue: String(add) }, ...config.parameters };
  return { input: [int32("X")], output: [int32("Y")], ...config, parameters };
}

/** An ensemble from `X` to `Y` that runs models one after another. */
export function chain(models: readonly string[], config: ModelConfigInit = {}): ModelConfigInit {
  const between = (index: number) => (index === 0 ? "X" : index === models.length ? "Y" : `after_${index}`);
  const step = models.map((modelName, index) => ({
    modelName,
    modelVersion: -1,
    inputMap: { X: between(index) },
    outputMap: { Y: between(index + 1) },
  }));
  return { input: [int32("X")], output: [int32("Y")], ensembleScheduling: { step }, ...config };
}
