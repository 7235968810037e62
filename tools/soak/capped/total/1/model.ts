import { setTimeout as sleep } from "node:timers/promises";
import { defineModel } from "@x/stub";

/** Counts its input's bytes, slowly enough for uploads to queue up. */
export default defineModel({
  inputs: { X: { datatype: "UINT8", dims: [-1] } },
  outputs: { COUNT: { datatype: "INT32", dims: [1] } },
  execute: ({ inputs }) => sleep(50, { COUNT: inputs.X.data.length }),
});
