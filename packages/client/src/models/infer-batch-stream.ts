import { Cancellation, type InferResponse } from "@x/protocol";
import { Channel, toInferenceError } from "@x/protocol/internal";
import type { Call } from "../calls/call.js";
import { checkIterable } from "../options/check.js";
import type { StreamSink } from "../streams/response-stream.js";
import type { Batcher } from "./batcher.js";
import type { BatchPlan } from "./rows.js";
import type { ModelInputs } from "./signature.js";
import { roughByteSize } from "../requests/size.js";

/** Feeds a source to a batcher, a bounded window ahead of the reader, and writes one response for each item in order. */
export async function streamRows(
  call: Call,
  batcher: Batcher,
  plan: BatchPlan,
  source: AsyncIterable<ModelInputs> | Iterable<ModelInputs>,
  sink: StreamSink<InferResponse>,
): Promise<void> {
  checkIterable(source, "the source of inferBatchStream", "an iterable of inputs, one for each sample");
  const { cancellation } = call;
  const stop = new Cancellation();
  cancellation.onCancel((reason) => stop.cancel(reason));
  // Weights are in batches, so the window holds those in flight and the one being filled.
  const window = new Channel<{ response: Promise<InferResponse> }>({ capacity: plan.concurrency + 1 });

  const feed = async (): Promise<void> => {
    for await (const inputs of source) {
      if (stop.reason) return;
      const response = batcher.infer(inputs, { signal: stop.signal });
      // Its failure is reported in its turn, or not at all if an earlier one ends the stream.
      response.catch(() => undefined);
      await window.push({ response }, Math.max(1 / plan.batchSize, roughByteSize(inputs) / plan.maxBatchBytes));
      if (stop.reason) return;
    }
  };
  const endWindow = (error?: unknown): void => {
    batcher.flush();
    window.end(error === undefined ? undefined : toInferenceError(error));
  };
  stop.onCancel((reason) => window.abort(reason));
  feed().then(() => endWindow(), endWindow);

  let index = 0;
  try {
    for await (const { response } of window) {
      const result = await response.catch((thrown: unknown) => {
        const error = toInferenceError(thrown);
        throw cancellation.reason ?? error.with({ details: `item ${index} failed: ${error.details}` });
      });
      const room = sink.push(result);
      if (room) await stop.race(room);
      index++;
    }
  } catch (error) {
    stop.cancel(toInferenceError(error));
    throw error;
  }
}
