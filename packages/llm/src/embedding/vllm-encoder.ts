import type { InferenceClient, ModelHandle } from "@x/client";
import { InferenceError } from "@x/protocol";
import { quote } from "@x/protocol/internal";
import { ModelEndpoint } from "../calls/endpoint.js";
import { chooseBatchSize } from "./batches.js";
import type { EncodedBatch, Encoder } from "./encoder.js";
import type { EmbeddingModelOptions } from "./types.js";

/** Triton's vLLM backend with a pooling model. It takes one text in each request, and batches them itself. */
export function vllmEncoder(client: InferenceClient, model: ModelHandle, options: EmbeddingModelOptions): Encoder {
  chooseBatchSize(model, 1, options.batchSize);
  const endpoint = new ModelEndpoint(client, model);
  const counts = model.inputs.some(({ name }) => name === "return_num_input_tokens");
  return {
    defaultConcurrency: 32,
    group: (all) => all.map((input) => [input]),
    async encode([input], callOptions, dimensions) {
      const request = { input: input!.text, pooling_params: dimensions ? { dimensions: [dimensions] } : {} };
      // `text_input` is required, though an embedding does not read it.
      const inputs = {
        text_input: "",
        embedding_request: JSON.stringify(request),
        return_num_input_tokens: counts || undefined,
      };
      let result: EncodedBatch | undefined;
      for await (const response of endpoint.send(inputs, callOptions)) {
        const outputs = endpoint.outputsOf(response);
        const vector = readVector(outputs.text("text_output"));
        if (vector) result = { vectors: [vector], inputTokens: outputs.number("num_input_tokens") };
      }
      if (result) return result;
      throw new InferenceError(
        "FAILED_PRECONDITION",
        `model ${quote(model.name)} did not answer with a list of numbers; check that vLLM runs an embedding model there`,
      );
    },
  };
}

function readVector(json = ""): Float32Array | undefined {
  try {
    const values: unknown = JSON.parse(json);
    const isVector = Array.isArray(values) && values.length > 0 && values.every((value) => typeof value === "number");
    return isVector ? new Float32Array(values) : undefined;
  } catch {
    return undefined;
  }
}
