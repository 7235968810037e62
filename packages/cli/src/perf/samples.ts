import { randomInt } from "node:crypto";
import type { ModelHandle, TensorDescription } from "@x/client";
import { DEFAULT_LIMITS, type Shape, type Tensor } from "@x/protocol";
import {
  buildTensor,
  elementCount,
  elementSize,
  formatShape,
  getOwn,
  invalidArgument,
  quote,
  setOwn,
} from "@x/protocol/internal";
import { rowsOf } from "../infer/send.js";
import type { GivenRequest } from "../inputs/document.js";
import { type InputSources, readRequests } from "../inputs/requests.js";
import { note } from "../output.js";
import { formBatches } from "./batches.js";

/** Where the requests of a run come from. */
export interface SampleOptions extends InputSources {
  readonly batchSize?: number | undefined;
  readonly stringLength: number;
  readonly stringData?: string | undefined;
  readonly maxTokens: number;
}

/** A request that is ready to send. */
export interface Sample extends GivenRequest {
  readonly rows: number;
}

/** The requests as far as the flags give them. */
export function readGivenRequests(model: ModelHandle, options: SampleOptions): Promise<GivenRequest[]> {
  const inputData = options.inputData?.filter((source) => source !== "random" && source !== "zero");
  return readRequests(model, { ...options, inputData });
}

/** The requests that a run goes round. An input that was not given is made up, unless it is optional. */
export function prepareSamples(
  model: ModelHandle,
  requests: readonly GivenRequest[],
  options: SampleOptions,
  isStateful: boolean,
): Sample[] {
  const { batchSize } = options;
  if (batchSize !== undefined && batchSize > Math.max(1, model.maxBatchSize)) {
    const limit = model.maxBatchSize > 0 ? `takes up to ${model.maxBatchSize} rows` : "does not batch; use --shape";
    throw invalidArgument(`--batch-size is ${batchSize}, but model ${quote(model.name)} ${limit}`);
  }
  const shapes = new Map(options.shape);
  const missing = new Set<string>();
  const whole = requests.map((request) => {
    const given = { ...request.inputs };
    const leader = model.inputs.find(
      ({ name, shape, batched }) => batched && getOwn(given, name)?.shape.length === shape.length,
    );
    const givenRows = leader ? given[leader.name]!.shape[0]! : 1;
    for (const input of model.inputs) {
      if (Object.hasOwn(given, input.name) || (input.optional && !shapes.has(input.name))) continue;
      if (request.list) missing.add(quote(input.name));
      setOwn(given, input.name, makeUp(input, shapeOf(input, shapes.get(input.name), givenRows), options));
    }
    return { ...request, inputs: model.toTensors(given) };
  });
  if (missing.size > 0) note(`note: the input data lacks ${[...missing].join(", ")}, so values are generated for it`);
  return formBatches(model, whole, batchSize, isStateful).map((request) => ({
    ...request,
    rows: rowsOf(model, request.inputs),
  }));
}

/** As in `perf_analyzer`, `--shape` may leave out the batch dimension. */
function shapeOf({ name, shape, batched }: TensorDescription, stated: Shape | undefined, rows: number): Shape {
  if (stated?.length === shape.length) return stated;
  const dims = stated ?? shape.slice(batched ? 1 : 0);
  if (dims.includes(-1)) {
    const example = dims.map((size) => (size === -1 ? 16 : size)).join(",");
    throw invalidArgument(
      `input ${quote(name)} has the variable shape ${formatShape(dims)}; fix it, as in --shape ${quote(`${name}:${example}`)}`,
    );
  }
  return batched ? [rows, ...dims] : dims;
}

/** Integers are 0 or 1, which are valid as token ids, masks and indexes alike. */
function makeUp(
  { name, datatype }: TensorDescription,
  shape: Shape,
  { inputData, stringLength, stringData, maxTokens }: SampleOptions,
): Tensor {
  const subject = `input ${quote(name)}`;
  if (!datatype) throw invalidArgument(`${subject} has an unknown datatype`);
  const length = elementCount(shape, subject);
  const isZero = inputData?.includes("zero");
  const textBytes = stringData ? Buffer.byteLength(stringData) : stringLength;
  const byteSize = length * (datatype === "BYTES" ? textBytes + 4 : elementSize(datatype));
  if (byteSize > DEFAULT_LIMITS.maxMessageBytes || (datatype === "BYTES" && length > DEFAULT_LIMITS.maxBytesElements))
    throw invalidArgument(`${subject} would have ${length} elements in ${byteSize} bytes; use a smaller --shape`);
  if (datatype === "BYTES") {
    const letter = (): string => (isZero ? "0" : String.fromCharCode(randomInt(97, 123)));
    const texts = Array.from({ length }, () => stringData || Array.from({ length: stringLength }, letter).join(""));
    return buildTensor(texts, { datatype, shape }, subject);
  }
  const values = new Float32Array(length);
  // A language model that may write 0 or 1 tokens shows nothing of its speed.
  if (name === "max_tokens") return buildTensor(values.fill(maxTokens), { datatype, shape }, subject);
  const random = /^(FP|BF)/.test(datatype) ? Math.random : (): number => Math.round(Math.random());
  return buildTensor(isZero ? values : values.map(random), { datatype, shape }, subject);
}
