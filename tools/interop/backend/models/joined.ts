// Doubles a joined batch, and says in each row how many rows there were.
import { defineModel } from "@x/stub";

export default defineModel({
  maxBatchSize: 8,
  inputs: { X: { datatype: "INT32", dims: [1] } },
  outputs: { Y: { datatype: "INT32", dims: [1], reshape: [] }, ROWS: { datatype: "INT32", dims: [1] } },
  config: {
    dynamicBatching: { maxQueueDelayMicroseconds: 60_000_000 },
    instanceGroup: [{ count: 3, kind: "KIND_CPU" }],
  },
  execute: ({ inputs, batchSize }) => ({
    Y: inputs.X.data.map((x) => 2 * x),
    ROWS: inputs.X.data.map(() => batchSize),
  }),
});
