// Streams what the model "steady" makes of its input, three times. Given the parameter `stall`, it waits to be
// cancelled after the first, and given `silent`, before it.
import { once } from "node:events";
import { defineModel } from "@x/stub";

export default defineModel({
  decoupled: true,
  inputs: { X: { datatype: "INT32", dims: [1, -1] } },
  outputs: { Y: { datatype: "INT32", dims: [1, -1] } },
  async *execute({ inputs, parameters }, { client, signal }) {
    for (let count = 0; count < 3; count++) {
      const { outputs } = await client.infer("steady", inputs);
      if (parameters["silent"] && !signal.aborted) await once(signal, "abort");
      yield outputs;
      if (parameters["stall"] && !signal.aborted) await once(signal, "abort");
    }
  },
});
