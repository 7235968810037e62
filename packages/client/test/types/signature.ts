// Compiled, never run. Each expected error that goes missing fails the compilation.
import type { InferenceClient } from "@x/client";
import { tensor } from "@x/protocol";

interface Embedder {
  name: "embedder";
  inputs: { TEXT: { datatype: "BYTES"; shape: [-1, 1] }; SCALE: { datatype: "FP32"; optional: true } };
  outputs: { VECTOR: { datatype: "FP32" }; TOKENS: { datatype: "INT64" } };
}

export async function use(client: InferenceClient): Promise<unknown[]> {
  const model = await client.model<Embedder>("embedder");
  const { outputs } = await model.infer({ TEXT: ["a"], SCALE: tensor(Float32Array.of(1)) });
  const vector: Float32Array = outputs.VECTOR.data;
  const some = await model.inferBatch({ TEXT: "a", SCALE: [[1]] }, { outputs: ["TOKENS"] });
  const tokens: BigInt64Array = some.outputs.TOKENS.data;
  await (await client.model("any")).infer({ A: 1, B: ["b"], C: tensor([1n]) }, { outputs: { D: {} } });

  // @ts-expect-error another model's name
  await client.model<Embedder>("ranker");
  // @ts-expect-error a wrong input name
  await model.infer({ TEXT: "a", SCAEL: 1 });
  // @ts-expect-error a missing input
  await model.infer({ SCALE: 1 });
  // @ts-expect-error numbers for text
  await model.batcher().infer({ TEXT: [1] });
  // @ts-expect-error a tensor of another datatype
  await model.infer({ TEXT: "a", SCALE: tensor(Int32Array.of(1)) });
  // @ts-expect-error an array of another datatype
  await model.sequence().infer({ TEXT: "a", SCALE: Int32Array.of(1) });
  // @ts-expect-error a wrong output name
  await model.infer({ TEXT: "a" }, { outputs: ["VECTORS"] });
  // @ts-expect-error an output that was not asked for
  return [vector, tokens, some.outputs.VECTOR];
}

interface Llm {
  name: "llm";
  inputs: { text_input: { datatype: "BYTES"; shape: [1] }; stream: { datatype: "BOOL"; shape: [1]; optional: true } };
  outputs: { text_output: { datatype: "BYTES"; shape: [-1] }; count: { datatype: "UINT32"; shape: [1] } };
}

export async function generate(client: InferenceClient): Promise<unknown[]> {
  const reply = await client.generate<Llm>("llm", { text_input: "Hi", parameters: { temperature: 0 } });
  const count: number = reply.count;
  const texts: (string | string[])[] = [];
  for await (const chunk of client.generateStream<Llm>("llm", { text_input: ["Hi"], stream: true })) {
    texts.push(chunk.text_output);
  }
  const untyped = await client.generate("any", { anything: 1 });

  // @ts-expect-error another model's name
  await client.generate<Llm>("ranker", { text_input: "Hi" });
  // @ts-expect-error a misspelt input
  client.generateStream<Llm>("llm", { text_input: "Hi", streem: true });
  // @ts-expect-error a missing input
  client.generateStream<Llm>("llm", { stream: true });
  // @ts-expect-error text for a flag
  await client.generate<Llm>("llm", { text_input: "Hi", stream: "true" });
  // @ts-expect-error a misspelt output
  return [count, texts, untyped["anything"], reply.text_ouput];
}
