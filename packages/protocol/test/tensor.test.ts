import { runInNewContext } from "node:vm";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import {
  ARRAY_TYPES,
  asTensor,
  DATATYPES,
  joinRows,
  resolveLimits,
  sliceRows,
  Tensor,
  tensor,
  tensorFromBytes,
  tensorToBytes,
  withholdData,
} from "../src/index.js";
import { fromBf16Bits, fromFp16Bits, toBf16Bits, toFp16Bits } from "../src/tensor/half.js";

const hex = (value) => Buffer.from(tensorToBytes(value)).toString("hex");
const subject = "input 'X'";

describe("tensor()", () => {
  test("uses a typed array as it is", () => {
    const data = Float32Array.of(1, 2, 3, 4);
    const made = tensor(data, { shape: [2, 2] });
    expect(made.data).toBe(data);
    expect(made).toEqual({ datatype: "FP32", shape: [2, 2], data });
    expect(made.toArray()).toEqual([
      [1, 2],
      [3, 4],
    ]);
  });

  test.each([
    [
      [
        [1, 2],
        [3, 4],
      ],
      { datatype: "INT64" },
      "INT64",
      [2, 2],
      [
        [1n, 2n],
        [3n, 4n],
      ],
    ],
    [[true, false], {}, "BOOL", [2], [true, false]],
    [[1n], {}, "INT64", [1], [1n]],
    [[["a"], ["é"]], {}, "BYTES", [2, 1], [["a"], ["é"]]],
    ["\uFEFFa", {}, "BYTES", [], "\uFEFFa"],
    [7, { datatype: "UINT8" }, "UINT8", [], 7],
    [[[], []], { datatype: "FP32" }, "FP32", [2, 0], [[], []]],
    [[Float32Array.of(1), Float32Array.of(2)], {}, "FP32", [2, 1], [[1], [2]]],
    [[Uint8Array.of(1, 2)], { datatype: "UINT8" }, "UINT8", [1, 2], [[1, 2]]],
    [Buffer.from("ab"), { datatype: "BYTES", shape: [1] }, "BYTES", [1], ["ab"]],
    [Uint8ClampedArray.of(9), {}, "UINT8", [1], [9]],
    [Int32Array.of(5), { datatype: "INT64" }, "INT64", [1], [5n]],
    [Uint16Array.of(0x3c00), { datatype: "FP16" }, "FP16", [1], [1]],
    [[Uint16Array.of(0x3c00)], { datatype: "FP16" }, "FP16", [1, 1], [[1]]],
    [[NaN, -Infinity, -0], { datatype: "BF16" }, "BF16", [3], [NaN, -Infinity, -0]],
    [runInNewContext("new Int8Array([1])"), {}, "INT8", [1], [1]],
  ])("reads %o with %o", (values, options, datatype, shape, plain) => {
    const made = tensor(values, options);
    expect([made.datatype, made.shape, made.toArray()]).toEqual([datatype, shape, plain]);
  });

  test.each([
    [[1, 2], {}, /needs a datatype/],
    [[0, 256], { datatype: "UINT8" }, /256 at index 1, which does not fit UINT8/],
    [[-1], { datatype: "UINT64" }, /index 0/],
    [[1.5], { datatype: "INT32" }, /1.5 at index 0/],
    [[2 ** 53], { datatype: "INT64" }, /pass a bigint/],
    [[2n ** 63n], { datatype: "INT64" }, /does not fit INT64/],
    [[65520], { datatype: "FP16" }, /up to 65504/],
    [[1e39], { datatype: "FP32" }, /does not fit FP32/],
    [[10n ** 400n], { datatype: "FP64" }, /does not fit FP64/],
    [["1"], { datatype: "FP32" }, /the string '1' at index 0/],
    [[1, null], { datatype: "FP32" }, /null at index 1/],
    [Uint8Array.of(1, 2), { datatype: "BOOL" }, /2 at index 1/],
    [["a", 1], {}, /1 at index 1, which does not fit BYTES/],
    [["\ud83d"], {}, /surrogate/],
    [[[1, 2], [3]], { datatype: "FP32" }, /ragged: index \[1\] has 1 elements/],
    [Float32Array.of(1), { shape: [2] }, /shape \[2\], which needs 2 elements, but its data has 1/],
    [Float32Array.of(1), { shape: [-1] }, /whole numbers/],
    [[1], { datatype: "float32" }, /did you mean FP32\?/],
    [Float32Array.of(1), [1], /must be \{ datatype, shape \}/],
  ])("refuses %o with %o", (values, options, message) => {
    expect(() => tensor(values, options)).toThrow(message);
  });
});

