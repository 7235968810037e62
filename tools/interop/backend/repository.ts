import { copyFile, mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { extname, join } from "node:path";
import { fromRoot } from "../../paths.js";

/** A model repository in a temporary folder. */
export class Repository implements AsyncDisposable {
  readonly path: string;

  private constructor(path: string) {
    this.path = path;
  }

  static async create(): Promise<Repository> {
    return new Repository(await mkdtemp(join(tmpdir(), "xinfer-node-models-")));
  }

  /** Adds a model whose code is `source`: a file of `backend/models`, or a path from the project's top folder. */
  async add(name: string, source = `${name}.ts`, config = ""): Promise<void> {
    const backend = source.endsWith(".py") ? "python" : "node";
    await this.write(name, { "config.pbtxt": `backend: "${backend}"\n${config}` });
    const file = source.includes("/") ? fromRoot(source) : fromRoot("tools/interop/backend/models", source);
    await copyFile(file, join(this.path, name, "1", `model${extname(source)}`));
  }

  /** Writes files into a model's folder, which gets a version 1. */
  async write(name: string, files: Readonly<Record<string, string>>): Promise<void> {
    await mkdir(join(this.path, name, "1"), { recursive: true });
    for (const [file, text] of Object.entries(files)) {
      await mkdir(join(this.path, name, file, ".."), { recursive: true });
      await writeFile(join(this.path, name, file), text);
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return rm(this.path, { recursive: true, force: true });
  }
}
