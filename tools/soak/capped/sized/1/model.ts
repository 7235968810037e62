import { defineModel } from "@x/stub";

/** Replies with as many bytes as it is asked for. */
export default defineModel({
  inputs: { SIZE: { datatype: "INT32", dims: [1] } },
  outputs: { Y: { datatype: "UINT8", dims: [-1] } },
  execute: ({ inputs }) => ({ Y: new Uint8Array(inputs.SIZE.data[0]!).fill(7) }),
});
