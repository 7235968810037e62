import type { ModelConfigInit } from "@x/protocol";
import { createModelConfig } from "@x/protocol/config";
import { expect, test } from "vitest";
import { echo, fakeClient } from "./support/fakes.js";

/** A handle on a model that echoes its inputs `ids` and `mask`, two rows at a time. */
async function echoModel(dims: number[], dataType: "TYPE_INT64" | "TYPE_FP16" | "TYPE_STRING" = "TYPE_INT64") {
  const tensors = ["ids", "mask"].map((name) => ({ name, dataType, dims }));
  const config: ModelConfigInit = {
    maxBatchSize: 2,
    input: tensors.map((each) => ({ ...each, optional: true })),
    output: tensors,
  };
  const { client, transport } = fakeClient();
  transport.answer = () => createModelConfig(config);
  const model = await client.model("m");
  transport.answer = echo;
  return model;
}

test("rows of different lengths are filled to the longest, each input with its own value", async () => {
  const model = await echoModel([-1]);
  const inputs = { ids: [[5], Int32Array.of(6, 7, 8), []], mask: [[1], [1, 1, 1], []] };
  await expect(model.inferBatch(inputs)).rejects.toThrow(/ragged.*padding/);
  const { outputs } = await model.inferBatch(inputs, { padding: { ids: 9, mask: 0 } });
  expect(outputs["ids"]?.shape).toEqual([3, 3]);
  expect(Array.from(outputs["ids"]!.data as BigInt64Array, Number)).toEqual([5, 9, 9, 6, 7, 8, 9, 9, 9]);
  expect(Array.from(outputs["mask"]!.data as BigInt64Array, Number)).toEqual([1, 0, 0, 1, 1, 1, 0, 0, 0]);
});

test("rows of frames are filled to the length that the model fixes", async () => {
  const { outputs } = await (
    await echoModel([2, 2], "TYPE_FP16")
  ).infer({ ids: [[[1, 2]], [[3, 4]]] }, { padding: -1 });
  expect(outputs["ids"]?.shape).toEqual([2, 2, 2]);
  expect([...outputs["ids"]!.toFloat32()]).toEqual([1, 2, -1, -1, 3, 4, -1, -1]);
});

test("rows of texts are filled too", async () => {
  const { outputs } = await (await echoModel([-1], "TYPE_STRING")).infer({ ids: [["a"], ["b", "c"]] }, { padding: "" });
  expect(outputs["ids"]?.strings()).toEqual(["a", "", "b", "c"]);
});

test("padding that cannot work is refused with its cause", async () => {
  const [fixed, free] = [await echoModel([2]), await echoModel([-1])];
  const ids = [[1], [1, 2, 3]];
  await expect(fixed.inferBatch({ ids }, { padding: 0 })).rejects.toThrow(
    "row 1 of input 'ids' has 3 elements, but the model takes 2",
  );
  await expect(free.inferBatch({ ids }, { padding: { id: 0 } })).rejects.toThrow("did you mean 'ids'");
  await expect(free.inferBatch({ ids }, { padding: 0.5 })).rejects.toThrow("the padding of input 'ids'");
  const lopsided = [new Int32Array(100_000), ...Array.from({ length: 2000 }, () => [1])];
  await expect(free.inferBatch({ ids: lopsided }, { padding: 0 })).rejects.toThrow("padding would add");
});
