import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { createModelConfig } from "../../src/config/index.js";
import {
  decodeRawRequest,
  encodeInferRequest,
  encodeInferResponse,
  inferResponseDecoder,
  replyError,
} from "../../src/http/index.js";
import {
  DEFAULT_LIMITS,
  double,
  type ModelConfigInit,
  narrowInteger,
  resolveLimits,
  Tensor,
  tensor,
} from "../../src/index.js";
import {
  body,
  decodeRequest,
  decodeResponse,
  jsonOf,
  names,
  plain,
  recordOf,
  request,
  response,
  TARGET,
  tensors,
} from "./support.js";

const parameters = recordOf(
  fc.oneof(
    names,
    fc.boolean(),
    fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n).map(narrowInteger),
    fc.double({ min: -1e15, max: 1e15 }).filter((value) => !Object.is(value, -0)),
  ),
);
const deliveries = fc.record({ step: fc.integer({ min: 1, max: 300 }), sizeUnknown: fc.boolean() });
const input = (fields: object) => ({ inputs: [{ name: "X", datatype: "INT32", shape: [2], ...fields }] });
const output = (fields: object) => ({
  model_name: "m",
  outputs: [{ name: "Y", datatype: "FP32", shape: [2], ...fields }],
});

describe("round trips", () => {
  test.each(["binary", "json", "mixed"])("requests and responses survive as %s, however they are cut up", (form) => {
    fc.assert(
      fc.property(recordOf(tensors(form !== "binary")), parameters, names, deliveries, (all, custom, id, delivery) => {
        const binary = form === "mixed" ? new Set(Object.keys(all).filter((_, index) => index % 2)) : form === "binary";
        const sent = decodeRequest(
          encodeInferRequest(request({ id, inputs: all, parameters: custom }), binary),
          delivery,
        ).request;
        const returned = decodeResponse(
          encodeInferResponse(response(all, { id, parameters: custom }), binary),
          delivery,
        );
        expect([plain(sent.inputs), plain(returned.outputs)]).toEqual([plain(all), plain(all)]);
        expect([sent.id, returned.id]).toEqual([id, id]);
        expect(Object.entries(sent.parameters)).toEqual(Object.entries(custom));
        expect(Object.entries(returned.parameters)).toEqual(Object.entries(custom));
      }),
      { seed: 7, numRuns: 200 },
    );
  });

  test("a request's settings and outputs survive", () => {
    const range = { region: "r", offset: 64, byteSize: 8 };
    const original = request({
      inputs: { X: Tensor.reference("FP32", [2], range) },
      outputs: { A: {}, B: { classification: 3 }, C: { sharedMemory: range } },
      priority: 2,
      queueTimeoutMs: 1.5,
      sequence: { id: 2n ** 64n - 1n, start: true, end: false },
    });
    const encoded = encodeInferRequest(original);
    expect(jsonOf(encoded)).toContain(
      '"sequence_id":18446744073709551615,"sequence_start":true,"sequence_end":false,"priority":2,"timeout":1500',
    );
    expect(decodeRequest(encoded)).toEqual({ request: original, binaryOutputs: new Set(["A", "B"]) });
  });

  test("JSON of several megabytes, which is written in pieces, survives", () => {
    const values = Float64Array.from({ length: 150_000 }, (_, index) => index / 7);
    const decoded = decodeRequest(encodeInferRequest(request({ inputs: { X: tensor(values) } }), false)).request;
    expect(Buffer.from((decoded.inputs["X"]!.data as Float64Array).buffer).equals(Buffer.from(values.buffer))).toBe(
      true,
    );
  });
});