describe("the binary form", () => {
  test("BYTES have length prefixes", () => {
    const made = tensor(["héllo", "", Buffer.from([1, 0xff, 0, 0, 2]).subarray(1, 4)]);
    expect(hex(made)).toBe("0600000068c3a96c6c6f0000000003000000ff0000");
    expect(() => made.strings()).toThrow(/index 2 .* not UTF-8/);
  });

  test("FP16 rounds to nearest even", () => {
    expect(hex(tensor([1, -2, 65504, 0.1], { datatype: "FP16" }))).toBe("003c00c0ff7b662e");
  });

  test("every datatype survives at any alignment", () => {
    const bytesOfElements = (datatype, count) =>
      datatype === "BYTES"
        ? fc.array(fc.uint8Array({ maxLength: 80 }), { minLength: count, maxLength: count })
        : fc
            .uint8Array({ minLength: count * 8, maxLength: count * 8, max: datatype === "BOOL" ? 1 : 255 })
            .map((bytes) => new ARRAY_TYPES[datatype](bytes.buffer, 0, count));
    const tensors = fc
      .tuple(fc.constantFrom(...DATATYPES), fc.array(fc.nat(3), { maxLength: 3 }))
      .chain(([datatype, shape]) =>
        bytesOfElements(
          datatype,
          shape.reduce((a, b) => a * b, 1),
        ).map((data) => tensor(data, { datatype, shape })),
      );
    const property = fc.property(tensors, fc.nat(8), (sent, offset) => {
      const bytes = Uint8Array.from([...new Uint8Array(offset), ...tensorToBytes(sent)]).subarray(offset);
      const received = tensorFromBytes(sent.datatype, sent.shape, bytes, { subject });
      expect(received).toEqual(sent);
      expect(hex(received.clone())).toBe(hex(sent));
    });
    fc.assert(property, { seed: 1, numRuns: 500 });
  });

  test.each([
    ["FP32", [2], "000000", /input byte size mismatch for input 'X'. Expected 8 bytes for FP32 \[2\], got 3/],
    ["FP32", [2 ** 40, 2 ** 40], "", /too large/],
    ["BYTES", [2 ** 40], "00000000", /cannot hold that many/],
    ["BYTES", [1], "ffffffff00", /its length is 4294967295, but 1 bytes remain/],
    ["BYTES", [2], "0200000061610000", /incomplete string length indicator/],
    ["BYTES", [1], "0000000000", /1 more bytes follow/],
  ])("refuses %s %j from %s", (datatype, shape, bytes, message) => {
    expect(() => tensorFromBytes(datatype, shape, Buffer.from(bytes, "hex"), { subject })).toThrow(message);
  });

  test("limits are named", () => {
    const limits = resolveLimits({ maxRank: 1, maxBytesElements: 1 });
    expect(() => tensorFromBytes("UINT8", [1, 1], new Uint8Array(1), { subject, limits })).toThrow("limits.maxRank");
    expect(() => tensorFromBytes("BYTES", [2], new Uint8Array(8), { subject, limits })).toThrow(
      "limits.maxBytesElements",
    );
  });

  test("into takes the elements at its start, and must suit them", () => {
    const bytes = tensorToBytes(tensor(Int16Array.of(1, 2)));
    const into = Int16Array.of(9, 9, 9);
    expect(tensorFromBytes("INT16", [2], bytes, { subject, into }).data.buffer).toBe(into.buffer);
    expect(into).toEqual(Int16Array.of(1, 2, 9));
    expect(() => tensorFromBytes("INT16", [2], bytes, { subject, into: new Int16Array(1) })).toThrow("room for 1");
    expect(() => tensorFromBytes("INT16", [2], bytes, { subject, into: new Uint16Array(2) })).toThrow(
      "type Int16Array",
    );
  });
});

describe.each([
  ["FP16", toFp16Bits, fromFp16Bits, 0x7bff, 65504, 2 ** -24],
  ["BF16", toBf16Bits, fromBf16Bits, 0x7f7f, 2 ** 128 - 2 ** 120, 2 ** -133],
])("%s", (_, encode, decode, largestBits, largest, smallest) => {
  test("has the right range", () => {
    expect([decode(1), decode(largestBits), decode(largestBits + 1)]).toEqual([smallest, largest, Infinity]);
  });

  test("rounds every value, every tie and both of a tie's neighbours correctly", () => {
    const wrong = [];
    for (let bits = 0; bits < largestBits; bits++) {
      const tie = (decode(bits) + decode(bits + 1)) / 2;
      const expected = [bits, bits | 0x8000, bits + (bits & 1), bits, bits + 1];
      const actual = [decode(bits), -decode(bits), tie, tie * (1 - 2 ** -50), tie * (1 + 2 ** -50)].map(encode);
      if (actual.some((value, index) => value !== expected[index])) wrong.push(bits);
    }
    expect(wrong).toEqual([]);
  });
});

