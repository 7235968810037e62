import { once } from "node:events";
import type { Span, SpanSource } from "@x/protocol";
import { InferenceClient } from "@x/client";
import { HttpClient } from "@x/http";
import { defineModel, InferenceError } from "@x/stub";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { collect, failure, filled, ints, Journal, PLACES, type Served, serveModels, valuesOf } from "./harness.js";

const tensors = {
  inputs: { X: { datatype: "INT32", dims: [-1] } },
  outputs: { Y: { datatype: "INT32", dims: [-1] } },
} as const;
const seen = new Journal();
const double = defineModel({ ...tensors, execute: ({ inputs }) => ({ Y: inputs.X.data.map((x) => 2 * x) }) });
const models = {
  double,
  spare: double,
  refuse: defineModel({ ...tensors, execute: () => Promise.reject(new InferenceError("OUT_OF_RANGE", "no")) }),
  hold: defineModel({
    ...tensors,
    concurrency: 4,
    async execute(_, { signal, remainingMs }) {
      seen.info(`holding ${remainingMs}`);
      await once(signal, "abort");
      seen.info("released");
    },
  }),
  count: defineModel({
    ...tensors,
    decoupled: true,
    *execute({ inputs }, { signal }) {
      try {
        for (let Y = 0; Y < inputs.X.data[0]!; Y++) yield { Y };
      } finally {
        if (signal.aborted) seen.info("count was cancelled");
      }
    },
  }),
};

describe.each(PLACES)("the calls of a model that runs %s", (place) => {
  const steps: { name: string; depth: number; processId: number | undefined }[] = [];
  const span = (depth: number): Span => ({
    traceparent: "",
    child: () => span(depth + 1),
    record: (name, _start, _end, _facts, processId) => steps.push({ name, depth, processId }),
    end: () => undefined,
  });
  const tracer: SpanSource = { startSpan: () => span(0) };
  let served: Served;
  beforeAll(async () => {
    served = await serveModels(place, ["unary", "stream"], { models, tracer, allowHttp: true });
  });
  afterAll(() => served.server.close());
  const act = (
    parameters: Record<string, string | number>,
    inputs = ints(1),
    options = {},
    client: InferenceClient = served.client,
  ) => client.infer("unary", inputs, { parameters, ...options });

  test.each([3, 150_000])("carry %i elements there and back", async (length) => {
    for (const name of ["call", "callInto"]) {
      const values = valuesOf(await act({ act: name, target: "double" }, filled(length, 21)));
      expect([values.length, ...new Set(values)]).toEqual([length, 42]);
    }
  });

  test("may be made all at once", async () => {
    const values = Array.from({ length: 200 }, (_, index) => index);
    expect(valuesOf(await act({ act: "callMany" }, ints(...values)))).toEqual(values.map((x) => 2 * x));
  });

  test("read a stream longer than its window, or leave it early", async () => {
    const all = valuesOf(await act({ act: "callStream", target: "count" }, ints(1000)));
    expect(all).toEqual(Array.from({ length: 1000 }, (_, index) => index));
    expect(valuesOf(await act({ act: "callStream", target: "count", limit: 2 }, ints(1e9)))).toEqual([0, 1]);
    await seen.take("count was cancelled");
  });

  test("work in a decoupled model", async () => {
    expect(await collect(served.client.inferStream("stream", ints(4), { parameters: { act: "relay" } }))).toEqual([
      0, 2, 4, 6,
    ]);
  });

  test.each([
    ["refuse", "OUT_OF_RANGE", /^in model 'unary', no$/],
    ["nowhere", "NOT_FOUND", /^in model 'unary', Request for unknown model: 'nowhere'/],
    ["count", "UNIMPLEMENTED", /inferStream/],
  ])("pass on the failure of %s with its code", async (target, code, details) => {
    expect(await failure(act({ act: "call", target }))).toMatchObject({
      code,
      details: expect.stringMatching(details),
    });
  });

  test("are refused when they would wait for their own instance", async () => {
    expect((await failure(act({ act: "call", target: "unary" }))).message).toMatch(/unary.*->.*unary/);
  });

  test("inherit the deadline and the cancellation", async () => {
    const controller = new AbortController();
    const outcome = failure(
      act({ act: "call", target: "hold" }, ints(), { signal: controller.signal, timeoutMs: 50_000 }),
    );
    expect(Number((await seen.take("holding")).split(" ")[1])).toSatisfy((left: number) => left > 0 && left <= 50_000);
    controller.abort();
    expect((await outcome).code).toBe("CANCELLED");
    await seen.take("released");
  });

  test("are cancelled when their request ends, with no unhandled rejection", async () => {
    await act({ act: "abandon" });
    for (const event of ["holding", "released"].flatMap((each) => [each, each, each])) await seen.take(event);
    expect(await served.journal.take("abandoned:")).toContain("ended while this call was pending");
    await act({ act: "echo" });
    expect(served.journal.lines.filter((line) => line.includes("nothing handled"))).toEqual([]);
  });

  test("are refused after their request has ended", async () => {
    await act({ act: "keep" });
    expect((await failure(act({ act: "useKeptClient" }))).message).toMatch(
      /FAILED_PRECONDITION.*after its request had ended/,
    );
  });

  test("load and unload models", async () => {
    expect(valuesOf(await act({ act: "control" }))).toEqual([0, 1]);
  });

  test("join the request's trace, under the model's process", async () => {
    const [processId] = valuesOf(await act({ act: "pid" }));
    await using client = new HttpClient(served.server.httpAddress);
    steps.length = 0;
    await act({ act: "call", target: "double" }, ints(1), {}, client);
    expect(steps.filter((step) => step.processId !== undefined)).toEqual([
      { name: "execute", depth: 1, processId: process.pid },
      { name: "call", depth: 0, processId },
      { name: "execute", depth: 0, processId },
    ]);
  });

  test("are refused in initialize and finalize, whose throw is only logged", async () => {
    expect(await served.journal.take("initialize:")).toMatch(/made a call from initialize/);
    await served.server.close();
    expect(await served.journal.take("finalize:")).toMatch(/made a call from finalize/);
    await served.journal.take("finalize failed");
  });
});
