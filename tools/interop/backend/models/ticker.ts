// Sends each value of IN. For -1 it sends an error and goes on, for -2 it exits, and for -3 it counts without end.
import { setTimeout as delay } from "node:timers/promises";
import { defineModel, InferenceError } from "@x/stub";

export default defineModel({
  decoupled: true,
  inputs: { IN: { datatype: "INT32", dims: [-1] } },
  outputs: { OUT: { datatype: "INT32", dims: [1] } },
  async execute({ inputs }, { send, sendError }) {
    for (const value of inputs.IN.data) {
      if (value === -1) await sendError(new InferenceError("NOT_FOUND", "one value is missing"));
      else if (value === -2) process.exit(3);
      else if (value === -3) for (let count = 0; ; count++) await send({ OUT: await delay(10, count) });
      else await send({ OUT: value });
    }
  },
});