describe("what is written", () => {
  test("BYTES have length prefixes in bytes", () => {
    const encoded = encodeInferRequest(request({ inputs: { X: tensor(["héllo", "", Uint8Array.of(0xff, 0, 0)]) } }));
    expect(Buffer.concat(encoded.chunks).subarray(encoded.jsonByteSize).toString("hex")).toBe(
      "0600000068c3a96c6c6f0000000003000000ff0000",
    );
  });

  test("FP16 goes as binary without being asked", () => {
    const encoded = encodeInferRequest(request({ inputs: { X: tensor([1, -2, 65504, 0.1], { datatype: "FP16" }) } }));
    expect(Buffer.concat(encoded.chunks).subarray(encoded.jsonByteSize).toString("hex")).toBe("003c00c0ff7b662e");
  });

  test("a whole number is an integer unless it is marked as a double", () => {
    expect(jsonOf(encodeInferRequest(request({ parameters: { a: 1, b: double(1), c: 0.5 } }), false))).toBe(
      '{"inputs":[],"parameters":{"a":1,"b":1.0,"c":0.5}}',
    );
  });

  test("a large tensor is sent as a view of its data", () => {
    const data = new Float32Array(100_000);
    expect(encodeInferRequest(request({ inputs: { X: tensor(data) } })).chunks[1]!.buffer).toBe(data.buffer);
  });

  test("a reply whose binary outputs are all empty is plain JSON", () => {
    const encoded = encodeInferResponse(response({ Y: tensor(new Float32Array(0)) }), true);
    expect(encoded.jsonByteSize).toBeUndefined();
    expect(jsonOf(encoded)).toContain('"binary_data_size":0');
  });

  test("what JSON cannot carry is refused, with an alternative", () => {
    const notText = tensor(["fine", Uint8Array.of(0xff)]);
    expect(() => encodeInferRequest(request({ inputs: { X: notText } }), false)).toThrow(
      /index 1 of input 'X' is not UTF-8.*binaryData/,
    );
    expect(() => encodeInferResponse(response({ Y: notText }), false)).toThrow(/output 'Y' is not UTF-8.*binary/);
    expect(() => encodeInferResponse(response({ Y: tensor([1], { datatype: "FP16" }) }), false)).toThrow(
      /FP16.*binary/,
    );
  });
});

