import { once } from "node:events";
import { encodeInferResponse } from "@x/protocol/grpc";
import { expect, test, vi } from "vitest";
import {
  onEachChannel,
  echoOf,
  failure,
  first,
  frame,
  ints,
  requestIn,
  scripted,
  type ScriptedCall,
  startServer,
} from "./support.js";

const reuseStreams = true;

function triton(call: ScriptedCall, message: Buffer): unknown {
  if (call.method === "ModelConfig") return call.answerConfig();
  const request = requestIn(message);
  return call.method === "ModelInfer"
    ? call.write(frame(encodeInferResponse(echoOf(request)))).end()
    : call.reply(request, { final: true });
}

onEachChannel((connect) => {
  test("calls share one stream, which is half-closed once it is idle", async () => {
    vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
    try {
      const peer = await scripted(triton);
      const client = connect(peer.address, { reuseStreams, headers: { authorization: "same" } });
      for (let value = 0; value < 5; value++) expect(first(await client.infer("m", ints(value)))).toBe(value);
      expect(peer.methods()).toEqual(["ModelConfig", "ModelStreamInfer"]);
      vi.advanceTimersByTime(200);
      await once(peer.calls[1]!.stream, "end");
    } finally {
      vi.useRealTimers();
    }
  });

  test("500 calls at once each get their own answer, equal to a unary call's", async () => {
    const { address } = await startServer();
    const client = connect(address, { reuseStreams });
    const values = Array.from({ length: 500 }, (_, index) => index);
    expect((await Promise.all(values.map((value) => client.infer("echo", ints(value))))).map(first)).toEqual(values);
    expect(await client.infer("echo", ints(1), { id: "x" })).toEqual(
      await connect(address).infer("echo", ints(1), { id: "x" }),
    );
  });

  test("errors have a unary call's codes and text, and a decoupled model is still refused", async () => {
    const { server, address } = await startServer();
    server.faults.fail("gated", { code: "ABORTED", message: "as asked" });
    const [reusing, unary] = [connect(address, { reuseStreams }), connect(address)];
    for (const [model, inputs] of [
      ["absent", ints(1)],
      ["echo", { OTHER: ints(1).IN }],
      ["gated", ints(1)],
      ["repeat", ints(1)],
    ] as const) {
      const { message, delivery } = await failure(unary.infer(model, inputs));
      expect(await failure(reusing.infer(model, inputs))).toMatchObject({ message, delivery });
    }
    expect(first(await reusing.infer("echo", ints(2)))).toBe(2);
  });

  test("an abort cancels that call on the server, and no other", async () => {
    const { address, event } = await startServer();
    const client = connect(address, { reuseStreams });
    const controller = new AbortController();
    const aborted = failure(client.infer("gated", ints(1), { signal: controller.signal }));
    const other = client.infer("gated", ints(2));
    await Promise.all([event("started 1").promise, event("started 2").promise]);
    controller.abort();
    await event("aborted 1").promise;
    event("release").resolve();
    expect([(await aborted).code, first(await other)]).toEqual(["CANCELLED", 2]);
    expect(first(await client.infer("gated", ints(3)))).toBe(3);
  });

  test("a call's own headers go on a unary call, and a new token on a new stream", async () => {
    const peer = await scripted(triton);
    let token = "old";
    const client = connect(peer.address, { reuseStreams, headers: () => ({ token }) });
    await client.infer("m", ints(1));
    await client.infer("m", ints(1), { headers: { own: "1" } });
    token = "new";
    for (let count = 0; count < 2; count++) await client.infer("m", ints(1));
    expect(peer.calls.slice(1).map(({ method, headers }) => [method, headers["token"], headers["own"]])).toEqual([
      ["ModelStreamInfer", "old", undefined],
      ["ModelInfer", "old", "1"],
      ["ModelInfer", "new", undefined],
      ["ModelStreamInfer", "new", undefined],
    ]);
  });

  test.each([
    ["ModelConfig", ["ModelConfig", "ModelInfer", "ModelInfer"]],
    ["ModelStreamInfer", ["ModelConfig", "ModelStreamInfer", "ModelInfer", "ModelInfer"]],
  ])("a server without %s gets unary calls, and is asked once", async (missing, methods) => {
    const peer = await scripted((call, message) => (call.method === missing ? call.end(12) : triton(call, message)));
    const client = connect(peer.address, { reuseStreams });
    for (const value of [1, 2]) expect(first(await client.infer("m", ints(value)))).toBe(value);
    expect(peer.methods()).toEqual(methods);
  });

  test("a model's own UNIMPLEMENTED is not taken for a missing method, so nothing runs twice", async () => {
    const peer = await scripted((call, message) =>
      call.method === "ModelStreamInfer" ? call.end(12, "no such mode") : triton(call, message),
    );
    expect((await failure(connect(peer.address, { reuseStreams }).infer("m", ints(1)))).details).toBe("no such mode");
    expect(peer.methods()).toEqual(["ModelConfig", "ModelStreamInfer"]);
  });

  test("a model that has become decoupled is refused, not cut to its first response", async () => {
    const peer = await scripted((call, message) =>
      call.method === "ModelStreamInfer" ? call.reply(requestIn(message), { final: false }) : triton(call, message),
    );
    expect(await failure(connect(peer.address, { reuseStreams }).infer("m", ints(1)))).toMatchObject({
      code: "UNIMPLEMENTED",
    });
  });

  test("a server at its limit of streams still answers", async () => {
    const { address } = await startServer({ limits: { maxOpenStreams: 1 } });
    const client = connect(address, { reuseStreams });
    expect((await Promise.all([1, 2, 3, 4].map((value) => client.infer("echo", ints(value))))).map(first)).toEqual([
      1, 2, 3, 4,
    ]);
  });
});
