import type { ModelHandle } from "@x/client";
import type { Tensor, Tensors } from "@x/protocol";
import {
  buildTensor,
  elementCount,
  formatShape,
  invalidArgument,
  joinRows,
  mapValues,
  quote,
} from "@x/protocol/internal";
import { rowsOf } from "../infer/send.js";
import type { GivenRequest } from "../inputs/document.js";
import { note } from "../output.js";

/**
 * Gives each request `batchSize` rows. The steps of `perf_analyzer`'s data are rows, which fill the batches in turn until
 * a batch ends with the last of them. Any other request, and a step of a sequence, has its one row repeated.
 */
export function formBatches(
  model: ModelHandle,
  requests: readonly GivenRequest[],
  batchSize: number | undefined,
  isStateful: boolean,
): readonly GivenRequest[] {
  for (const { inputs } of requests) checkRows(model, rowsOf(model, inputs), batchSize);
  if (batchSize === undefined || batchSize === 1) return requests;
  const isRow = ({ inputs }: GivenRequest): boolean => rowsOf(model, inputs) === 1;
  if (!isStateful && requests.every((request) => request.list && isRow(request))) {
    if (new Set(requests.map(layoutOf)).size === 1) {
      const batches: GivenRequest[] = [];
      let next = 0;
      do
        batches.push(
          join(
            model,
            Array.from({ length: batchSize }, () => requests[next++ % requests.length]!),
          ),
        );
      while (next % requests.length !== 0);
      return batches;
    }
    note("note: the steps of the input data differ in their shapes or names, so each batch repeats one of them");
  }
  return requests.map((request) =>
    isRow(request) ? join(model, Array<GivenRequest>(batchSize).fill(request)) : request,
  );
}

function checkRows({ name, maxBatchSize }: ModelHandle, rows: number, batchSize: number | undefined): void {
  if (rows > Math.max(1, maxBatchSize))
    throw invalidArgument(`the inputs have ${rows} rows, but model ${quote(name)} takes up to ${maxBatchSize}`);
  if (rows !== 1 && rows !== (batchSize ?? rows))
    throw invalidArgument(`--batch-size is ${batchSize}, but the inputs have ${rows} rows; give one, or ${batchSize}`);
}

function layoutOf({ inputs, expected = {} }: GivenRequest): string {
  const shapes = Object.entries(inputs).map(([name, { shape }]) => name + formatShape(shape));
  return JSON.stringify([shapes.sort(), Object.keys(expected).sort()]);
}

function join(model: ModelHandle, rows: readonly GivenRequest[]): GivenRequest {
  const first = rows[0]!;
  const joined = (kind: "input" | "output", pick: (row: GivenRequest) => Tensors): Tensors =>
    mapValues(pick(first), (tensor, name) => {
      if (!model[`${kind}s`].find((each) => each.name === name)?.batched) return tensor;
      const subject = `${kind} ${quote(name)}`;
      // Only the elements of an output are compared, so its shape need not be given.
      const flat = ({ datatype, shape, data }: Tensor) =>
        buildTensor(data, { datatype, shape: [elementCount(shape)] }, subject);
      return joinRows(
        rows.map((row) => (kind === "input" ? pick(row)[name]! : flat(pick(row)[name]!))),
        subject,
      );
    });
  return {
    ...first,
    inputs: joined("input", ({ inputs }) => inputs),
    expected: first.expected && joined("output", ({ expected }) => expected!),
  };
}
