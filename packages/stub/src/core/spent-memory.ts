// Left to the collector, the buffers of large tensors cost more than the rest of a request.
import type { ModelConfig } from "@x/protocol";

/** Whether a model's scheduling may use a request's tensors after it is answered, or give them to another. */
export function keepsTensors(config: ModelConfig): boolean {
  const { ensembleScheduling, sequenceBatching, responseCache, batchOutput } = config;
  return Boolean(ensembleScheduling ?? sequenceBatching ?? responseCache?.enable) || batchOutput.length > 0;
}
