import fc from "fast-check";
import { describe, expect, test } from "vitest";
import {
  decodeInferRequest,
  decodeInferResponse,
  decodeStreamReply,
  encodeInferRequest,
  encodeInferResponse,
  encodeStreamReply,
} from "../../src/grpc/index.js";
import { double, InferenceError, resolveLimits, Tensor, tensor, tensorToBytes } from "../../src/index.js";
import { ModelInferRequest, ModelInferResponse, ModelStreamInferResponse } from "../../src/messages/index.js";
import { plain, request, response } from "../http/support.js";
import { generatedRequest, generatedResponse, received, requests, responses } from "./support.js";

const seeded = { seed: 7, numRuns: 150 };
const refusal = (code: string, text: string | RegExp) =>
  expect.objectContaining({ code, message: expect.stringMatching(text) });

describe("round trips", () => {
  test("a request survives our codec, and the generated code in between", () => {
    fc.assert(
      fc.property(requests, fc.boolean(), fc.boolean(), (sent, emptyFinal, consume) => {
        const ours = encodeInferRequest(sent, emptyFinal).toBuffer();
        const theirs = ModelInferRequest.encode(ModelInferRequest.decode(ours)).finish();
        for (const bytes of [ours, theirs]) {
          const { request: got, emptyFinalResponse } = decodeInferRequest(received(bytes), { consume });
          expect({ ...got, inputs: plain(got.inputs) }).toEqual({ ...sent, inputs: plain(sent.inputs) });
          expect(emptyFinalResponse).toBe(emptyFinal);
        }
      }),
      seeded,
    );
  });

  test("a response survives, alone and on a stream", () => {
    fc.assert(
      fc.property(responses, fc.boolean(), (sent, consume) => {
        const alone = encodeInferResponse(sent).toBuffer();
        const wrapped = encodeStreamReply(sent, { final: false }).toBuffer();
        const rewrapped = ModelStreamInferResponse.encode(ModelStreamInferResponse.decode(wrapped)).finish();
        for (const got of [
          decodeInferResponse(received(alone), undefined, { consume }),
          decodeStreamReply(received(wrapped), { consume }).read(),
          decodeStreamReply(received(rewrapped), { consume }).read(),
        ]) {
          expect({ ...got, outputs: plain(got.outputs) }).toEqual({ ...sent, outputs: plain(sent.outputs) });
        }
      }),
      seeded,
    );
  });
});

describe("what is written", () => {
  test("parameters take the members that Triton accepts", () => {
    const sent = request({
      parameters: { whole: 0, real: double(1), no: false, text: "" },
      sequence: { id: 2n ** 64n - 1n, start: true, end: false },
      priority: 2,
      queueTimeoutMs: 1.5,
    });
    expect(ModelInferRequest.decode(encodeInferRequest(sent).toBuffer()).parameters).toEqual({
      whole: { int64Param: 0n },
      real: { doubleParam: 1 },
      no: { boolParam: false },
      text: { stringParam: "" },
      sequence_id: { int64Param: -1n },
      sequence_start: { boolParam: true },
      sequence_end: { boolParam: false },
      priority: { int64Param: 2n },
      timeout: { int64Param: 1500n },
    });
  });

  test("BYTES go out with their lengths, and never as typed contents", () => {
    const inputs = { S: tensor(["héllo", "", Uint8Array.of(0xff, 0, 0)]) };
    const message = ModelInferRequest.decode(encodeInferRequest(request({ inputs })).toBuffer());
    expect(Buffer.from(message.rawInputContents[0]!).toString("hex")).toBe(
      "0600000068c3a96c6c6f0000000003000000ff0000",
    );
    expect(message.inputs[0]!.contents).toBeUndefined();
  });

  test("an input in shared memory takes no raw slot, and an output takes an empty one", () => {
    const range = { region: "r", offset: 8, byteSize: 4 };
    const both = { A: Tensor.reference("FP32", [1], range), B: tensor(Uint8Array.of(7)) };
    const sent = encodeInferRequest(request({ inputs: both })).toBuffer();
    expect(ModelInferRequest.decode(sent).rawInputContents.map((slot) => [...slot])).toEqual([[7]]);
    const { inputs } = decodeInferRequest(sent).request;
    expect([inputs["A"]!.sharedMemory, inputs["B"]!.data]).toEqual([range, Uint8Array.of(7)]);

    const answer = encodeInferResponse(response(both)).toBuffer();
    expect(ModelInferResponse.decode(answer).rawOutputContents.map((slot) => [...slot])).toEqual([[], [7]]);
    const { outputs } = decodeInferResponse(answer, { A: { sharedMemory: range } });
    expect([outputs["A"]!.sharedMemory, outputs["B"]!.data]).toEqual([range, Uint8Array.of(7)]);
  });

  test("a tensor that is transferred before it is copied out is an error, not stale memory", () => {
    const data = new Float32Array(1000);
    const message = encodeInferRequest(request({ inputs: { X: tensor(data) } }));
    structuredClone(data.buffer, { transfer: [data.buffer] });
    expect(() => message.toBuffer()).toThrow(refusal("FAILED_PRECONDITION", "transferred"));
  });
});

