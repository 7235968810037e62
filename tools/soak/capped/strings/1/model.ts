import { defineModel } from "@x/stub";

/** Gives a batch of strings back. */
export default defineModel({
  maxBatchSize: 2,
  inputs: { X: { datatype: "BYTES", dims: [-1] } },
  outputs: { Y: { datatype: "BYTES", dims: [-1] } },
  config: { dynamicBatching: { maxQueueDelayMicroseconds: 20_000_000 } },
  execute: ({ inputs }) => ({ Y: inputs.X }),
});