describe("requests", () => {
  test("data may be nested, and may come before its datatype", () => {
    const decoded = decodeRequest(
      body('{"inputs":[{"data":[[1,2],[3,4]],"shape":[4],"datatype":"INT64","name":"X"}]}'),
    );
    expect(decoded.request.inputs["X"]!.data).toEqual(BigInt64Array.of(1n, 2n, 3n, 4n));
  });

  test("binary_data_output counts only when no output is listed", () => {
    const base = { inputs: [], parameters: { binary_data_output: true } };
    expect(decodeRequest(body({ ...base, outputs: [] })).binaryOutputs).toBe(true);
    expect(decodeRequest(body({ ...base, outputs: [{ name: "Y" }] })).binaryOutputs).toEqual(new Set());
  });

  test.each([
    [body([]), "must be a JSON object"],
    [body({}), "must specify 'inputs'"],
    [body({ inputs: [], id: 5 }), "'id' must be a JSON string"],
    [body(input({ data: [1] })), "input 'X' has shape [2], which needs 2 elements, but its 'data' has 1"],
    [body(input({ data: [1, 2 ** 31] })), "2147483648 at index 1, which does not fit INT32"],
    [body('{"inputs":[{"name":"X","datatype":"INT32","shape":[1],"data":[1.0]}]}'), "no point or exponent"],
    [body(input({ datatype: "INT64", data: [1, "2"] })), "the string '2' at index 1"],
    [body(input({ datatype: "FP32", data: [1, null] })), "null at index 1"],
    [body(input({ datatype: "FP32", data: [1, 1e39] })), "does not fit FP32"],
    [body(input({ datatype: "BOOL", data: [true, 1] })), "it holds true and false"],
    [body(input({ datatype: "BYTES", data: ["a", {}] })), "an object at index 1"],
    [body(input({ datatype: "FP16", data: [1, 2] })), "not supported via JSON"],
    [body(input({ datatype: "FLOAT32", data: [1, 2] })), "did you mean FP32"],
    [body(input({ shape: [-1], data: [] })), "whole numbers from 0 up"],
    [body(input({ shape: [1.5], data: [] })), "integers only"],
    [body(input({ shape: [2 ** 40, 2 ** 40], data: [] })), "too large"],
    [body(input({})), "must set only one of"],
    [body(input({ data: [1, 2], parameters: { binary_data_size: 8 } }), new Uint8Array(8)), "must set only one of"],
    [body(input({ parameters: { binary_data_size: 4 } }), new Uint8Array(4)), "Expected 8 bytes for INT32 [2], got 4"],
    [body(input({ parameters: { binary_data_size: 8 } }), new Uint8Array(7)), "unexpected size for input 'X'"],
    [body(input({ parameters: { binary_data_size: 8 } }), new Uint8Array(9)), "unexpected additional data"],
    [body(input({ parameters: { binary_data_size: 8 } })), "needs Inference-Header-Content-Length"],
    [
      body(input({ datatype: "BYTES", shape: [1], parameters: { binary_data_size: 5 } }), [9, 0, 0, 0, 1]),
      "incomplete string data",
    ],
    [{ ...body({ inputs: [] }), jsonByteSize: 999 }, "Inference-Header-Content-Length is 999"],
    [body({ inputs: [], outputs: [{ name: "Y" }, { name: "Y" }] }), "listed twice"],
    [body({ inputs: [], parameters: { a: [1] } }), "parameter 'a' has invalid type"],
    [
      body({ inputs: [], outputs: [{ name: "Y", parameters: { other: [1], classification: [2] } }] }),
      "'classification' has invalid type",
    ],
    [body({ inputs: [], parameters: { triton_x: 1 } }), "reserved for Triton"],
  ])("malformed request %# is refused, with or without a known length", (encoded, phrase) => {
    for (const sizeUnknown of [false, true]) {
      expect(() => decodeRequest(encoded, { sizeUnknown })).toThrow(
        expect.objectContaining({ code: "INVALID_ARGUMENT", message: expect.stringContaining(phrase) }),
      );
    }
  });

  test.each([
    ["maxRank", body(input({ shape: [1, 1, 1], data: [1] }))],
    ["maxTensors", body({ inputs: [], outputs: [{ name: "a" }, { name: "b" }, { name: "c" }] })],
    ["maxParameters", body({ inputs: [], parameters: { a: 1, b: 2, c: 3 } })],
    ["maxBytesElements", encodeInferRequest(request({ inputs: { A: tensor(["", ""]), B: tensor([""]) } }))],
    ["maxJsonDepth", body({ inputs: [], unknown: [[[]]] })],
  ])("%s is named when it is passed", (name, encoded) => {
    expect(() => decodeRequest(encoded, { limits: resolveLimits({ [name]: 2 }) })).toThrow(`limits.${name}`);
  });

  test("a claim of a terabyte is refused before it is allocated", () => {
    const claim = body(input({ shape: [2 ** 38], parameters: { binary_data_size: 2 ** 40 } }), []);
    expect(() => decodeRequest(claim)).toThrow("unexpected size");
    expect(() => decodeRequest(claim, { sizeUnknown: true })).toThrow("limits.maxMessageBytes");
  });
});

