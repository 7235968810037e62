import { describe, expect, test } from "vitest";
import { generateOver, toGenerateResponse, toInferRequest } from "../../src/generate/index.js";
import {
  Cancellation,
  Channel,
  type InferenceService,
  type InferResponse,
  type ModelMetadata,
  tensor,
} from "../../src/index.js";

const metadata: ModelMetadata = {
  name: "m",
  versions: ["1"],
  platform: "",
  inputs: [
    { name: "text_input", datatype: "BYTES", shape: [-1, 1] },
    { name: "ids", datatype: "INT64", shape: [-1, -1, 2] },
    { name: "half", datatype: "FP16", shape: [1] },
  ],
  outputs: [],
};
const map = (body: Record<string, unknown>) => toInferRequest({ model: "m", version: "", body }, metadata);
const response = (fields: Partial<InferResponse>): InferResponse => ({
  model: "m",
  version: "1",
  id: "",
  parameters: {},
  outputs: {},
  ...fields,
});

describe("toInferRequest", () => {
  test("keys fill inputs or become parameters, at the top and inside parameters", () => {
    expect(
      map({
        id: "a",
        text_input: "Hi",
        stream: true,
        unset: undefined,
        parameters: { ids: [1, 2, 3, 2n ** 60n], top_p: 0.5 },
      }),
    ).toEqual({
      model: "m",
      version: "",
      id: "a",
      inputs: { text_input: tensor([["Hi"]]), ids: tensor([1n, 2n, 3n, 2n ** 60n], { shape: [1, 2, 2] }) },
      parameters: { id: "a", stream: true, top_p: 0.5 },
    });
  });

  test("values may be nested as the model's shape is", () => {
    expect(map({ text_input: [["a"], ["b"]], ids: [[[1, 2]], [[3, 4]]] }).inputs).toEqual({
      text_input: tensor([["a"], ["b"]]),
      ids: tensor([1n, 2n, 3n, 4n], { shape: [2, 1, 2] }),
    });
  });

  test.each([
    [{ ids: [1, 2, 3] }, "input 'ids' has 3 elements, which cannot fill its shape [-1,-1,2]"],
    [{ ids: [[1, 2]] }, "is nested as [1,2], but its shape is [-1,-1,2]"],
    [{ ids: [[[1, 2], [3]]] }, "input 'ids'"],
    [{ ids: [1, 0.5] }, "at index 1"],
    [{ text_input: 5 }, "does not fit BYTES"],
    [{ half: 1 }, "FP16"],
    [{ stop: ["a"] }, "parameter 'stop' must be"],
    [{ parameters: 5 }, '"parameters" must be an object'],
    [{ text_input: "a", parameters: { text_input: "b" } }, "already exists"],
    [{ id: 5 }, '"id" must be a string'],
  ])("refuses %o", (body, phrase) => {
    expect(() => map(body)).toThrow(phrase);
  });
});

test("a reply is flat and sorted, with single elements bare and the earlier kind winning a clash", () => {
  const outputs = {
    text: tensor(["a"]),
    ids: tensor([1n, 2n ** 60n]),
    done: tensor([false]),
    model_name: tensor(["x"]),
  };
  expect(Object.entries(toGenerateResponse(response({ id: "a", parameters: { done: true }, outputs })))).toEqual([
    ["done", true],
    ["id", "a"],
    ["ids", [1, 2n ** 60n]],
    ["model_name", "m"],
    ["model_version", "1"],
    ["text", "a"],
  ]);
});

test("generateOver wants exactly one response", async () => {
  const generate = (count: number) => {
    const responses = new Channel<InferResponse>();
    for (let sent = 0; sent < count; sent++) void responses.push(response({}));
    responses.end();
    const service = { unary: () => Promise.resolve(metadata), inferStream: () => responses } as InferenceService;
    return generateOver(service, { model: "m", version: "", body: {} }, { cancellation: new Cancellation() });
  };
  expect(await generate(1)).toEqual({ model_name: "m", model_version: "1" });
  await expect(generate(0)).rejects.toThrow("exactly 1 response, but 'm' produced none");
  await expect(generate(2)).rejects.toThrow("produced more than one");
});
