import type { ModelConfig } from "@x/protocol";

/** Where one version of a model comes from. */
export type ModelSource = {
  readonly name: string;
  readonly version: string;
  /** The config as it was written, for a model that has a `completeConfig` hook. */
  readonly config?: ModelConfig | undefined;
} & (
  | { readonly kind: "inline"; readonly definition: unknown }
  | { readonly kind: "node" | "onnxruntime"; readonly modelDirectory: string; readonly file: string }
);

/** A model that lives in a repository. */
export type FileSource = Exclude<ModelSource, { kind: "inline" }>;

/** A file that a model imported, as it was at the time. */
export interface SourceFile {
  readonly path: string;
  readonly content: Uint8Array;
}

/** The names that a TypeScript or JavaScript model's file may have, in the order that they are looked for. */
export const MODEL_FILE_NAMES: readonly string[] = ["model.ts", "model.js", "model.mjs", "model.mts", "model.cjs"];
