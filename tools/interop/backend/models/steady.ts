// Returns its input, from batches that Triton forms, and now and then a little late.
import { setImmediate as nextTurn } from "node:timers/promises";
import { defineModel } from "@x/stub";

export default defineModel({
  maxBatchSize: 8,
  concurrency: 2,
  inputs: { X: { datatype: "INT32", dims: [-1] } },
  outputs: { Y: { datatype: "INT32", dims: [-1] } },
  config: { dynamicBatching: {} },
  execute: ({ inputs }) => (inputs.X.data[0]! % 4 ? { Y: inputs.X } : nextTurn({ Y: inputs.X })),
});
