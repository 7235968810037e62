import { InferenceError, type InferRequest, type InferResponse, type Tensor, type Tensors } from "@x/protocol";
import { formatShape, getOwn, invalidArgument, joinRows, mapValues, quote, sliceRows } from "@x/protocol/internal";
import { checkCount } from "../options/check.js";
import { OPTION_NAMES } from "../options/names.js";
import type { InferOptions } from "../options/types.js";
import { buildInferRequest } from "../requests/inference.js";
import { writesInPlace } from "../requests/placement.js";
import { checkOutputNames } from "./coerce.js";
import type { ModelDescription } from "./description.js";

/** The options of a request through a model handle. The version comes from the handle. */
export type ModelInferOptions<Name extends string = string> = Omit<InferOptions<Name>, "version">;

/** How rows are grouped into requests. The other options apply to every request. */
export interface BatchingOptions<Name extends string = string> extends Omit<ModelInferOptions<Name>, "sequence"> {
  /** The most rows in one request. By default the model's limit, or 32 if it states none. */
  readonly batchSize?: number | undefined;
  /** The most input bytes in one request, unless one row alone has more. 16 MiB by default. */
  readonly maxBatchBytes?: number | undefined;
  /** The most requests in flight. 4 by default. */
  readonly concurrency?: number | undefined;
}

/** Checked {@link BatchingOptions}. */
export interface BatchPlan {
  readonly batchSize: number;
  readonly maxBatchBytes: number;
  readonly concurrency: number;
  /** Every request, but for its inputs. */
  readonly template: InferRequest;
}

/** The names in {@link BatchingOptions}. */
export const BATCHING_NAMES = [
  ...[...OPTION_NAMES.infer].filter((name) => name !== "version" && name !== "sequence"),
  "batchSize",
  "maxBatchBytes",
  "concurrency",
];

const DEFAULT_BATCH_BYTES = 16 * 1024 * 1024;

/** Checks that a model's rows can be regrouped, and decides how. */
export function planBatches(model: ModelDescription, options: BatchingOptions, maxMessageBytes: number): BatchPlan {
  const subject = `model ${quote(model.model)}`;
  if (model.config?.sequenceBatching) throw invalidArgument(`${subject} keeps state between requests; use sequence()`);
  // A model that is fixed at one row can still be given many, one in each request.
  const fixed = model.inputs.find(({ shape }) => shape[0] !== -1);
  if (fixed && (model.maxBatchSize > 0 || fixed.shape[0] !== 1 || fixed.shape.length < 2)) {
    throw invalidArgument(
      `${subject} does not take batches: input ${quote(fixed.name)} has shape ${formatShape(fixed.shape)}; use infer()`,
    );
  }
  // Its first dimension could as well be time, and then regrouping would give wrong numbers with no error.
  if (model.config && model.maxBatchSize === 0 && !fixed && options.batchSize === undefined) {
    throw invalidArgument(`${subject} has max_batch_size 0; set batchSize, but only if its rows are independent`);
  }
  const limit = fixed ? 1 : model.maxBatchSize;
  const batchSize = checkCount(options.batchSize ?? (limit || 32), "batchSize");
  if (limit > 0 && batchSize > limit)
    throw invalidArgument(`batchSize is ${batchSize}, but ${subject} takes at most ${limit}`);
  checkOutputNames(model, options.outputs);
  const template = buildInferRequest(model.model, {}, { ...options, version: model.version });
  if (writesInPlace(template)) {
    throw invalidArgument("into cannot be used when rows are regrouped into requests; use infer()");
  }
  // Half of the message limit leaves room for names, and for JSON's longer numbers.
  const defaultBytes = Math.min(DEFAULT_BATCH_BYTES, Math.ceil(maxMessageBytes / 2));
  return {
    batchSize,
    maxBatchBytes: checkCount(options.maxBatchBytes ?? defaultBytes, "maxBatchBytes"),
    concurrency: checkCount(options.concurrency ?? 4, "concurrency"),
    template,
  };
}

/** A model as its rows are read: the first dimension of every input is free. */
export function withFreeRows(model: ModelDescription): ModelDescription {
  return { ...model, inputs: model.inputs.map((input) => ({ ...input, shape: [-1, ...input.shape.slice(1)] })) };
}

/** How many rows some inputs have. They are known to agree. */
export function rowCount(inputs: Tensors): number {
  const rows = Object.values(inputs)[0]?.shape[0];
  if (rows === undefined) throw invalidArgument("the inputs have no rows; give at least one, with a first dimension");
  return rows;
}

/** Some rows of each tensor, without a copy. */
export function sliceTensors(tensors: Tensors, start: number, end: number): Tensors {
  return mapValues(tensors, (tensor) => sliceRows(tensor, start, end));
}

/** The rows of several sets of tensors, joined by name. */
export function joinTensors(parts: readonly Tensors[], kind: "input" | "output"): Tensors {
  if (parts.length === 1) return parts[0]!;
  const names = new Set(parts.flatMap((part) => Object.keys(part)));
  const join = (name: string): Tensor => {
    const subject = `${kind} ${quote(name)}`;
    const tensors = parts.flatMap((part) => getOwn(part, name) ?? []);
    if (tensors.length < parts.length)
      throw new InferenceError("INTERNAL", `${subject} is missing from some responses`);
    return joinRows(tensors, subject);
  };
  return Object.fromEntries([...names].map((name) => [name, join(name)]));
}

/** Refuses a response whose rows cannot be matched with the request's, so that nobody gets another's result. */
export function checkRows(response: InferResponse, rows: number): InferResponse {
  for (const [name, { shape }] of Object.entries(response.outputs)) {
    if (shape[0] === rows) continue;
    throw new InferenceError(
      "FAILED_PRECONDITION",
      `output ${quote(name)} has shape ${formatShape(shape)} for a request of ${rows} rows, so its rows cannot be matched with the inputs'; use infer()`,
    );
  }
  return response;
}
