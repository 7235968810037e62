import { type Datatype, toConfigDataType } from "@x/protocol";
import { createModelConfig } from "@x/protocol/config";
import { expect, test } from "vitest";
import type { Job } from "../src/contracts/job.js";
import { OutputReader } from "../src/model/outputs.js";

function read(datatype: Datatype, dims: number[], batchSize: number, Y: unknown) {
  const output = [{ name: "Y", dataType: toConfigDataType(datatype), dims }];
  const config = createModelConfig({ name: "m", maxBatchSize: batchSize && 8, output });
  const job = { outputNames: ["Y"], batchSize: batchSize || 1 } as unknown as Job;
  return new OutputReader(config, false).read({ Y }, job).outputs["Y"]!;
}

test.each<[Datatype, number[], number, unknown, unknown]>([
  ["FP32", [1], 0, 1.5, [1.5]],
  [
    "FP32",
    [2],
    2,
    Float32Array.of(1, 2, 3, 4),
    [
      [1, 2],
      [3, 4],
    ],
  ],
  [
    "FP32",
    [-1, 2],
    0,
    [1, 2, 3, 4],
    [
      [1, 2],
      [3, 4],
    ],
  ],
  [
    "FP32",
    [2],
    2,
    [Float32Array.of(1, 2), Float32Array.of(3, 4)],
    [
      [1, 2],
      [3, 4],
    ],
  ],
  ["INT32", [-1, -1], 1, [[1], [2]], [[[1], [2]]]],
  ["INT64", [1], 2, [1, 2n], [[1n], [2n]]],
  ["BOOL", [1], 0, true, [true]],
  ["FP16", [2], 0, Float32Array.of(1, -2), [1, -2]],
  ["FP16", [1], 0, Uint16Array.of(0x3c00), [1]],
  ["BYTES", [1], 1, "héllo", [["héllo"]]],
  ["BYTES", [1], 0, Buffer.from("bytes"), ["bytes"]],
  ["BYTES", [-1], 0, [], []],
  ["INT8", [2], 0, { datatype: "INT8", shape: [2], data: Int8Array.of(1, 2) }, [1, 2]],
])("%s %j at batch size %i takes its shape from the declaration", (datatype, dims, batchSize, value, expected) => {
  const output = read(datatype, dims, batchSize, value);
  expect([output.datatype, output.toArray()]).toEqual([datatype, expected]);
});

test("empty values take an empty shape only if the declaration allows one", () => {
  expect(read("FP32", [0, 4], 0, []).shape).toEqual([0, 4]);
  expect(read("FP32", [0, -1], 0, []).shape).toEqual([0, 0]);
  expect(read("FP32", [-1, 4], 2, []).shape).toEqual([2, 0, 4]);
  expect(read("FP32", [2, 4], 0, []).shape).toEqual([0]);
  expect(read("FP32", [0, -1], 0, [1]).shape).toEqual([1]);
});

test("nothing is guessed or converted away", () => {
  expect(() => read("FP32", [-1, -1], 0, [1, 2, 3, 4])).toThrow(/model 'm'.*output 'Y'.*cannot be inferred.*shape/);
  expect(() => read("UINT8", [1], 0, 256)).toThrow(/output 'Y'/);
  expect(read("FP32", [2], 0, Int32Array.of(1, 2)).datatype).toBe("INT32");
  expect(read("FP32", [2], 2, [1, 2, 3]).shape).toEqual([3]);
  expect(
    read("FP32", [3, 2], 0, [
      [1, 2, 3],
      [4, 5, 6],
    ]).shape,
  ).toEqual([2, 3]);
});
