import { setImmediate as tick } from "node:timers/promises";
import { deferred } from "@x/protocol/internal";
import { SystemRegion } from "@x/shm";
import { defineModel, double, serve, tensor } from "@x/stub";
import { describe, expect, it } from "vitest";
import { classify } from "../../src/core/classification.js";
import {
  collect,
  connect,
  echo,
  failure,
  gated,
  inputs,
  outputs,
  start,
  through,
  transports,
  writeTree,
  x,
} from "./support.js";

const pair = { datatype: "INT32", dims: [2] } as const;
const add = defineModel({
  maxBatchSize: 4,
  inputs: { A: pair, B: pair },
  outputs: { SUM: pair, FIRST: pair },
  execute: ({ inputs: { A, B } }) => ({ SUM: A.data.map((value, index) => value + B.data[index]!), FIRST: A }),
});
const ints = (...shape: number[]) => tensor(new Int32Array(shape.reduce((a, b) => a * b, 1)).fill(1), { shape });

it("a test starts a server with one model on a free port", async () => {
  await using server = await serve({ models: { echo } });
  expect(server.httpAddress).toMatch(/^127\.0\.0\.1:\d+$/);
  expect(server.grpcAddress).toMatch(/^127\.0\.0\.1:\d+$/);
  for (const transport of transports) {
    const response = await connect(server, transport).infer("echo", x(1, 2), { id: "a" });
    expect(response).toEqual({ model: "echo", version: "1", id: "a", parameters: {}, outputs: { Y: x(1, 2).X } });
  }
});

describe.each(transports)("over %s", (transport) => {
  it("refuses a wrong request with Triton's code and phrase", async () => {
    const client = connect(await start({ models: { add } }), transport);
    const [A, B] = [ints(1, 2), ints(1, 2)];
    const cases = [
      [
        { A },
        "expected 2 inputs but got 1 inputs for model 'add'. Got input(s) ['A'], but missing required input(s) ['B']",
      ],
      [{ A, b: B }, "unexpected inference input 'b' for model 'add'; did you mean 'B'?"],
      [{ A, constructor: B }, "unexpected inference input 'constructor'"],
      [{ A, B: ints(2, 2) }, "input 'B' batch size does not match other inputs"],
      [{ A: ints(5, 2), B: ints(5, 2) }, "inference request batch-size must be <= 4 for 'add'"],
      [{ A: ints(), B }, "input 'A' has no shape but model requires batch dimension"],
      [{ A: ints(1, 3), B }, "unexpected shape for input 'A' for model 'add'. Expected [-1,2], got [1,3]"],
      [
        { A: tensor([[1, 2]], { datatype: "FP32" }), B },
        "input 'A' data-type is 'FP32', but model 'add' expects 'INT32'",
      ],
    ] as const;
    for (const [given, phrase] of cases) {
      const error = await failure(client.infer("add", given, { id: "r" }));
      expect([error.code, error.details]).toEqual(["INVALID_ARGUMENT", expect.stringContaining(phrase)]);
      expect(error.details).toMatch(/^\[request id: r\] /);
    }
    await expect(client.infer("add", { A, B }, { outputs: ["NO"] })).rejects.toThrow(
      "unexpected inference output 'NO'",
    );
    expect(await failure(client.infer("ad", { A, B }))).toMatchObject({
      code: "NOT_FOUND",
      details: "Request for unknown model: 'ad' is not found; did you mean 'add'?",
    });
    await expect(client.infer("add", { A, B }, { version: "2" })).rejects.toThrow("'add' version 2 is not found");
    expect(Object.keys((await client.infer("add", { A, B }, { outputs: ["FIRST"] })).outputs)).toEqual(["FIRST"]);
  });

  it("fires the model's signal at the deadline", async () => {
    const slow = gated();
    const client = connect(await start({ models: { slow: slow.model } }), transport);
    await client.isServerLive();
    const controller = new AbortController();
    const call = failure(client.infer("slow", x(1), { signal: controller.signal }));
    await slow.started;
    expect((await failure(client.infer("slow", x(1), { timeoutMs: 30 }))).code).toBe("DEADLINE_EXCEEDED");
    controller.abort();
    expect((await call).code).toBe("CANCELLED");
    await slow.aborted;
    slow.release();
  });

  it("reads and writes a client's shared memory", async () => {
    const server = await start({ models: { echo }, allowClientShm: true, record: true });
    const client = connect(server, transport);
    const region = SystemRegion.create({ byteSize: 64 });
    await region.register(client);
    const X = region.tensor("INT32", [2]);
    X.data.set([7, 8]);
    const response = await client.infer("echo", { X }, { outputs: { Y: { into: region.slice(32, 8) } } });
    expect([...response.outputs["Y"]!.data]).toEqual([7, 8]);
    expect([...new Int32Array(region.buffer, 32, 2)]).toEqual([7, 8]);
    expect([...server.requests[0]!.inputs["X"]!.data]).toEqual([7, 8]);
    await expect(client.infer("echo", { X }, { outputs: { Y: { into: region.slice(32, 4) } } })).rejects.toThrow(
      "at least 8 bytes",
    );
    await region.close();
    expect(await client.getSystemSharedMemoryStatus()).toEqual([]);
  });
});