describe("many strings", () => {
  const texts = Array.from(
    { length: 2000 },
    (_, index) => ["", `plain ${index}`, "\uFEFFé😀", "\uFFFD", "x".repeat(300)][index % 5],
  );
  const asBytes = () => tensor(texts.map((text) => Buffer.from(text)));

  test("behave like few", () => {
    const wire = tensorToBytes(tensor(texts));
    expect(Buffer.compare(wire, tensorToBytes(asBytes()))).toBe(0);
    expect(tensorFromBytes("BYTES", [2000], wire, { subject }).strings()).toEqual(texts);
    expect(
      tensor(texts, { shape: [1000, 2] })
        .rows()[1]
        .strings(),
    ).toEqual(texts.slice(2, 4));
    expect(structuredClone(tensor(texts)).data[1]).toEqual(asBytes().data[1]);
    expect(() => tensor(texts, { shape: [1999] })).toThrow("needs 1999 elements");
    expect(() => tensor(texts.with(7, "\ud83d"))).toThrow("index 7");
    const damaged = tensorToBytes(tensor(asBytes().data.with(9, Uint8Array.of(0xff))));
    expect(() => tensorFromBytes("BYTES", [2000], damaged, { subject }).strings()).toThrow(/index 9 .* not UTF-8/);
  });

  test.each([
    ["short", (index) => `\0text ${index}`.repeat(index % 4)],
    ["of every length", (index) => `${index}`.padEnd(index % 300, "~")],
    ["but for the last", (index) => (index === 2499 ? "é" : `${index}`)],
    ["but for a few", (index) => (index % 211 === 0 ? `ÿ${index}` : `sample text number ${index}`)],
  ])("that are ASCII, %s, keep every byte", (_, textAt) => {
    const many = Array.from({ length: 2500 }, (_, index) => textAt(index));
    const wire = tensorToBytes(tensor(many));
    expect(Buffer.compare(wire, tensorToBytes(tensor(many.map((text) => Buffer.from(text)))))).toBe(0);
    expect(tensorFromBytes("BYTES", [2500], wire, { subject }).strings()).toEqual(many);
  });

  test("show a change to their data, and can be withheld", () => {
    const changed = tensor(texts);
    changed.data[0] = Buffer.from("new");
    expect(tensorFromBytes("BYTES", [2000], tensorToBytes(changed), { subject }).strings()[0]).toBe("new");
    const withheld = tensor(texts);
    withholdData(withheld, "gone");
    expect(() => withheld.strings()).toThrow("gone");
  });

  test("are checked against a shape that was changed in place", () => {
    const reshaped = tensor(texts);
    reshaped.shape[0] = 3000;
    expect(() => reshaped.strings()).toThrow("needs 3000 elements");
    expect(() => asTensor(reshaped, subject)).toThrow("needs 3000 elements");
  });
});

describe("a tensor", () => {
  const matrix = () =>
    tensor(
      [
        [1, 2],
        [3, 4],
        [5, 6],
      ],
      { datatype: "INT32" },
    );

  test("has rows that are views, and clones that are not", () => {
    const made = matrix();
    const [clone, rows] = [made.clone(), made.rows()];
    made.data[2] = 30;
    expect(rows.map((row) => row.toArray())).toEqual([
      [1, 2],
      [30, 4],
      [5, 6],
    ]);
    expect(clone.toFloat32()).toEqual(Float32Array.of(1, 2, 3, 4, 5, 6));
  });

  test("splits and joins by rows", () => {
    expect(joinRows([sliceRows(matrix(), 0, 1), sliceRows(matrix(), 1, 3)], subject)).toEqual(matrix());
    expect(joinRows([tensor(["a"]), tensor(["b"])], subject).strings()).toEqual(["a", "b"]);
    expect(() => joinRows([matrix(), tensor(new Int32Array(3), { shape: [1, 3] })], subject)).toThrow(
      /\[3,2\].*\[1,3\]/,
    );
    expect(() => sliceRows(matrix(), 2, 4)).toThrow("no rows 2 to 4");
  });

  test("whose buffer was transferred is refused, not read as empty", () => {
    const made = tensor(new Float32Array(100));
    structuredClone(made.data, { transfer: [made.data.buffer] });
    expect(() => asTensor(made, subject)).toThrow(/input 'X' has shape \[100\].*transferred/);
    expect(() => made.toArray()).toThrow("transferred");
  });

  test("may be a plain object", () => {
    expect(asTensor({ datatype: "UINT8", shape: [1], data: Uint8Array.of(1) }, subject)).toBeInstanceOf(Tensor);
    expect(() => asTensor([1], subject)).toThrow("input 'X' must be a tensor, but got an array; wrap it in tensor()");
  });

  test("whose data is withheld says why", () => {
    const made = matrix();
    withholdData(made, "use clone()");
    expect(() => made.rows()).toThrow("use clone()");
    expect(() => Tensor.reference("FP32", [1], { region: "r", offset: 0, byteSize: 4 }).data).toThrow("region 'r'");
  });
});

test("another library's name for an option is refused, not ignored", () => {
  const values = Float32Array.of(1, 2);
  expect(() => tensor(values, { dtype: "FP16" } as never)).toThrow("has no option dtype; use datatype");
  expect(() => tensor(values, { dims: [1, 2] } as never)).toThrow("has no option dims; use shape");
  expect(tensor(values, { name: "X", dims: [-1], shape: [1, 2] } as never).shape).toEqual([1, 2]);
});
