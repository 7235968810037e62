import { DATATYPES, isInferenceError, tensor } from "@x/protocol";
import { elementCount } from "@x/protocol/internal";
import fc from "fast-check";
import { expect, it } from "vitest";
import { readNpy } from "../src/npy/read.js";
import { writeNpy } from "../src/npy/write.js";
import { npyFile } from "./support.js";

const settings = { numRuns: Number(process.env["FUZZ_RUNS"] ?? 3000), seed: Number(process.env["FUZZ_SEED"] ?? 1) };
const read = (bytes: Uint8Array) => readNpy(bytes, "'a.npy'");
const write = (...args: Parameters<typeof tensor>) => Buffer.concat(writeNpy(tensor(...args), "output 'Y'"));
const floats = npyFile("'<f4'", "(2,)", Float32Array.of(1.5, -2));

it.each([1, 2, 3])("reads format version %i, wherever its data starts", (version) => {
  const file = npyFile("'<i8'", "(1L, 2L)", BigInt64Array.of(-(2n ** 63n), 9007199254740993n), { version });
  expect(read(file).toArray()).toEqual([[-(2n ** 63n), 9007199254740993n]]);
});

it("converts big-endian data and Fortran order, and leaves the source as it was", () => {
  const data = Buffer.from(Int16Array.of(0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11).buffer).swap16();
  const file = npyFile("'>i2'", "(2, 3, 2)", data, { fortran: true });
  for (let pass = 0; pass < 2; pass++)
    expect(read(file)).toEqual(
      tensor(
        Int16Array.from({ length: 12 }, (_, index) => index),
        { shape: [2, 3, 2] },
      ),
    );
});

it("reads strings without their padding", () => {
  expect(read(npyFile("'|S3'", "(2,)", Buffer.from("a\0bc\0\0"))).strings()).toEqual(["a\0b", "c"]);
  expect(read(npyFile("'<U2'", "(2,)", Uint32Array.of(0xe9, 0x1f600, 0, 0))).strings()).toEqual(["é😀", ""]);
});

it.each(DATATYPES.filter((datatype) => datatype !== "BF16"))("writes %s so that it reads back", (datatype) => {
  for (const shape of [[], [0, 3], [2], [2, 1, 2]]) {
    const values = Array.from({ length: elementCount(shape) }, (_, i) =>
      datatype === "BYTES" ? "é".repeat(i) : i % 2,
    );
    const back = read(write(values, { datatype, shape }));
    expect([back.datatype, back.shape, back.toArray()]).toEqual([
      datatype,
      shape,
      tensor(values, { datatype, shape }).toArray(),
    ]);
  }
});

it("widens BF16, and refuses bytes that numpy would shorten", () => {
  expect(read(write([1.5, -2], { datatype: "BF16" }))).toEqual(tensor(Float32Array.of(1.5, -2)));
  expect(() => write([Uint8Array.of(1), Uint8Array.of(1, 0)])).toThrow("element 1 of output 'Y' ends in a zero byte");
});

it.each([
  ["pickled Python objects", npyFile("'|O'", "(1,)", Buffer.of(0x80, 4))],
  ["complex numbers", npyFile("'<c8'", "(1,)", new Float32Array(2))],
  ["dates", npyFile("'<M8[ns]'", "(1,)", new BigInt64Array(1))],
  ["structured array", npyFile("[('a', '<i4')]", "(1,)", new Int32Array(1))],
  [".npz archive", Buffer.from("PK\x03\x04")],
  ["is not a .npy file", Buffer.from("1,2,3")],
  ["format version 4", npyFile("'<f4'", "()", new Float32Array(1), { version: 4 })],
  ["cut short in its header", floats.subarray(0, 30)],
  ["needs 8; it is cut short", floats.subarray(0, -1)],
  ["holds more than one array", Buffer.concat([floats, floats])],
  ["damaged .npy header", npyFile("'<f4'", "(-1,)", new Float32Array(1))],
  ["needs 4000000000000", npyFile("'<f4'", "(1000000, 1000000)", new Float32Array(1))],
  ["999999999999 strings, over the limit", npyFile("'|S0'", "(999999999999,)", Buffer.of())],
  ["0xd800, which is no character", npyFile("'<U1'", "()", Uint32Array.of(0xd800))],
])("refuses by name: %s", (message, file) => {
  expect(() => read(file)).toThrow(message);
});

function expectWholeTensorOrRefusal(bytes: Uint8Array): void {
  let result;
  try {
    result = read(bytes);
  } catch (error) {
    return expect(isInferenceError(error) || error).toBe(true);
  }
  expect(result.data.length).toBe(elementCount(result.shape));
}

it("fuzz: a damaged file is read whole or refused with an InferenceError", () => {
  const seeds = [
    floats,
    write(["a", "é"]),
    npyFile("'>U1'", "(1, 2)", Buffer.from("0000006100000062", "hex"), { fortran: true, version: 3 }),
  ];
  const byte = fc.oneof(fc.nat(255), fc.constantFrom(...Buffer.from("0123456789(),'\"<>|SUfiub[]{}: ")));
  const edits = fc.array(fc.tuple(fc.nat(140), byte), { maxLength: 3 });
  fc.assert(
    fc.property(fc.constantFrom(...seeds), edits, fc.option(fc.nat(140), { freq: 2 }), (seed, changes, end) => {
      const bytes = Uint8Array.from(seed);
      for (const [index, value] of changes) bytes[index % bytes.length] = value;
      expectWholeTensorOrRefusal(bytes.subarray(0, end ?? undefined));
    }),
    settings,
  );
});

it("fuzz: so is a well-formed header of any dtype, shape and order", () => {
  const descr = fc.tuple(
    fc.constantFrom("<", ">", "|", ""),
    fc.constantFrom(..."biufSUcV".split("")),
    fc.constantFrom(0, 1, 2, 3, 4, 8, 2 ** 31),
  );
  const shape = fc.array(fc.constantFrom(0, 1, 1, 2, 2, 3, 2 ** 32, 10 ** 14), { maxLength: 5 });
  fc.assert(
    fc.property(descr, shape, fc.boolean(), fc.uint8Array({ minLength: 1 }), (type, sizes, fortran, noise) => {
      const needed = sizes.reduce((product, size) => product * size, type[2] * (type[1] === "U" ? 4 : 1));
      const data = Buffer.alloc(needed <= 4096 ? needed : 8, noise);
      expectWholeTensorOrRefusal(
        npyFile(`'${type.join("")}'`, `(${sizes.map((size) => `${size},`).join(" ")})`, data, { fortran }),
      );
    }),
    settings,
  );
});