it("counts a required input as missing even when an optional one makes up the number", async () => {
  const model = { ...echo, inputs: { ...inputs, O: { ...inputs.X, optional: true } } };
  const { client } = await start({ models: { model } });
  await expect(client.infer("model", { O: x(1).X })).rejects.toThrow("missing required input(s) ['X']");
  expect((await client.infer("model", x(1))).outputs).toEqual({ Y: x(1).X });
});

it.each([
  [{}, "output 'Y' of model 'bad' is missing"],
  [
    { Y: tensor(Float32Array.of(1, 2), { shape: [1, 2] }) },
    "output 'Y' of model 'bad' is FP32, but its config says INT32",
  ],
  [{ Y: ints(1, 3) }, "has shape [1,3], but its config and the request require [1,2]"],
  [{ Y: ints(2, 2) }, "has shape [2,2], but its config and the request require [1,2]"],
  [{ Y: ints(1, 2), y: ints(1, 2) }, "output 'y' of model 'bad' is not declared; did you mean 'Y'?"],
])("names the model and the tensor of wrong outputs %#", async (given, phrase) => {
  const bad = { maxBatchSize: 2, inputs: { X: pair }, outputs: { Y: pair }, execute: () => given };
  const { client } = await start({ models: { bad } });
  const error = await failure(client.infer("bad", { X: ints(1, 2) }, { outputs: ["Y"] }));
  expect([error.code, error.details]).toEqual(["INTERNAL", expect.stringContaining(phrase)]);
});

it("shows clients dims and the model its reshape", async () => {
  let seen: number[] = [];
  const shaped = { datatype: "INT32", dims: [-1, 4], reshape: [-1, 2, 2] } as const;
  const model = defineModel({
    maxBatchSize: 2,
    inputs: { X: shaped },
    outputs: { Y: shaped },
    execute: ({ inputs: { X } }) => ((seen = X.shape), { Y: X }),
  });
  const { client } = await start({ models: { model } });
  expect((await client.infer("model", { X: ints(2, 3, 4) })).outputs["Y"]!.shape).toEqual([2, 3, 4]);
  expect(seen).toEqual([2, 3, 2, 2]);
  expect((await client.getModelMetadata("model")).inputs).toEqual([
    { name: "X", datatype: "INT32", shape: [-1, -1, 4] },
  ]);
});

it("keeps a tensor or a model called __proto__ as text", async () => {
  const named = <T>(value: T): Record<string, T> => Object.fromEntries([["__proto__", value]]);
  const model = {
    inputs: named(inputs.X),
    outputs: named(outputs.Y),
    execute: (request: { inputs: object }) => ({ ...request.inputs }),
  };
  const { client } = await start({ models: named(model) });
  expect(Object.entries((await client.infer("__proto__", named(x(3).X))).outputs)).toEqual([["__proto__", x(3).X]]);
});