describe("typed contents", () => {
  test.each([
    ["BOOL", { boolContents: [true, false] }, Uint8Array.of(1, 0)],
    ["INT8", { intContents: [-128, 127] }, Int8Array.of(-128, 127)],
    ["INT16", { intContents: [-32768, 1] }, Int16Array.of(-32768, 1)],
    ["INT32", { intContents: [-(2 ** 31), 1] }, Int32Array.of(-(2 ** 31), 1)],
    ["INT64", { int64Contents: [-(2n ** 63n), 9007199254740993n] }, BigInt64Array.of(-(2n ** 63n), 9007199254740993n)],
    ["UINT8", { uintContents: [0, 255] }, Uint8Array.of(0, 255)],
    ["UINT16", { uintContents: [0, 65535] }, Uint16Array.of(0, 65535)],
    ["UINT32", { uintContents: [0, 2 ** 32 - 1] }, Uint32Array.of(0, 2 ** 32 - 1)],
    ["UINT64", { uint64Contents: [0n, 2n ** 64n - 1n] }, BigUint64Array.of(0n, 2n ** 64n - 1n)],
    ["FP32", { fp32Contents: [1.5, -2] }, Float32Array.of(1.5, -2)],
    ["FP64", { fp64Contents: [0.1, Number.NaN] }, Float64Array.of(0.1, Number.NaN)],
    ["BYTES", { bytesContents: [Uint8Array.of(), Uint8Array.of(255, 0)] }, [Uint8Array.of(), Uint8Array.of(255, 0)]],
  ])("%s is read in both directions", (datatype, contents, data) => {
    const entries = [{ name: "X", datatype, shape: [2n], contents }];
    expect(decodeInferRequest(generatedRequest({ inputs: entries })).request.inputs["X"]!.data).toEqual(data);
    expect(decodeInferResponse(generatedResponse({ outputs: entries })).outputs["X"]!.data).toEqual(data);
  });

  test("numbers that are not packed, and unknown fields, are accepted", () => {
    const entry = Buffer.from(
      "0a0158" + "120446503332" + "1802" + "2a0a" + "350000c03f" + "35000000c0" + "7801",
      "hex",
    );
    const bytes = Buffer.concat([Buffer.of(0x2a, entry.length), entry, Buffer.of(0x7a, 1, 0)]);
    expect(decodeInferResponse(bytes).outputs["X"]!.data).toEqual(Float32Array.of(1.5, -2));
  });
});

describe("memory", () => {
  test("outputs at any alignment decode, and large ones stay in the message's own memory", () => {
    const outputs = {
      A: tensor(new Uint8Array(16_387).fill(1)),
      B: tensor(new Float32Array(5000).map((_, index) => index)),
      C: tensor(new BigInt64Array(3000).fill(-2n)),
    };
    for (let length = 1; length <= 16; length++) {
      const bytes = received(encodeInferResponse(response(outputs, { id: "i".repeat(length) })).toBuffer());
      const got = decodeInferResponse(bytes, undefined, { consume: true }).outputs;
      for (const [name, sent] of Object.entries(outputs))
        expect(Buffer.compare(tensorToBytes(got[name]!), tensorToBytes(sent))).toBe(0);
      expect((got["B"]!.data as Float32Array).buffer).toBe(bytes.buffer);
    }
  });

  test("without consume, the message is neither changed nor aliased", () => {
    const bytes = received(encodeInferResponse(response({ X: tensor(new Float32Array(2000).fill(3)) })).toBuffer());
    const before = bytes.slice();
    (decodeInferResponse(bytes).outputs["X"]!.data as Float32Array).fill(9);
    expect(Buffer.compare(bytes, before)).toBe(0);
  });

  test("into is filled from raw and typed contents, and not at all from a reply that is malformed further on", () => {
    const into = new Float32Array(3);
    const entry = { name: "X", datatype: "FP32", shape: [2n] };
    const raw = new Uint8Array(Float32Array.of(1, 2).buffer);
    const lying = generatedResponse({
      outputs: [entry, { ...entry, name: "Y" }],
      rawOutputContents: [raw, raw.subarray(1)],
    });
    expect(() => decodeInferResponse(lying, { X: { into } })).toThrow(refusal("INTERNAL", "output 'Y'"));
    expect([...into]).toEqual([0, 0, 0]);

    const sound = generatedResponse({ outputs: [entry], rawOutputContents: [raw] });
    expect((decodeInferResponse(sound, { X: { into } }).outputs["X"]!.data as Float32Array).buffer).toBe(into.buffer);
    expect([...into]).toEqual([1, 2, 0]);
    decodeInferResponse(generatedResponse({ outputs: [{ ...entry, contents: { fp32Contents: [5, 6] } }] }), {
      X: { into },
    });
    expect([...into]).toEqual([5, 6, 0]);
    expect(() => decodeInferResponse(sound, { X: { into: new Float32Array(1) } })).toThrow(
      refusal("INVALID_ARGUMENT", "room for 1"),
    );
  });
});

