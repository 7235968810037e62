import type { InferenceClient, InferOptions, ModelHandle } from "@x/client";
import type { InferResponse, Tensors } from "@x/protocol";
import { invalidArgument } from "@x/protocol/internal";
import { prepareGenerateStream, toInferResponse } from "./generate-stream.js";

/** A model, and the way to it. */
export interface Route {
  readonly client: InferenceClient;
  readonly model: ModelHandle;
  readonly protocol: "http" | "grpc";
  readonly streams: boolean;
}

/** Whether a model may answer any number of times, so that only a stream can carry it. */
export function isDecoupled(model: ModelHandle): boolean {
  return model.config?.modelTransactionPolicy?.decoupled === true;
}

/** Every response to some inputs. More rows than the model takes at once are split, and their results joined. */
export async function* send(route: Route, given: Tensors, options: InferOptions): AsyncGenerator<InferResponse> {
  const { client, model, protocol, streams } = route;
  const inputs = model.toTensors(given);
  if (!streams) {
    const isTooMany = model.maxBatchSize > 0 && !options.sequence && rowsOf(model, inputs) > model.maxBatchSize;
    yield await (isTooMany ? model.inferBatch(inputs, withoutUnset(options)) : model.infer(inputs, options));
  } else if (protocol === "grpc") {
    yield* model.inferStream(inputs, options);
  } else {
    const { outputs } = options;
    if (outputs && !Array.isArray(outputs)) throw invalidArgument("a stream over HTTP cannot classify; use --grpc");
    for await (const reply of prepareGenerateStream(client, model, inputs, options)())
      yield toInferResponse(model, reply, outputs);
  }
}

/** The batch size of a request: 1 for a model that does not batch. */
export function rowsOf(model: ModelHandle, inputs: Tensors): number {
  const leader = model.inputs.find(({ name, batched }) => batched && Object.hasOwn(inputs, name));
  return leader ? inputs[leader.name]!.shape[0]! : 1;
}

/** `inferBatch` refuses the names of options that it lacks, even without a value. */
function withoutUnset(options: InferOptions): InferOptions {
  return Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined));
}