describe("classification", () => {
  it("writes scores as Triton does", () => {
    const scores = tensor(Float32Array.of(0.0078125, 0.0234375, -1e-9, 3e38, NaN, -Infinity));
    expect(classify("Y", scores, 9, false, ["ant", "", "c:t"]).strings()).toEqual([
      "300000000549775575777803994281145270272.000000:3",
      "0.023438:1",
      "0.007812:0:ant",
      "-0.000000:2:c:t",
      "-inf:5",
      "nan:4",
    ]);
  });

  it("finds the best of each row for any count", () => {
    const rows = [0, 1].map((row) => Array.from({ length: 50 }, (_, index) => (index * 37 + row * 11) % 23));
    for (const count of [1, 2, 7, 50]) {
      const best = rows.map((row) =>
        [...row.entries()]
          .sort((a, b) => b[1] - a[1])
          .slice(0, count)
          .map(([index, score]) => `${score}:${index}`),
      );
      expect(classify("Y", tensor(rows, { datatype: "INT64" }), count, true).toArray()).toEqual(best);
    }
  });

  it("uses a label file, which an ensemble inherits, and refuses a type without an order", async () => {
    const labelFilename = `${writeTree({ "labels.txt": "zero\r\none\r\n" })}/labels.txt`;
    const scores = { ...echo, outputs: { Y: { ...outputs.Y, labelFilename } } };
    const text = { inputs, outputs: { Y: { datatype: "BYTES", dims: [1] } }, execute: () => ({ Y: ["a"] }) };
    const { client } = await start({ models: { scores, outer: through("scores"), text } });
    const options = { outputs: { Y: { classification: 2 } } };
    for (const model of ["scores", "outer"]) {
      expect((await client.infer(model, x(3, 9, 1), options)).outputs["Y"]!.strings()).toEqual(["9:1:one", "3:0:zero"]);
    }
    await expect(client.infer("text", x(1), options)).rejects.toThrow("unsupported type 'BYTES'");
  });
});

describe("streams", () => {
  it("holds a model back while its reader stalls, and cancels it when the reader leaves", async () => {
    let sent = 0;
    const ended = deferred();
    const endless = defineModel({
      inputs,
      outputs,
      decoupled: true,
      *execute() {
        try {
          for (;;) yield { Y: [sent++] };
        } finally {
          ended.resolve();
        }
      },
    });
    const { client } = await start({ models: { endless, outer: through("endless") } });
    for await (const response of client.inferStream("endless", x(1))) {
      for (let turn = 0; turn < 200; turn++) await tick();
      expect(response.outputs["Y"]!.data[0]).toBe(0);
      expect(sent).toBeLessThan(100);
      break;
    }
    await ended.promise;
    expect((await client.getModelConfig("outer")).modelTransactionPolicy).toEqual({ decoupled: true });
    expect(await failure(client.infer("endless", x(1)))).toMatchObject({
      code: "UNIMPLEMENTED",
      details: expect.stringContaining("inferStream"),
    });
  });

  it("gives an ordinary model's response as a stream of one", async () => {
    const { client } = await start({ models: { echo } });
    expect(await collect(client.inferStream("echo", x(4)))).toMatchObject([{ outputs: { Y: x(4).X } }]);
    await expect(collect(client.inferStream("none", x(4)))).rejects.toMatchObject({ code: "NOT_FOUND" });
  });
});

