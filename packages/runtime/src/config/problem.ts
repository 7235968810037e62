/** Where a field is in a `ModelConfig`: names in camelCase, list indexes and map keys. */
export type FieldPath = readonly (string | number)[];

/** One thing that is wrong with a config. */
export interface ConfigProblem {
  readonly path: FieldPath;
  readonly message: string;
  /** Without one, the model does not load. A warning fails `check --strict`, and a note is only logged. */
  readonly severity?: "warning" | "note" | undefined;
}
