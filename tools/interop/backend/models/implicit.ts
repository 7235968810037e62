// A running sum whose state is a tensor that Triton keeps.
import { setTimeout as delay } from "node:timers/promises";
import { defineModel } from "@x/stub";

export default defineModel({
  concurrency: 4,
  async execute({ inputs }) {
    await delay(2);
    const sum = (inputs["INPUT"]!.data as Int32Array).map((x, row) => x + Number(inputs["LAST"]!.data[row]));
    return { OUTPUT: sum, NEXT: sum };
  },
});