describe("responses", () => {
  test("outputs decode at every alignment", () => {
    const outputs = { A: tensor(Uint8Array.of(1, 2, 3)), B: tensor(Float32Array.of(1.5, -2)), C: tensor([5n]) };
    for (let length = 1; length <= 16; length++) {
      expect(decodeResponse(encodeInferResponse(response(outputs, { id: "i".repeat(length) }), true)).outputs).toEqual(
        outputs,
      );
    }
  });

  test("other servers' looser JSON is read", () => {
    const decoded = decodeResponse(
      body(`{"id":null,"model_name":"m","model_version":null,"parameters":{"headers":{},"type":null,"sequence_id":0,"sequence_id":0},"outputs":[
        {"name":"A","datatype":"FP16","shape":[1],"data":[0.5],"parameters":null},
        {"name":"B","datatype":"BOOL","shape":[2],"data":[0,1]},
        {"name":"C","datatype":"INT32","shape":[],"data":3.0}]}`),
    );
    expect(decoded).toMatchObject({ id: "", version: "", parameters: { sequence_id: 0 } });
    expect(Object.values(decoded.outputs).map((each) => each.toArray())).toEqual([[0.5], [false, true], 3]);
  });

  test("bytes that Triton leaves raw in a JSON string are kept", () => {
    const json = Buffer.from(
      '{"outputs":[{"name":"Y","datatype":"BYTES","shape":[1],"data":["\xff\\u0000"]}]}',
      "latin1",
    );
    expect(decodeResponse(body(json)).outputs["Y"]!.data).toEqual([Uint8Array.of(0xff, 0)]);
  });

  test.each([true, false])("into takes the output (binary: %s), and what lies beyond is left alone", (binary) => {
    const into = Float32Array.of(9, 9, 9);
    const encoded = encodeInferResponse(response({ Y: tensor(Float32Array.of(1, 2)) }), binary);
    const { data } = decodeResponse(encoded, { outputs: { Y: { into } }, step: 3 }).outputs["Y"] as Tensor<"FP32">;
    expect([data.buffer === into.buffer, data.length, [...into]]).toEqual([true, 2, [1, 2, 9]]);
  });

  test("an into array that is transferred away during the call is an error", () => {
    const into = new Float32Array(100_000);
    const encoded = encodeInferResponse(response({ Y: tensor(new Float32Array(100_000)) }), true);
    const decoder = inferResponseDecoder(
      { model: "m", outputs: { Y: { into } } },
      { jsonByteSize: encoded.jsonByteSize, byteSize: undefined },
      DEFAULT_LIMITS,
    );
    decoder.push(encoded.chunks[0]!);
    structuredClone(into, { transfer: [into.buffer] });
    expect(() => decoder.push(encoded.chunks[1]!)).toThrow(/^FAILED_PRECONDITION: .*output 'Y' was emptied/);
  });

  test("an output in shared memory comes back as a reference to the range that was asked for", () => {
    const sharedMemory = { region: "r", offset: 0, byteSize: 64 };
    expect(decodeResponse(body(output({})), { outputs: { Y: { sharedMemory } } }).outputs["Y"]!.sharedMemory).toBe(
      sharedMemory,
    );
  });

  test.each([
    [body(output({ data: [1, 2] })), new Float32Array(1), /^INVALID_ARGUMENT: .*room for 1/],
    [body(output({ data: [1, 2] })), new Int32Array(2), /^INVALID_ARGUMENT: .*Float32Array/],
    [body(output({ data: [1] })), undefined, /^INTERNAL: host:1 sent a malformed reply: output 'Y'/],
    [body(output({ data: [1, null] })), undefined, /^INTERNAL: .*null at index 1/],
    [body(output({})), undefined, /^INTERNAL: .*has no data/],
    [body({ status: "ok" }), undefined, /^INTERNAL: .*neither/],
    [body({ error: "Request for unknown model: 'm'" }), undefined, /^NOT_FOUND: Request for unknown model/],
  ])("failure %# is laid at the right door", (encoded, into, message) => {
    expect(() => {
      try {
        decodeResponse(encoded, { outputs: { Y: { into } } });
      } catch (error) {
        throw replyError(error, "host:1");
      }
    }).toThrow(message);
  });
});

describe("raw requests", () => {
  const decode = (config: ModelConfigInit, byteSize: number) =>
    decodeRawRequest(TARGET, createModelConfig(config), new Uint8Array(byteSize), DEFAULT_LIMITS).request.inputs["X"]!;
  const x = (dims: number[], dataType: "TYPE_FP32" | "TYPE_STRING" = "TYPE_FP32") => ({ name: "X", dataType, dims });

  test("the variable dimension comes from the size, and a batch is 1", () => {
    expect(decode({ maxBatchSize: 4, input: [x([-1, 2])] }, 24).shape).toEqual([1, 3, 2]);
  });

  test("BYTES is one element, without a length prefix", () => {
    expect(decode({ input: [x([-1], "TYPE_STRING")] }, 3)).toMatchObject({ shape: [1], data: [new Uint8Array(3)] });
  });

  test("a body or a model that does not suit is refused", () => {
    expect(() => decode({ input: [x([-1, 2])] }, 12)).toThrow("byte size mismatch");
    expect(() => decode({ input: [x([-1, -1])] }, 4)).toThrow("more than one variable-sized dimension");
    expect(() => decode({ input: [x([1]), x([1])] }, 4)).toThrow("must only have 1 input");
    expect(() => decode({ input: [x([2], "TYPE_STRING")] }, 4)).toThrow("must have input shape [1]");
  });
});
