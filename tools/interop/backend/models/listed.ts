// Answers each request of a batch with the number of requests, and fails those that are negative.
import { defineModel, InferenceError } from "@x/stub";

export default defineModel({
  maxBatchSize: 3,
  inputs: { X: { datatype: "INT32", dims: [1] } },
  outputs: { COUNT: { datatype: "INT32", dims: [1] } },
  config: { dynamicBatching: { maxQueueDelayMicroseconds: 60_000_000 } },
  executeBatch: (requests) =>
    requests.map(({ inputs }) =>
      inputs.X.data[0]! < 0 ? new InferenceError("INVALID_ARGUMENT", "X is negative") : { COUNT: requests.length },
    ),
});
