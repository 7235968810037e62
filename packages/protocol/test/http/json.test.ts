import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parseJson, stringifyJson } from "../../src/http/index.js";
import { double, isDouble, resolveLimits } from "../../src/index.js";

describe("parseJson", () => {
  test("agrees with JSON.parse on JSON that holds no large integer", () => {
    fc.assert(
      fc.property(fc.jsonValue({ stringUnit: "binary" }), fc.nat(2), (value, indent) => {
        const text = JSON.stringify(value, undefined, indent);
        fc.pre(!/\d{16}/.test(text.replace(/\.\d+/g, "")));
        expect(parseJson(text)).toEqual(JSON.parse(text));
      }),
      { seed: 1, numRuns: 300 },
    );
  });

  test("rounds decimal fractions as the language does", () => {
    const decimals = fc.tuple(fc.nat(1e9), fc.stringMatching(/^\d{1,20}$/), fc.constantFrom("", "e5", "E-300", "e+20"));
    fc.assert(
      fc.property(decimals, ([whole, fraction, exponent]) => {
        const text = `-${whole}.${fraction}${exponent}`;
        expect(parseJson(text)).toBe(Number(text));
      }),
      { seed: 2, numRuns: 2000 },
    );
  });

  test("keeps 64-bit integers exact", () => {
    expect(parseJson("[9007199254740991,9007199254740993,-9223372036854775808,18446744073709551615]")).toEqual([
      9007199254740991,
      9007199254740993n,
      -(2n ** 63n),
      2n ** 64n - 1n,
    ]);
  });

  test("reads bare non-finite numbers, and the sign of zero", () => {
    expect(parseJson("[NaN, Infinity, -Infinity, -0.0]")).toEqual([NaN, Infinity, -Infinity, -0]);
  });

  test("resolves escapes and surrogate pairs, and passes a byte order mark", () => {
    expect(parseJson('\ufeff"\\u00e9\\u20ac\\ud83d\\ude00\\/\\n\\u0000"')).toBe("é€😀/\n\0");
  });

  test("keeps __proto__ as an own key", () => {
    const parsed = parseJson('{"__proto__":{"polluted":1}}') as object;
    expect(Object.keys(parsed)).toEqual(["__proto__"]);
    expect(Object.getPrototypeOf(parsed)).toBe(Object.prototype);
  });

  test("marks whole doubles when asked", () => {
    const parsed = parseJson("[1, 1.0, 1e3, 0.5]", { markDoubles: true }) as unknown[];
    expect(parsed.map(isDouble)).toEqual([false, true, true, false]);
  });

  test.each([
    "",
    "{",
    "[1,]",
    '{"a":1,}',
    "{a:1}",
    "01",
    "1.",
    "1e",
    "-",
    "+1",
    "tru",
    '"a',
    '"\\x"',
    '"\\u12"',
    '"\\ud800"',
    '"a\nb"',
    "1 2",
    "[1}",
    "1e999",
  ])("refuses %j", (text) => {
    expect(() => parseJson(text)).toThrow(/^INVALID_ARGUMENT: .*JSON/);
  });

  test("refuses a string that is not UTF-8", () => {
    expect(() => parseJson(Uint8Array.of(0x22, 0xff, 0x22))).toThrow("not UTF-8");
  });

  test.each([
    ["maxJsonDepth", "[[[[1]]]]"],
    ["maxJsonValues", "[1,2,3]"],
    ["maxJsonBytes", "1234"],
  ])("names %s when it is passed", (name, text) => {
    expect(() => parseJson(text, { limits: resolveLimits({ [name]: 3 }) })).toThrow(`limits.${name}`);
  });

  test("refuses an object with more keys than there can be tensors and parameters", () => {
    const limits = resolveLimits({ maxTensors: 1, maxParameters: 1 });
    expect(parseJson('{"a":1,"b":2}', { limits })).toEqual({ a: 1, b: 2 });
    expect(() => parseJson('{"a":1,"b":2,"c":3}', { limits })).toThrow("limits.maxParameters");
  });

  test("does not overflow the stack when the depth limit is huge", () => {
    expect(() => parseJson("[".repeat(1e6), { limits: resolveLimits({ maxJsonDepth: 1e9 }) })).toThrow("levels deep");
  });
});

describe("stringifyJson", () => {
  test("every double and every 64-bit integer reads back the same", () => {
    fc.assert(
      fc.property(fc.double(), fc.bigInt(-(2n ** 63n), 2n ** 64n - 1n), (number, integer) => {
        expect(parseJson(stringifyJson(number))).toBe(number);
        expect(BigInt(parseJson(stringifyJson(integer)) as bigint)).toBe(integer);
      }),
      { seed: 3, numRuns: 2000 },
    );
  });

  test("never writes null for a number", () => {
    const value = { a: [NaN, -Infinity, -0], b: double(1), c: 1e20, d: Int8Array.of(1, 2), e: undefined, f: null };
    expect(stringifyJson(value)).toBe('{"a":[NaN,-Infinity,-0.0],"b":1.0,"c":1e+20,"d":[1,2],"f":null}');
  });

  test("indents objects, and keeps flat arrays on one line", () => {
    expect(stringifyJson({ a: [{ b: [1, 2n] }], c: {} }, { indent: 2 })).toBe(
      '{\n  "a": [\n    {\n      "b": [1, 2]\n    }\n  ],\n  "c": {}\n}',
    );
  });

  test("refuses what it would otherwise lose", () => {
    const cycle: unknown[] = [];
    cycle.push(cycle);
    expect(() => stringifyJson(cycle)).toThrow("nested without end");
    expect(() => stringifyJson([undefined])).toThrow("JSON cannot hold undefined");
    expect(() => stringifyJson(new Map([[1, 2]]))).toThrow("JSON cannot hold a Map");
  });
});
