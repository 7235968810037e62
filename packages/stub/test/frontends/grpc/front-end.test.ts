import { once } from "node:events";
import { gzipSync } from "node:zlib";
import type { InferenceError } from "@x/protocol";
import { encodeInferRequest, HEALTH_CHECK_PATH, METHOD_PATHS, STREAM_INFER_PATH } from "@x/protocol/grpc";
import { deferred } from "@x/protocol/internal";
import { HealthCheckResponse, ModelInferResponse, ModelStreamInferResponse } from "@x/protocol/messages";
import { describe, expect, test } from "vitest";
import { frame, ints, startServer } from "../../../../grpc/test/support.js";
import { serve } from "../../../src/index.js";
import { inputs, outputs, start, through, x } from "../../server/support.js";
import { call } from "./support.js";

const request = (model: string, id: string, values: number[], emptyFinal = false) =>
  frame(encodeInferRequest({ model, version: "", id, parameters: {}, inputs: ints(...values) }, emptyFinal));

/** Each reply as its id, its model, how many outputs it has or "error", and its final flag. */
function summary(messages: Buffer[]): unknown[] {
  return messages.map((message) => {
    const { errorMessage, inferResponse } = ModelStreamInferResponse.decode(message);
    const { id, modelName, outputs, parameters } = inferResponse!;
    expect(Object.keys(parameters).filter((name) => name !== "triton_final_response")).toEqual([]);
    return [id, modelName, errorMessage ? "error" : outputs.length, parameters["triton_final_response"]?.boolParam];
  });
}

describe("ModelStreamInfer", () => {
  test.each([
    ["a plain model's reply is final", request("echo", "a", [1]), [["a", "echo", 1, true]]],
    ["a decoupled model's end is silent", request("repeat", "a", [1]), [["a", "repeat", 1, false]]],
    [
      "its end is sent when asked for",
      request("repeat", "a", [1], true),
      [
        ["a", "repeat", 1, false],
        ["a", "repeat", 0, true],
      ],
    ],
    ["a refusal has the id and no flag", request("absent", "a", [1]), [["a", "", "error", undefined]]],
    ["a model's failure is final", request("repeat", "a", [-1]), [["a", "repeat", "error", true]]],
    [
      "a message that is not protobuf is refused in place",
      frame(Uint8Array.of(0x2a, 9)),
      [["", "", "error", undefined]],
    ],
  ])("%s", async (_, bytes, expected) => {
    const { stream, result } = call((await startServer()).address, STREAM_INFER_PATH);
    stream.end(bytes);
    const { code, messages } = await result;
    expect([code, summary(messages)]).toEqual(["OK", expected]);
  });

  test("an ensemble's stream ends with the final flag unasked, also when its step ends long after its last response", async () => {
    const released = deferred();
    const lingering = {
      inputs,
      outputs,
      decoupled: true,
      async *execute() {
        yield { Y: [1] };
        await released.promise;
      },
    };
    const { grpcAddress } = await start({ models: { lingering, outer: through("lingering") } });
    const { stream, result } = call(grpcAddress, STREAM_INFER_PATH);
    stream.end(frame(encodeInferRequest({ model: "outer", version: "", id: "a", parameters: {}, inputs: x(1) })));
    await once(stream, "data");
    released.resolve();
    const replies = (await result).messages.map((message) => ModelStreamInferResponse.decode(message).inferResponse);
    expect(replies).toMatchObject([
      { outputs: [{ name: "Y" }], parameters: { triton_final_response: { boolParam: false } } },
      { outputs: [], parameters: { triton_final_response: { boolParam: true } } },
    ]);
  });

  test("plain replies and refusals keep their order, decoupled ones pass them, and a half-close is no cancel", async () => {
    const { address, event } = await startServer();
    const { stream, result } = call(address, STREAM_INFER_PATH);
    stream.end(
      Buffer.concat([
        request("gated", "a", [1]),
        request("absent", "b", [1]),
        request("echo", "c", [1]),
        request("repeat", "d", [1]),
      ]),
    );
    await once(stream, "data");
    event("release").resolve();
    expect(summary((await result).messages).map((reply) => (reply as string[])[0])).toEqual(["d", "a", "b", "c"]);
  });

  test("with triton_grpc_error, a model's failure ends the call and cancels the rest, and a refusal does not", async () => {
    const { address, event } = await startServer();
    const { stream, result } = call(address, STREAM_INFER_PATH, { triton_grpc_error: "true" });
    stream.write(Buffer.concat([request("absent", "a", [1]), request("gated", "b", [1])]));
    await event("started 1").promise;
    stream.write(request("repeat", "c", [-1]));
    const { code, details, messages } = await result;
    expect([code, details, summary(messages)]).toEqual([
      "INTERNAL",
      expect.stringContaining("cannot repeat"),
      [["a", "", "error", undefined]],
    ]);
    await event("aborted 1").promise;
  });

  test("a stream that ends inside a message is an error", async () => {
    const { stream, result } = call((await startServer()).address, STREAM_INFER_PATH);
    stream.end(request("echo", "a", [1]).subarray(0, -1));
    expect(await result).toMatchObject({
      code: "INVALID_ARGUMENT",
      details: expect.stringContaining("middle of a message"),
    });
  });

  test("maxOpenStreams refuses the next stream, and counts one that has ended as free", async () => {
    const { address } = await startServer({ limits: { maxOpenStreams: 1 } });
    const held = call(address, STREAM_INFER_PATH);
    held.stream.write(request("echo", "a", [1]));
    await once(held.stream, "data");
    expect(await call(address, STREAM_INFER_PATH).result).toMatchObject({
      code: "RESOURCE_EXHAUSTED",
      details: expect.stringContaining("maxOpenStreams"),
    });
    held.stream.end();
    await held.result;
    const next = call(address, STREAM_INFER_PATH);
    next.stream.end();
    expect((await next.result).code).toBe("OK");
  });

  test("a stopping server tells an idle stream so, and does not wait for it", async () => {
    const { server, address } = await startServer();
    const { stream, result } = call(address, STREAM_INFER_PATH);
    stream.write(request("echo", "a", [1]));
    await once(stream, "data");
    expect(await server.shutdown({ timeoutMs: 30_000 })).toBe(true);
    expect(await result).toMatchObject({ code: "UNAVAILABLE", details: "Server is stopping" });
  });
});

