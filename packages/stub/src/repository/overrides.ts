import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import type { Limits, LoadModelRequest, ModelConfig } from "@x/protocol";
import { checkLimit, invalidArgument, messageOf, quote } from "@x/protocol/internal";
import { modelConfigFromJson } from "@x/protocol/config";
import { resolveInside } from "./files.js";

/** What a load request puts in place of a model's config file and folder. */
export interface ModelOverride {
  readonly config: ModelConfig;
  readonly folder: OverrideFolder | undefined;
}

/** Reads a load request's override, if it has one. The caller releases its folder. */
export async function readOverride(
  { config, files = {} }: LoadModelRequest,
  limits: Limits,
): Promise<ModelOverride | undefined> {
  const fileCount = Object.keys(files).length;
  if (!config && fileCount > 0) throw invalidArgument("File override requires model configuration to be provided");
  if (!config) return undefined;
  checkLimit(limits, "maxParameters", fileCount + 1, "the number of load parameters is");
  return { config: readConfig(config, limits), folder: fileCount > 0 ? await OverrideFolder.create(files) : undefined };
}

function readConfig(text: string, limits: Limits): ModelConfig {
  checkLimit(limits, "maxConfigBytes", Buffer.byteLength(text), "the config override is");
  try {
    return modelConfigFromJson(JSON.parse(text));
  } catch (cause) {
    throw invalidArgument(`the config override is not a model config in JSON: ${messageOf(cause)}`, { cause });
  }
}

/** A temporary model folder that holds a load request's files, for as long as anything uses it. */
export class OverrideFolder {
  readonly directory: string;
  #users = 1;

  private constructor(directory: string) {
    this.directory = directory;
  }

  /** Writes the files. The caller is the first user. */
  static async create(files: Readonly<Record<string, Uint8Array>>): Promise<OverrideFolder> {
    const folder = new OverrideFolder(await mkdtemp(join(tmpdir(), "xinfer-model-")));
    for (const [name, bytes] of Object.entries(files)) {
      try {
        const path = resolveInside(folder.directory, name);
        if (!path) throw new Error("its path must stay inside the model's folder");
        await mkdir(dirname(path), { recursive: true });
        await writeFile(path, bytes, { flag: "wx" });
      } catch (cause) {
        await folder.release();
        throw invalidArgument(`cannot use the file override ${quote(name)}: ${messageOf(cause)}`, { cause });
      }
    }
    return folder;
  }

  retain(): this {
    this.#users++;
    return this;
  }

  async release(): Promise<void> {
    if (--this.#users === 0) await rm(this.directory, { recursive: true, force: true });
  }
}