describe("refusals", () => {
  const input = { name: "X", datatype: "INT8", shape: [1n] };
  const one = Uint8Array.of(1);
  test.each([
    [
      "a wrong length",
      { inputs: [input], rawInputContents: [Uint8Array.of(1, 2)] },
      /input 'X'.*Expected 1 bytes.*got 2/,
    ],
    ["a missing slot", { inputs: [input, { ...input, name: "Y" }], rawInputContents: [one] }, /data for input 'Y'/],
    [
      "both forms",
      { inputs: [{ ...input, contents: {} }], rawInputContents: [one] },
      /must not be specified when using raw_input_contents for 'X' for model '/,
    ],
    ["a repeated name", { inputs: [input, input], rawInputContents: [one, one] }, /'X' already exists/],
    ["an unknown datatype", { inputs: [{ ...input, datatype: "FP8" }] }, /'FP8'/],
    ["a negative size", { inputs: [{ ...input, shape: [-1n] }], rawInputContents: [one] }, /shape \[-1\]/],
    [
      "a huge shape with no data",
      { inputs: [{ ...input, shape: [2n ** 40n] }] },
      /needs 1099511627776 elements.*have 0/,
    ],
    ["a value that would wrap", { inputs: [{ ...input, contents: { intContents: [128] } }] }, /128 at index 0/],
    ["the wrong typed field", { inputs: [{ ...input, contents: { fp32Contents: [1] } }] }, /belong in int_contents/],
    ["a parameter with no value", { parameters: { p: {} } }, /'p'/],
    ["an unsigned sequence id", { parameters: { sequence_id: { uint64Param: 1n } } }, /sequence_id/],
  ])("%s is INVALID_ARGUMENT, with the request's id", (_, fields, text) => {
    const decode = () => decodeInferRequest(generatedRequest({ id: "r1", ...fields }));
    expect(decode).toThrow(refusal("INVALID_ARGUMENT", text));
    expect(decode).toThrow(expect.objectContaining({ requestId: "r1" }));
  });

  test.each([
    ["maxRank", { inputs: [{ ...input, shape: [1n, 1n, 1n] }] }],
    ["maxTensors", { inputs: [input, input, input] }],
    ["maxTensors", { rawInputContents: [one, one, one] }],
    ["maxTensors", { outputs: [{}, {}, {}] }],
    ["maxParameters", { parameters: { a: { boolParam: true }, b: { boolParam: true }, c: { boolParam: true } } }],
    [
      "maxBytesElements",
      { inputs: [{ ...input, datatype: "BYTES", shape: [3n], contents: { bytesContents: [one, one, one] } }] },
    ],
  ])("%s is enforced and named", (name, fields) => {
    const limits = resolveLimits({ [name]: 2 });
    expect(() => decodeInferRequest(generatedRequest(fields), { limits })).toThrow(refusal("RESOURCE_EXHAUSTED", name));
  });

  test("a reply that is cut inside a tensor is INTERNAL", () => {
    const bytes = encodeInferResponse(response({ X: tensor(Float32Array.of(1, 2)) })).toBuffer();
    for (let cut = 1; cut <= 10; cut++) {
      expect(() => decodeInferResponse(bytes.subarray(0, -cut))).toThrow(refusal("INTERNAL", "malformed"));
    }
  });
});

describe("stream replies", () => {
  const ended = response({}, { id: "a" });

  test("a bare end flag is no response, but one with parameters is", () => {
    expect(decodeStreamReply(encodeStreamReply(ended, { final: true }).toBuffer())).toMatchObject({
      id: "a",
      final: true,
      endOnly: true,
    });
    const reply = decodeStreamReply(
      encodeStreamReply({ ...ended, parameters: { tokens: 3 } }, { final: true }).toBuffer(),
    );
    expect([reply.endOnly, reply.read().parameters]).toEqual([false, { tokens: 3 }]);
  });

  test("an error's code is exact when it is stated, and inferred otherwise", () => {
    const codeOf = (error: InferenceError, errorCodes: boolean) =>
      decodeStreamReply(encodeStreamReply(ended, { error, errorCodes, final: true }).toBuffer()).error?.code;
    expect(codeOf(new InferenceError("ABORTED", "no"), true)).toBe("ABORTED");
    expect(codeOf(new InferenceError("ABORTED", "no"), false)).toBe("INTERNAL");
    expect(codeOf(new InferenceError("ABORTED", ""), false)).toBe("INTERNAL");
    expect(codeOf(new InferenceError("NOT_FOUND", "Request for unknown model: 'm' is not found"), false)).toBe(
      "NOT_FOUND",
    );
  });

  test("MLServer's bare response is not mistaken for an error", () => {
    const sent = response({ X: tensor(Int8Array.of(4)) }, { id: "a" });
    const reply = decodeStreamReply(encodeInferResponse(sent).toBuffer());
    expect(reply).toMatchObject({ id: "a", error: undefined, final: undefined });
    expect(reply.read()).toEqual(sent);
  });

  test("an empty message is malformed", () => {
    expect(() => decodeStreamReply(new Uint8Array())).toThrow(refusal("INTERNAL", "neither"));
  });
});
