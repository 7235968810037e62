import { defineModel } from "@x/stub";

/** Sends responses of the size that it is asked for, until its caller leaves. */
export default defineModel({
  decoupled: true,
  inputs: { SIZE: { datatype: "INT32", dims: [1] } },
  outputs: { Y: { datatype: "BYTES", dims: [1] } },
  async *execute({ inputs }, { signal }) {
    const Y = [new Uint8Array(inputs.SIZE.data[0]!).fill(120)];
    while (!signal.aborted) yield { Y };
  },
});