describe("unary calls", () => {
  test("the health probe reports readiness", async () => {
    const { stream, result } = call((await startServer()).address, HEALTH_CHECK_PATH);
    stream.end(frame(new Uint8Array()));
    expect((await result).messages.map((message) => HealthCheckResponse.decode(message).status)).toEqual(["SERVING"]);
  });

  test("the reply is raw, and the connection's window is widened", async () => {
    const { session, stream, result } = call(
      (await startServer({ grpc: { flowControlWindowBytes: 1 << 21 } })).address,
      METHOD_PATHS.infer,
    );
    stream.end(request("echo", "a", [258]));
    expect([...ModelInferResponse.decode((await result).messages[0]!).rawOutputContents[0]!]).toEqual([2, 1, 0, 0]);
    expect(session.remoteSettings.initialWindowSize).toBe(1 << 21);
  });

  test.each([
    ["no message", Buffer.alloc(0)],
    ["two messages", Buffer.concat([request("echo", "", [1]), request("echo", "", [1])])],
    ["bytes that are not protobuf", frame(Uint8Array.of(255))],
  ])("%s is INVALID_ARGUMENT", async (_, bytes) => {
    const { stream, result } = call((await startServer()).address, METHOD_PATHS.infer);
    stream.end(bytes);
    expect((await result).code).toBe("INVALID_ARGUMENT");
  });

  test("a lost connection and a deadline each fire the model's signal", async () => {
    const { address, event } = await startServer();
    const lost = call(address, METHOD_PATHS.infer);
    lost.stream.end(request("gated", "", [1]));
    await event("started 1").promise;
    lost.session.destroy();
    await event("aborted 1").promise;
    const late = call(address, METHOD_PATHS.infer, { "grpc-timeout": "50m" });
    late.stream.end(request("gated", "", [2]));
    expect((await late.result).code).toBe("DEADLINE_EXCEEDED");
  });

  test("a message that inflates past maxDecompressedBytes is refused by name", async () => {
    const { address } = await startServer({ limits: { maxDecompressedBytes: 10_000 } });
    const { stream, result } = call(address, METHOD_PATHS.infer, { "grpc-encoding": "gzip" });
    stream.end(frame(gzipSync(Buffer.alloc(1 << 20))).fill(1, 0, 1));
    expect(await result).toMatchObject({
      code: "RESOURCE_EXHAUSTED",
      details: expect.stringContaining("maxDecompressedBytes"),
    });
  });

  test.each([METHOD_PATHS.infer, STREAM_INFER_PATH])(
    "a sender that stalls inside a message of %s is cut off",
    async (path) => {
      const { stream, result } = call((await startServer({ limits: { receiveTimeoutMs: 40 } })).address, path);
      stream.write(request("echo", "", [1]).subarray(0, 9));
      expect((await result).details).toContain("receiveTimeoutMs");
    },
  );

  test("any error text fits in a trailer", async () => {
    const { server, address } = await startServer();
    server.faults.fail("echo", { code: "ABORTED", message: `\ud800\n${"é".repeat(100_000)}` });
    const { stream, result } = call(address, METHOD_PATHS.infer);
    stream.end(request("echo", "", [1]));
    const { code, details } = await result;
    expect([code, details.endsWith("éé..."), encodeURI(details).length < 8000]).toEqual(["ABORTED", true, true]);
  });
});

test("a port that is taken is an error that names it", async () => {
  const { address } = await startServer();
  const error = await serve({ grpcPort: Number(address.split(":")[1]) }).then(
    (server) => server.close(),
    (thrown: InferenceError) => thrown,
  );
  expect(error?.message).toMatch(new RegExp(`gRPC.*${address.split(":")[1]}.*EADDRINUSE`));
});