describe("in memory", () => {
  it("shares no buffer between the caller, the model and other callers", async () => {
    const doubling = defineModel({
      maxBatchSize: 2,
      inputs,
      outputs,
      config: { dynamicBatching: { maxQueueDelayMicroseconds: 60_000_000 } },
      execute({ inputs: { X } }) {
        X.data.forEach((value, index) => (X.data[index] = value * 2));
        return { Y: X };
      },
    });
    const { client } = await start({ models: { doubling } });
    const given = [ints(1, 2), ints(1, 2)];
    const into = new Int32Array(3);
    const [first, second] = await Promise.all([
      client.infer("doubling", { X: given[0]! }),
      client.infer("doubling", { X: given[1]! }, { outputs: { Y: { into } } }),
    ]);
    expect(given).toEqual([ints(1, 2), ints(1, 2)]);
    expect([...new Int32Array((first.outputs["Y"]!.data as Int32Array).buffer)]).toEqual([2, 2]);
    expect([...into]).toEqual([2, 2, 0]);
    expect((second.outputs["Y"]!.data as Int32Array).buffer).toBe(into.buffer);
  });

  it("gives parameters as the wires do, and keeps their limits", async () => {
    const model = defineModel({
      inputs,
      outputs,
      execute: ({ parameters }, { respond }) => respond({ Y: [1] }, { parameters: { ...parameters, d: double(2) } }),
    });
    const server = await start({ models: { model }, limits: { maxMessageBytes: 4096 } });
    const parameters = { small: 5n, large: 2n ** 60n, whole: double(1), text: "t" };
    for (const transport of transports) {
      const client = connect(server, transport);
      expect((await client.infer("model", x(1), { parameters })).parameters).toEqual({
        small: 5,
        large: 2n ** 60n,
        whole: 1,
        text: "t",
        d: 2,
      });
    }
    await expect(server.client.infer("model", { X: ints(2000) })).rejects.toThrow("limits.maxMessageBytes");
    (await server.client.getModelConfig("model")).input.length = 0;
    expect((await server.client.getModelConfig("model")).input).toHaveLength(1);
  });
});

it("answers from the response cache, but not for another shape or after a reload", async () => {
  let runs = 0;
  const model = {
    inputs: { X: { datatype: "INT32", dims: [-1, -1] } },
    outputs,
    config: { responseCache: { enable: true } },
    execute: () => ({ Y: [++runs] }),
  };
  const { client } = await start({ models: { model }, cacheBytes: 1 << 20, modelControlMode: "explicit" });
  const run = async (X = ints(1, 2)) => (await client.infer("model", { X })).outputs["Y"]!.data[0];
  expect([await run(), await run(), await run(ints(2, 1))]).toEqual([1, 1, 2]);
  expect((await client.getInferenceStatistics("model")).modelStats[0]).toMatchObject({
    inferenceCount: 2n,
    inferenceStats: { success: { count: 3n }, cacheHit: { count: 1n }, cacheMiss: { count: 2n } },
  });
  await client.unloadModel("model");
  await client.loadModel("model");
  expect(await run()).toBe(3);
});

it.each(["http", "grpc"] as const)("forwards matching %s headers as parameters", async (transport) => {
  const server = await start({
    models: { echo },
    record: true,
    [`${transport}HeaderForwardPattern`]: "^X-TEAM|^priority",
  });
  const headers = { "x-team-id": "7", other: "8" };
  await connect(server, transport).infer("echo", x(1), { headers });
  await connect(server, transport === "http" ? "grpc" : "http").infer("echo", x(1), { headers });
  expect(server.requests.map(({ parameters }) => parameters)).toEqual([{ "x-team-id": "7" }, {}]);
  await expect(connect(server, transport).infer("echo", x(1), { headers: { priority: "1" } })).rejects.toThrow(
    "reserved",
  );
});

it("does not let a model's own failed call sound like a request that never ran", async () => {
  const caller = defineModel({
    inputs,
    outputs,
    execute: async (_, { client }) => (await client.infer("none", x(1))).outputs,
  });
  const { client } = await start({ models: { caller } });
  expect((await failure(client.infer("caller", x(1)))).details).toMatch(/^.+Request for unknown model: 'none'/);
});

it("bounds JSON by httpMaxInputBytes, unless the limit that its refusal names is given", async () => {
  const send = async (limits: { maxJsonBytes?: number }) =>
    connect(await start({ models: { echo }, httpMaxInputBytes: 10, limits }), "http").infer("echo", x(1));
  await expect(send({})).rejects.toThrow("over the limit of 10 bytes; raise limits.maxJsonBytes");
  expect((await send({ maxJsonBytes: 1000 })).outputs["Y"]!.toArray()).toEqual([1]);
});
