import { dirname } from "node:path";
import type { Logger } from "../contracts/logger.js";
import type { FileSource, SourceFile } from "../contracts/source.js";
import { completeDeclarations, type ModelCode, readDefinition } from "../model/declarations.js";
import { modelCodeError } from "./load-errors.js";
import { importModel } from "./node/import-model.js";
import { SourceFinder } from "./node/source-files.js";

/** What loading has to do with the host. */
export interface LoadOptions {
  /** The files that an earlier process of this model reported, which are run in place of those on disk. */
  readonly earlier: readonly SourceFile[];
  readonly report: (files: readonly SourceFile[]) => void;
  readonly log: Logger;
}

/** Reads a model's file into this process, with only the loader that it needs. */
export async function loadModelFile(source: FileSource, { earlier, report, log }: LoadOptions): Promise<ModelCode> {
  const finder = new SourceFinder();
  try {
    if (source.kind === "onnxruntime") return await (await import("./onnx/model.js")).loadOnnxModel(source.file);
    const isFirst = earlier.length === 0;
    const file = isFirst ? source.file : (await import("./node/restore-sources.js")).restoreSources(earlier, log);
    const found = finder.find([file]);
    if (isFirst) report(found);
    const definition = await importModel(file);
    if (isFirst) report(finder.findLoaded(dirname(source.modelDirectory)));
    return await completeDeclarations(readDefinition(definition), source);
  } catch (thrown) {
    throw modelCodeError(source, "load", thrown, finder.paths);
  }
}
