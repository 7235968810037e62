import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { collect, failure, filled, ints, PLACES, type Served, serveModels, valuesOf } from "./harness.js";
import { tensor } from "@x/stub";

const SIZES = [1, 1000, 150_000];

describe.each(PLACES)("a model that runs %s", (place) => {
  let served: Served;
  beforeAll(async () => {
    served = await serveModels(place, ["unary", "borrower", "batch", "steps", "iterate"], { allowMetrics: true });
  });
  afterAll(() => served.server.close());
  const act = (name: string, inputs = ints(1), options = {}) =>
    served.client.infer("unary", inputs, { parameters: { act: name }, ...options });

  test.each([0, ...SIZES])("gets and gives %i elements", async (length) => {
    const X = tensor(Int32Array.from({ length }, (_, index) => index * 7 - 3));
    const { outputs } = await act("echo", { X });
    expect(outputs["Y"]!.shape).toEqual([length]);
    expect(Buffer.from((outputs["Y"]!.data as Int32Array).slice().buffer).equals(Buffer.from(X.data.buffer))).toBe(
      true,
    );
  });

  test("sees its request and its place, and answers with parameters", async () => {
    const parameters = { act: "describe", text: "héllo", big: 2n ** 62n, half: 0.5, flag: false };
    const response = await served.client.infer("unary", ints(), { id: "r1", parameters, timeoutMs: 50_000 });
    expect(response.parameters).toMatchObject({
      ...parameters,
      id: "r1",
      name: "unary",
      version: "1",
      whole: 1,
      outputs: "Y",
    });
    expect(response.parameters["instanceName"]).toMatch(/^unary_0/);
    expect(response.parameters["remainingMs"]).toSatisfy((left: number) => left > 0 && left <= 50_000);
  });

  test("may reuse an output's buffer, and change its inputs", async () => {
    const results = await Promise.all([1, 2, 3].map((x) => act("scratch", ints(x))));
    expect(results.map(valuesOf)).toEqual([[1], [2], [3]]);
    const inputs = ints(4, 5);
    expect(valuesOf(await act("mutate", inputs))).toEqual([-1, -1]);
    expect([...inputs.X.data]).toEqual([4, 5]);
  });

  test.each(SIZES)("may keep an input of %i elements", async (length) => {
    await act("keep", filled(length, 11));
    expect(valuesOf(await act("showKeptArray", filled(length, 22)))).toEqual([11]);
    expect(valuesOf(await act("showKeptTensor", filled(length, 33)))).toEqual(new Array(length).fill(11));
  });

  describe("with borrowInputs", () => {
    const borrow = (name: string, inputs = ints(1)) =>
      served.client.infer("borrower", inputs, { parameters: { act: name } });

    test.each(SIZES)("cannot see another request's bytes in a kept input of %i elements", async (length) => {
      await borrow("keep", filled(length, 11));
      const isEmptied = place === "process" && length === 150_000;
      expect(valuesOf(await borrow("showKeptArray", filled(length, 22)))).toEqual(isEmptied ? [] : [11]);
      expect((await failure(borrow("showKeptTensor"))).message).toMatch(/lent .*clone\(\)/);
    });

    test("cannot see them in an input whose buffer it has transferred, either", async () => {
      for (let round = 0; round < 2; round++) {
        const [transferred] = valuesOf(await borrow("transfer", filled(150_000, 11)));
        expect(valuesOf(await borrow("showKeptArray", filled(150_000, 22)))).toEqual(transferred ? [11] : []);
      }
    });
  });

  test.each([
    ["throwPlain", "INTERNAL", /Failed to process the request\(s\) for model 'unary', message: RangeError: too far/],
    ["throwCoded", "OUT_OF_RANGE", /^X is too large$/],
    ["throwObject", "NOT_FOUND", /^no such key$/],
    ["throwRevoked", "INTERNAL", /'unary', message: a value that has no text/],
    ["throwGetters", "INTERNAL", /'unary', message: a value that has no text/],
    ["throwTraps", "INTERNAL", /'unary', message: a value that has no text/],
    ["returnRevoked", "INTERNAL", /'unary'.*revoked/],
    ["returnGetter", "INTERNAL", /'unary' gave a wrong response/],
    ["freezeData", "INTERNAL", /'unary'.*Cannot freeze/],
    ["nothing", "INTERNAL", /'unary'.*\('Y'\), but got undefined/],
    ["bareTensor", "INTERNAL", /'unary'.*bare tensor/],
    ["wrongType", "INTERNAL", /(?=.*'unary')(?=.*'Y').*FP32/],
    ["wrongShape", "INTERNAL", /(?=.*'unary')(?=.*'Y').*\[2,2\]/],
    ["wrongLength", "INTERNAL", /'unary'.*'Y'.*needs 3 elements/],
    ["wrongValue", "INTERNAL", /'unary'.*(?=.*'Y').*index 1/],
    ["wrongName", "INTERNAL", /'unary'.*'Z'/],
    ["wrongParameter", "INTERNAL", /'unary'.*parameter 'bad'/],
    ["send", "INTERNAL", /'unary'.*decoupled: true/],
    ["reschedule", "INTERNAL", /'unary'.*iterativeSequence/],
  ])("fails only that request on %s", async (name, code, details) => {
    expect(await failure(act(name))).toMatchObject({ code, details: expect.stringMatching(details) });
    expect(valuesOf(await act("echo", ints(9)))).toEqual([9]);
  });

  test.each(["unary", "borrower"])("%s may freeze or empty whatever it is given", async (model) => {
    for (const length of [1, 150_000, 1]) {
      const response = await served.client.infer(model, filled(length, 5), { parameters: { act: "freeze" } });
      expect(valuesOf(response)).toEqual(new Array(length).fill(5));
    }
  });

  test("may leave out an output that the caller did not name", async () => {
    expect((await act("missing")).outputs).toEqual({});
    expect((await failure(act("missing", ints(1), { outputs: ["Y"] }))).message).toContain(
      "'Y' of model 'unary' is missing",
    );
  });

  test("logs a throw with the model's own frames, one to a line", async () => {
    served.journal.lines.length = 0;
    await failure(act("throwPlain"));
    const [first, ...frames] = (await served.journal.take("too far")).split("\n");
    expect(first).toMatch(/^\[unary_0\w*\] execute threw: RangeError: too far$/);
    expect(frames[0]).toMatch(/^ {4}at .*throwPlain.*unary.1.model\.ts:\d+/);
    expect(frames.filter((frame) => /node:internal|packages.runtime/.test(frame))).toEqual([]);
  });

  test("sees the caller's trace context, and so do the models that it calls", async () => {
    const headers = { traceparent: `00-${"ab".repeat(16)}-${"cd".repeat(8)}-01`, tracestate: "vendor=1" };
    expect((await act("trace", ints(), { headers })).parameters).toEqual(headers);
    expect((await act("traceOfCallee", ints(), { headers })).parameters).toEqual(headers);
    expect((await act("trace")).parameters).toEqual({});
  });

  test("sees a cancel on its signal", async () => {
    const controller = new AbortController();
    const outcome = failure(act("wait", ints(), { id: "c", signal: controller.signal }));
    await served.journal.take("waiting c");
    controller.abort();
    expect((await outcome).code).toBe("CANCELLED");
    expect(await served.journal.take("aborted c")).toContain("CANCELLED");
  });

  test("logs on one line and keeps metrics, and a clash fails no request", async () => {
    await act("report");
    await act("report");
    expect(await served.journal.take("lines")).toMatch(/\[unary_0\w*\] two\\nlines 7/);
    await served.journal.take("cannot update metric 'seen_total'");
    const text = await (await fetch(`http://${served.server.metricsAddress}/metrics`)).text();
    expect(text).toMatch(/^seen_total\{.*kind="a".*\} 4$/m);
    expect(text).toMatch(/^level\{.*side="left".*\} 5$/m);
    expect(text).toMatch(/^sizes_bucket\{.*le="10".*\} 2$/m);
  });

  test("decides its readiness, and still answers while it is not ready", async () => {
    const readyAfter = async (ready: boolean | string) => {
      await served.client.infer("unary", ints(), { parameters: { act: "setReady", ready } });
      return served.client.isModelReady("unary");
    };
    expect([await readyAfter(false), await readyAfter("yes"), await readyAfter(true)]).toEqual([false, false, true]);
    await served.journal.take("isReady must return a boolean");
  });

  describe("with executeBatch", () => {
    const batchOf = (...values: number[]) =>
      Promise.all(
        values.map((x) =>
          served.client
            .infer("batch", { X: tensor([[x]], { datatype: "INT32" }) })
            .then(valuesOf, (error: Error) => error.message),
        ),
      );

    test("gets separate requests, and fails them one by one", async () => {
      const outcomes = ["INVALID_ARGUMENT: returned", [7, 4], "NOT_FOUND: rejected", "ABORTED: failed"];
      expect(await batchOf(-1, 7, -2, -3)).toEqual(outcomes);
    });

    test("must give one entry for each request", async () => {
      const message = expect.stringMatching(/'batch'.*each of its 4 requests, but returned 0 entries/);
      expect(await batchOf(0, 1, 2, 3)).toEqual([message, message, message, message]);
    });
  });

  test("has a state object for each sequence, which starts afresh", async () => {
    const step = async (id: number | string, x: number, start = false, end = false) =>
      valuesOf(await served.client.infer("steps", ints(x), { sequence: { id, start, end } }))[0];
    expect([await step(1, 1, true), await step("1", 10, true), await step(1, 2), await step("1", 20)]).toEqual([
      1, 10, 3, 30,
    ]);
    expect([await step(1, 3, false, true), await step(1, 5, true, true), await step("1", 7, true, true)]).toEqual([
      6, 5, 7,
    ]);
  });

  test("reschedules a request until it is done", async () => {
    const streams = [ints(1, 2, 3), ints(9, 8)].map((inputs) => collect(served.client.inferStream("iterate", inputs)));
    expect(await Promise.all(streams)).toEqual([
      [1, 2, 3],
      [9, 8],
    ]);
  });
});
