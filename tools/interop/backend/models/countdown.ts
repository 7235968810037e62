// Counts down from IN, one execution for each number, and goes back into Triton's queue in between.
import { defineModel } from "@x/stub";

export default defineModel({
  decoupled: true,
  inputs: { IN: { datatype: "INT32", dims: [1] } },
  outputs: { OUT: { datatype: "INT32", dims: [1] } },
  config: { sequenceBatching: { iterativeSequence: true } },
  async execute({ inputs, sequence }, { send, reschedule }) {
    const state = sequence!.state as { left?: number };
    state.left = (state.left ?? inputs.IN.data[0]! + 1) - 1;
    await send({ OUT: state.left });
    if (state.left > 1) reschedule();
  },
});
