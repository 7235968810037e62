import { InferenceError, type InferRequest } from "@x/protocol";
import { encodeInferResponse, encodeStreamReply } from "@x/protocol/grpc";
import { ModelConfigRequest } from "@x/protocol/messages";
import { describe, expect, test } from "vitest";
import type { GrpcClient } from "../src/index.js";
import {
  onEachChannel,
  echoOf,
  first,
  frame,
  ints,
  outcome,
  requestIn,
  scripted,
  type ScriptedCall,
  startServer,
} from "./support.js";

const error = (fields: object) => expect.objectContaining({ name: "InferenceError", ...fields });
const upTo = (count: number) => Array.from({ length: count }, (_, index) => index);

onEachChannel((connect) => {
  describe.each<
    [
      string,
      (client: GrpcClient, model: string, inputs: ReturnType<typeof ints>) => ReturnType<GrpcClient["inferStream"]>,
    ]
  >([
    ["inferStream", (client, model, inputs) => client.inferStream(model, inputs)],
    ["openStream", (client, model, inputs) => client.openStream().send(model, inputs)],
  ])("%s", (_, run) => {
    test("the loop sees 0, 1 and 5 responses, and a plain model's one", async () => {
      const client = connect((await startServer()).address);
      for (const count of [0, 1, 5])
        expect(await outcome(run(client, "repeat", ints(...upTo(count))))).toEqual(upTo(count));
      expect(await outcome(run(client, "echo", ints(7)))).toEqual([7]);
    });

    test("a failure comes after the responses before it, with its code", async () => {
      const client = connect((await startServer()).address);
      expect(await outcome(run(client, "repeat", ints(...upTo(300), -1)))).toEqual([
        ...upTo(300),
        error({ code: "INTERNAL" }),
      ]);
      expect(await outcome(run(client, "absent", ints()))).toEqual([error({ code: "NOT_FOUND" })]);
    });

    test.each<[string, (call: ScriptedCall, request: InferRequest) => unknown, unknown[]]>([
      ["the final flag on the last response", (call, request) => call.reply(request, { final: true }), [1, 1]],
      ["an OK status with no final flag", (call) => call.end(), [1, error({ code: "UNAVAILABLE" })]],
      [
        "half a message, then OK",
        (call, request) => call.write(frame(encodeStreamReply(echoOf(request), { final: true })).subarray(0, -1)).end(),
        [1, error({})],
      ],
      [
        "a message that is not protobuf",
        (call) => call.write(frame(Uint8Array.of(0x12, 9))),
        [1, error({ code: "INTERNAL" })],
      ],
      [
        "a cut connection",
        (call) => call.stream.session!.destroy(),
        [1, error({ code: "UNAVAILABLE", delivery: "unknown" })],
      ],
      ["an error status", (call) => call.end(10, "stop"), [1, error({ code: "ABORTED" })]],
      [
        "an error that is not final",
        (call, request) => call.reply(request, { final: false, error: new InferenceError("INTERNAL", "odd") }),
        [1, error({ details: "odd" })],
      ],
    ])("after one response, %s", async (_, script, expected) => {
      let go = (): unknown => undefined;
      const peer = await scripted((call, message) => {
        call.reply(requestIn(message), { final: false });
        go = () => script(call, requestIn(message));
      });
      const responses = run(connect(peer.address), "m", ints(1));
      const head = first((await responses.next()).value!);
      go();
      expect([head, ...(await outcome(responses))]).toEqual(expected);
    });

    test("MLServer's bare replies end with the call, but a call with no reply is no normal end", async () => {
      const peer = await scripted((call, message) => {
        const request = requestIn(message);
        for (let left = Number(request.inputs["IN"]!.data[0]); left > 0; left--)
          call.write(frame(encodeInferResponse(echoOf(request))));
        call.end();
      });
      expect(await outcome(run(connect(peer.address), "m", ints(2)))).toEqual([2, 2]);
      expect(await outcome(run(connect(peer.address), "m", ints(0)))).toEqual([error({ code: "UNAVAILABLE" })]);
    });
  });

  describe("inferStream", () => {
    test("leaving one loop cancels its model, and the client goes on", async () => {
      const { address, event } = await startServer();
      const client = connect(address);
      for await (const response of client.inferStream("repeat", ints(1, -2))) if (first(response) === 1) break;
      await event("aborted").promise;
      expect(await outcome(client.inferStream("repeat", ints(3, 4)))).toEqual([3, 4]);
    });

    test("a stalled reader holds back its model and no other call, and then gets everything", async () => {
      const { address, sent } = await startServer();
      const client = connect(address);
      const responses = client.inferStream("flood", ints(400));
      await responses.next();
      // The same work, begun later on the same connection, takes as long as the stalled model would if nothing held it.
      expect(await outcome(client.inferStream("flood", ints(400)))).toEqual(upTo(400));
      expect(sent.count - 400).toBeLessThan(200);
      expect(await outcome(responses)).toEqual(upTo(400).slice(1));
    });
  });

  describe("openStream", () => {
    test("B of A, B and C fails alone, with its id", async () => {
      const stream = connect((await startServer()).address).openStream();
      const sent = [
        stream.send("repeat", ints(1, 2), { id: "A" }),
        stream.send("repeat", ints(3, -1), { id: "B" }),
        stream.send("echo", ints(4), { id: "C" }),
      ];
      await stream.end();
      expect(await Promise.all(sent.map(outcome))).toEqual([
        [1, 2],
        [3, error({ requestId: "B", code: "INTERNAL" })],
        [4],
      ]);
    });

    test("requests with the same id, or none, each get their own responses and their own id back", async () => {
      const stream = connect((await startServer()).address).openStream();
      const ids = ["a", "a", "", "", "#1", "a#1"];
      const results = await Promise.all(
        ids.map((id, index) => stream.send("echo", ints(index), { id })).map((sent) => sent.next()),
      );
      expect(results.map(({ value }) => [value!.id, first(value!)])).toEqual(ids.map((id, index) => [id, index]));
    });

    test("decoupled and other models never have requests open on one call, which would crash Triton", async () => {
      const isDecoupled = (model: string) => model.startsWith("llm");
      const seen: [ScriptedCall, InferRequest][] = [];
      const peer = await scripted((call, message) => {
        if (call.method === "ModelConfig")
          return call.answerConfig(isDecoupled(ModelConfigRequest.decode(message).name));
        if (seen.push([call, requestIn(message)]) < 5) return undefined;
        for (const [each, request] of seen) each.reply(request, { final: true });
        return undefined;
      });
      const stream = connect(peer.address).openStream();
      const models = ["llm", "a", "b", "llm2", "a"];
      const results = await Promise.all(models.map((model, index) => outcome(stream.send(model, ints(index)))));
      expect(results.flat()).toEqual([0, 1, 2, 3, 4]);
      expect(seen.map(([call, { model }]) => [model, call === seen[0]![0]])).toEqual(
        models.map((model) => [model, isDecoupled(model)]),
      );
      expect(peer.methods().filter((method) => method === "ModelStreamInfer")).toHaveLength(2);
    });

    test("a stopping server finishes a decoupled request after it has ended the other models' call", async () => {
      const { server, address, event } = await startServer();
      const stream = connect(address).openStream();
      const open = stream.send("repeat", ints(1, -2, 3));
      await open.next();
      expect(await outcome(stream.send("echo", ints(4)))).toEqual([4]);
      const stopped = server.shutdown({ timeoutMs: 30_000 });
      expect(await outcome(stream.send("echo", ints(5)))).toEqual([error({ code: "UNAVAILABLE" })]);
      event("aborted").resolve();
      expect([await outcome(open), await stopped]).toEqual([[-2, 3], true]);
    });

    test("pipe carries a source that reuses its buffer", async () => {
      const inputs = ints(...upTo(1000));
      function* source() {
        for (let index = 0; index < 200; index++) yield { model: "echo", inputs: (inputs.IN.data.fill(index), inputs) };
      }
      const seen: unknown[] = [];
      for await (const { response } of connect((await startServer()).address)
        .openStream()
        .pipe(source()))
        seen.push(first(response!));
      expect(seen).toEqual(upTo(200));
    });

    test("cancel stops the models and fails every open request", async () => {
      const { address, event } = await startServer();
      const stream = connect(address).openStream();
      const sent = [1, 2].map((value) => outcome(stream.send("gated", ints(value))));
      await event("started 2").promise;
      stream.cancel();
      await Promise.all([event("aborted 1").promise, event("aborted 2").promise]);
      expect(await Promise.all(sent)).toEqual([[error({ code: "CANCELLED" })], [error({ code: "CANCELLED" })]]);
    });

    test("an aborted request's late reply disturbs nobody", async () => {
      const { address, event } = await startServer();
      const stream = connect(address).openStream();
      const controller = new AbortController();
      const aborted = outcome(stream.send("gated", ints(1), { signal: controller.signal }));
      await event("started 1").promise;
      controller.abort();
      expect(await aborted).toEqual([error({ code: "CANCELLED" })]);
      event("release").resolve();
      expect(await outcome(stream.send("echo", ints(2)))).toEqual([2]);
    });

    test("a reader that stalls past the cap fails alone, after what had arrived", async () => {
      const { address, event } = await startServer();
      const stream = connect(address, { limits: { maxStreamBufferBytes: 1 << 20 } }).openStream();
      const stalled = stream.send("flood", ints(200));
      await event("flooded").promise;
      expect(await outcome(stream.send("echo", ints(5)))).toEqual([5]);
      const seen = await outcome(stalled);
      expect(seen.pop()).toEqual(
        error({ code: "RESOURCE_EXHAUSTED", message: expect.stringContaining("maxStreamBufferBytes") }),
      );
      expect(seen).toEqual(upTo(seen.length));
    });

    test("a reply for no open request fails the stream rather than reaching the wrong one", async () => {
      const peer = await scripted((call, message) =>
        call.reply({ ...requestIn(message), id: "other" }, { final: true }),
      );
      expect(await outcome(connect(peer.address).openStream().send("m", ints(1)))).toEqual([
        error({ message: expect.stringContaining("'other'") }),
      ]);
    });

    test("a stopping server finishes the open request, and does not wait for the idle stream", async () => {
      const { server, address, event } = await startServer();
      const stream = connect(address).openStream();
      const open = outcome(stream.send("gated", ints(1)));
      await event("started 1").promise;
      const stopped = server.shutdown({ timeoutMs: 30_000 });
      event("release").resolve();
      expect([await open, await stopped]).toEqual([[1], true]);
      expect(await outcome(stream.send("echo", ints(2)))).toEqual([error({ code: "UNAVAILABLE" })]);
    });
  });
});
