// Answers only once four executions are open together, with the most that there have been.
import { defineModel } from "@x/stub";

let waiting: (() => void)[] = [];
let open = 0;
let most = 0;

export default defineModel({
  concurrency: 4,
  inputs: { X: { datatype: "INT32", dims: [1] } },
  outputs: { MOST: { datatype: "INT32", dims: [1] } },
  async execute() {
    most = Math.max(most, ++open);
    await new Promise<void>((resolve) => {
      if (waiting.push(resolve) < 4) return;
      for (const release of waiting) release();
      waiting = [];
    });
    open--;
    return { MOST: most };
  },
});
