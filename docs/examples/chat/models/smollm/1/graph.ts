import { open } from "node:fs/promises";
import { basename } from "node:path";
import { ELEMENT, GraphWriter } from "./onnx-writer.ts";

/** What the network needs from the model's `config.json`. */
export interface LlamaConfig {
  readonly hidden_size: number;
  readonly num_hidden_layers: number;
  readonly num_attention_heads: number;
  readonly num_key_value_heads: number;
  readonly rms_norm_eps: number;
  readonly rope_theta: number;
  readonly eos_token_id: number;
}

type Index = Record<string, { dtype: keyof typeof ELEMENT; shape: number[]; data_offsets: [number, number] }>;

/** A safetensors file starts with the length of a JSON index, which says where each tensor lies after it. */
async function readIndex(path: string): Promise<{ index: Index; dataStart: number }> {
  await using file = await open(path);
  const length = Number((await file.read(Buffer.alloc(8), 0, 8, 0)).buffer.readBigUInt64LE());
  const { buffer } = await file.read(Buffer.alloc(length), 0, length, 8);
  return { index: JSON.parse(buffer.toString()) as Index, dataStart: 8 + length };
}

/**
 * Llama's network as an ONNX graph, to be saved beside the safetensors file, where the weights stay. It takes new
 * tokens and each layer's cached keys and values, and gives the next token's logits and the longer cache.
 */
export async function llamaGraph(config: LlamaConfig, safetensors: string): Promise<Uint8Array> {
  const { index, dataStart } = await readIndex(safetensors);
  const [heads, kvHeads] = [config.num_attention_heads, config.num_key_value_heads];
  const headSize = config.hidden_size / heads;
  const graph = new GraphWriter();

  const stored = (name: string): string => {
    const { dtype, shape, data_offsets: range } = index[`model.${name}.weight`]!;
    const place = { location: basename(safetensors), offset: dataStart + range[0], length: range[1] - range[0] };
    return graph.external(name, ELEMENT[dtype], shape, place);
  };
  const float = (value: string): string => graph.op("Cast", [value], { to: BigInt(ELEMENT.F32) });
  const project = (x: string, weight: string): string =>
    graph.op("MatMul", [x, graph.op("Transpose", [float(weight)])]);
  const normalize = (x: string, name: string): string =>
    graph.op("RMSNormalization", [x, float(stored(name))], { epsilon: config.rms_norm_eps });

  const angles = ["cos", "sin"].map((name) => graph.input(name, ELEMENT.F32, [1, "new", headSize / 2]));
  const rotate = (x: string, count: number): string =>
    graph.op("RotaryEmbedding", [x, ...angles], { num_heads: BigInt(count) });

  const embeddings = stored("embed_tokens");
  let x = float(graph.op("Gather", [embeddings, graph.input("ids", ELEMENT.I64, [1, "new"])]));
  for (let layer = 0; layer < config.num_hidden_layers; layer++) {
    const linear = (input: string, name: string): string => project(input, stored(`layers.${layer}.${name}_proj`));
    const cached = (name: string): string => graph.input(`past_${name}`, ELEMENT.F32, [1, kvHeads, "past", headSize]);

    let h = normalize(x, `layers.${layer}.input_layernorm`);
    const [q, k] = [rotate(linear(h, "self_attn.q"), heads), rotate(linear(h, "self_attn.k"), kvHeads)];
    const [attended, keys, values] = graph.opWithResults(
      3,
      "Attention",
      [q, k, linear(h, "self_attn.v"), "", cached(`keys${layer}`), cached(`values${layer}`)],
      { is_causal: 1n, q_num_heads: BigInt(heads), kv_num_heads: BigInt(kvHeads) },
    );
    graph.output(`keys${layer}`, keys!);
    graph.output(`values${layer}`, values!);
    x = graph.op("Add", [x, linear(attended!, "self_attn.o")]);

    h = normalize(x, `layers.${layer}.post_attention_layernorm`);
    const gate = linear(h, "mlp.gate");
    const activated = graph.op("Mul", [gate, graph.op("Sigmoid", [gate])]);
    x = graph.op("Add", [x, linear(graph.op("Mul", [activated, linear(h, "mlp.up")]), "mlp.down")]);
  }
  const last = graph.op("Gather", [x, graph.op("Constant", [], { value_int: -1n })], { axis: 1n });
  // This model's output layer shares its weights with the embeddings.
  graph.output("logits", project(normalize(last, "norm"), embeddings));
  return graph.finish();
}
