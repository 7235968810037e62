import { DATATYPES, tensor, type Tensor } from "@x/protocol";
import { bytesOf } from "@x/protocol/internal";
import { expect, test } from "vitest";
import { expectFailure } from "../helpers.js";
import { echo, echoed, samples, sent } from "../samples.js";
import { connect, type Target } from "../target.js";

const nonFinite = [
  tensor(Float32Array.of(NaN, Infinity, -Infinity)),
  tensor(Float64Array.of(NaN, Infinity, -Infinity)),
];

export function tensorCases({ client }: Target): void {
  async function expectEcho(tensors: Tensor[], id = ""): Promise<void> {
    expect(echoed(await echo(client(), tensors, id))).toEqual(sent(tensors));
  }

  test("all 14 datatypes come back as they went", () => expectEcho(DATATYPES.map((datatype) => samples[datatype])));

  test("empty tensors come back, alone and beside others", async () => {
    await expectEcho([tensor(new Float32Array(0))]);
    await expectEcho([tensor([], { datatype: "BYTES" }), tensor(new Int8Array(0)), samples.INT32]);
  });

  test("a plain object is a tensor", async () => {
    const { outputs } = await client().infer("identity", {
      INPUT0: { datatype: "FP32", shape: [2], data: Float32Array.of(1.5, -2) },
    });
    expect(outputs.OUTPUT0?.data).toEqual(Float32Array.of(1.5, -2));
  });

  test("text, empty and binary BYTES elements, a long one and a slice of a buffer come back", async () => {
    const slice = Buffer.from("0123456789").subarray(3, 6);
    await expectEcho([tensor(["héllo", "", Uint8Array.of(0xff, 0, 0), "x".repeat(2 ** 20), slice])]);
  });

  test("outputs at any alignment decode", async () => {
    const tensors = [samples.UINT8, tensor(Float32Array.of(1.5, -2)), tensor(BigInt64Array.of(-7n))];
    for (let length = 1; length <= 16; length++) await expectEcho(tensors, "i".repeat(length));
  });

  test("64-bit integers are exact", async () => {
    const { outputs } = await echo(client(), [samples.INT64, samples.UINT64]);
    expect(outputs.OUT_INT64?.toArray()).toEqual([-(2n ** 63n), 9007199254740993n, 2n ** 63n - 1n]);
    expect(outputs.OUT_UINT64?.data[2]).toBe(2n ** 64n - 1n);
  });

  test("FP16 travels as its bits without being asked", async () => {
    const { outputs } = await echo(client(), [samples.FP16]);
    expect(Buffer.from(bytesOf(outputs.OUT_FP16?.data as Uint16Array)).toString("hex")).toBe("003c00c0ff7b662e");
  });

  test("numbers that are not finite come back", () => expectEcho(nonFinite));

  test("34 MB passes each way with default options", async () => {
    const data = new Float32Array(8_500_000).map((_, index) => index);
    const { outputs } = await client().infer("identity", { INPUT0: tensor(data) });
    expect(Buffer.compare(bytesOf(outputs.OUTPUT0!.toFloat32()), bytesOf(data))).toBe(0);
  });

  test("a result aliases neither its input nor a later result", async () => {
    const data = new Float32Array(50_000).fill(1);
    const first = await client().infer("identity", { INPUT0: tensor(data) });
    const second = await client().infer("identity", { INPUT0: tensor(data.fill(2)) });
    data.fill(3);
    const distinct = [first, second].map(({ outputs }) => [...new Set(outputs.OUTPUT0!.toFloat32())]);
    expect(distinct).toEqual([[1], [2]]);
  });
}

export function jsonCases(target: Target): void {
  const jsonClient = () => connect(target, target.address(), { binaryData: false });

  test("every datatype that JSON can hold comes back exactly", async () => {
    await using client = jsonClient();
    const exact = Object.values(samples).filter(({ datatype }) => datatype !== "FP16" && datatype !== "BF16");
    for (const tensors of [exact, nonFinite]) {
      expect(echoed(await echo(client, tensors))).toEqual(sent(tensors));
    }
  });

  test("BYTES that are not text are refused, not changed", async () => {
    await using client = jsonClient();
    const call = client.infer("echo", { IN_BYTES: tensor([Uint8Array.of(0xff)]) });
    await expectFailure(call, "INVALID_ARGUMENT", /IN_BYTES.*UTF-8/);
  });
}
