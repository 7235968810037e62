import { rename, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Tensor } from "onnxruntime-node";
import { type LlamaConfig, llamaGraph } from "./graph.ts";

/** One text in progress. It takes the text's next tokens, and gives the logits of the token that follows them. */
export type Continuation = (ids: readonly number[]) => Promise<Float32Array>;

/** Loads the weights in `folder`. Each call of the result starts a text, with an empty KV cache of its own. */
export async function loadNetwork(folder: string, config: LlamaConfig): Promise<() => Continuation> {
  // The runtime reads this as it loads. Without it, the Linux build sends telemetry.
  process.env["ORT_DISABLE_TELEMETRY"] = "1";
  const ort = await import("onnxruntime-node");
  const path = join(folder, "graph.onnx");
  // Renamed into place, so that another instance never reads half of it.
  await writeFile(`${path}.${process.pid}`, await llamaGraph(config, join(folder, "model.safetensors")));
  await rename(`${path}.${process.pid}`, path);
  const session = await ort.InferenceSession.create(path, { extra: { session: { force_spinning_stop: "1" } } });

  const headSize = config.hidden_size / config.num_attention_heads;
  const frequencies = Array.from({ length: headSize / 2 }, (_, i) => config.rope_theta ** ((-2 * i) / headSize));
  const cacheNames = session.outputNames.filter((name) => name !== "logits");
  const empty = new ort.Tensor(new Float32Array(), [1, config.num_key_value_heads, 0, headSize]);

  return () => {
    let cache: Readonly<Record<string, Tensor>> = {};
    let length = 0;
    return async (ids) => {
      const angles = ids.flatMap((_, index) => frequencies.map((frequency) => (length + index) * frequency));
      const shape = [1, ids.length, frequencies.length];
      cache = await session.run({
        ids: new ort.Tensor(BigInt64Array.from(ids, BigInt), [1, ids.length]),
        cos: new ort.Tensor(Float32Array.from(angles, Math.cos), shape),
        sin: new ort.Tensor(Float32Array.from(angles, Math.sin), shape),
        ...Object.fromEntries(cacheNames.map((name) => [`past_${name}`, cache[name] ?? empty])),
      });
      length += ids.length;
      return cache["logits"]!.data as Float32Array;
    };
  };
}
