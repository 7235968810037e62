import { truncateSync, writeFileSync } from "node:fs";
import { constants } from "node:os";
import type { Interceptor } from "@x/client";
import { GrpcClient } from "@x/grpc";
import { DATATYPES, InferenceError, type InferRequest, type InferResponse, tensor } from "@x/protocol";
import { defineModel } from "@x/stub";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { sharedMemory, type SharedMemoryOptions } from "../src/index.js";
import { Mapping } from "../src/memory/mapping.js";
import { attempt as explained } from "../src/memory/system-errors.js";
import { errorLike, exists, keysOf, pathOf, testKey, thrownBy } from "./support/objects.js";
import { startScript } from "./support/processes.js";
import { connect, filled, startServer, type TransportName, TRANSPORTS, valuesOf, WIDTH } from "./support/server.js";

const MB = 1_000_000;

/** Records which tensors of each request were sent by reference, and in which region. */
function spy() {
  const requests: { shared: string[]; region: string | undefined }[] = [];
  const interceptor: Interceptor = {
    unary(attempt, next) {
      if (attempt.operation === "infer") {
        const { inputs, outputs } = attempt.request;
        const shared = [...Object.entries(inputs), ...Object.entries(outputs ?? {})].filter(
          ([, it]) => it.sharedMemory,
        );
        requests.push({ shared: shared.map(([name]) => name), region: shared[0]?.[1].sharedMemory?.region });
      }
      return next(attempt);
    },
  };
  return { interceptor, requests, shared: () => requests.map((request) => request.shared) };
}

/** The start of a script whose `client` is in automatic mode, and whose `call(value)` gives the output. */
function clientScript(transport: TransportName, address: string): string {
  return `
    import { ${transport === "http" ? "HttpClient" : "GrpcClient"} as Client, tensor } from "@x/${transport}";
    import { sharedMemory } from "@x/shm";
    const client = new Client("${address}", { interceptors: [sharedMemory()] });
    const call = async (value) =>
      (await client.infer("fixed", { X: tensor(new Float32Array(${WIDTH}).fill(value)) })).outputs.Y.data;`;
}

test("options are checked", () => {
  const refusals: [unknown, RegExp][] = [
    [{ maxPoolByte: 1 }, /did you mean maxPoolBytes/],
    [{ maxPoolBytes: 0 }, /maxPoolBytes must be a whole number from 1/],
    [{ maxOutputBytes: { Y: -1 } }, /maxOutputBytes must be a whole number/],
    [{ mode: 0o400 }, /mode must be/],
    [{ strict: "false" }, /strict must be true or false/],
    [{ onFallback: true }, /onFallback must be a function/],
    [true, /must be an object/],
  ];
  for (const [options, message] of refusals) {
    expect(thrownBy(() => sharedMemory(options as never))).toMatchObject(errorLike("INVALID_ARGUMENT", message));
  }
});

describe.each(TRANSPORTS)("over %s", (transport) => {
  async function setUp(options: SharedMemoryOptions = {}, allowClientShm = true, inner?: Interceptor) {
    const harness = await startServer({ allowClientShm });
    const seen = spy();
    const reasons: InferenceError[] = [];
    const automatic = sharedMemory({ onFallback: (reason) => reasons.push(reason), ...options });
    const client = harness.connect(transport, {
      interceptors: [automatic, seen.interceptor, ...(inner ? [inner] : [])],
    });
    const plusOne = async (model: string, value: number, length = WIDTH) =>
      valuesOf((await client.infer(model, { X: filled(value, length) })).outputs.Y!.data);
    return { ...harness, client, seen, reasons, automatic, plusOne };
  }

  test("large tensors are shared, outputs only when bounded, and one slot serves call after call", async () => {
    const { client, seen, plusOne, regions } = await setUp();
    expect([await plusOne("open", 1, 16), await regions()]).toEqual([[2], []]);
    expect([await plusOne("fixed", 2), await plusOne("fixed", 3), await plusOne("open", 4)]).toEqual([[3], [4], [5]]);
    const into = new Float32Array(WIDTH + 1);
    const { outputs } = await client.infer("open", { X: filled(6) }, { outputs: { Y: { into } } });
    expect([valuesOf(into), (outputs.Y!.data as Float32Array).buffer === into.buffer]).toEqual([[7, 0], true]);
    expect(seen.shared()).toEqual([[], ["X", "Y"], ["X", "Y"], ["X"], ["X", "Y"]]);
    expect(new Set(seen.requests.slice(1, 4).map(({ region }) => region)).size).toBe(1);
  });

  test("a batch's bound follows its rows, and outputs that stay on the network still come", async () => {
    const { client, seen, regions } = await setUp();
    const X = tensor(filled(1, 3 * WIDTH).data, { shape: [3, WIDTH] });
    const { outputs } = await client.infer("batched", { X });
    expect([outputs.Y!.shape, valuesOf(outputs.Y!.data)]).toEqual([[3, WIDTH], [2]]);
    expect(outputs.NOTE!.strings()).toEqual(["note", "note", "note"]);
    expect([seen.shared(), (await regions())[0]!.byteSize]).toEqual([[["X", "Y"]], 6 * WIDTH * 4]);
    const top = await client.infer("fixed", { X: filled(1) }, { outputs: { Y: { classification: 1 } } });
    expect(top.outputs.Y!.strings()[0]).toMatch(/^2\.0+:/);
  });

  test("BYTES go in and, when the caller bounds them, come out", async () => {
    const { client, seen } = await setUp({ minTensorBytes: 100, maxOutputBytes: { OUT_BYTES: 1000 } });
    const words = ["é".repeat(60), "", "end"];
    const inputs = Object.fromEntries(
      DATATYPES.map((datatype) => [`IN_${datatype}`, tensor(datatype === "BYTES" ? words : [], { datatype })]),
    );
    const { outputs } = await client.infer("echo", inputs);
    await client.infer("echo", { ...inputs, IN_BYTES: tensor(["x".repeat(500)]) });
    expect([outputs.OUT_BYTES!.strings(), seen.shared()[0]]).toEqual([words, ["IN_BYTES", "OUT_BYTES"]]);
  });

  test("two processes with 15 calls at once each get their own results, and close only their own", async () => {
    const { addressOf, regions } = await startServer();
    const scripts = [100, 200].map((base) =>
      startScript(`${clientScript(transport, addressOf(transport))}
        const round = (base) => Promise.all(Array.from({ length: 15 }, (_, index) => call(base + index)));
        const results = await round(${base});
        await round(0);
        say(results.map((data) => [...new Set(data)]));
        await told();
        say([...new Set(await call(7))]);
        await client.close();`),
    );
    expect(await Promise.all(scripts.map((script) => script.next()))).toEqual(
      [100, 200].map((base) => Array.from({ length: 15 }, (_, index) => [base + index + 1])),
    );
    for (const [index, script] of scripts.entries()) {
      expect(keysOf(script.process.pid)).not.toEqual([]);
      script.process.stdin!.end();
      expect([await script.next(), await script.exited]).toEqual([[8], { code: 0, signal: null, stderr: "" }]);
      const remaining = scripts.slice(index + 1).flatMap(({ process }) => keysOf(process.pid));
      expect([(await regions()).map(({ key }) => key).sort(), keysOf(script.process.pid)]).toEqual([
        remaining.sort(),
        [],
      ]);
    }
  });

  test("the slot of a call that ended without an answer is never used again", async () => {
    const { client, seen, state, plusOne } = await setUp();
    await plusOne("fixed", 0);
    const controller = new AbortController();
    const into = new Float32Array(WIDTH);
    const aborted = client.infer("gated", { X: filled(1) }, { signal: controller.signal, outputs: { Y: { into } } });
    await state.entered.promise;
    controller.abort();
    await expect(aborted).rejects.toMatchObject({ code: "CANCELLED" });
    await expect(client.infer("gated", { X: filled(2) }, { timeoutMs: 100 })).rejects.toMatchObject({
      code: "DEADLINE_EXCEEDED",
    });
    const unanswered = seen.requests
      .splice(0)
      .slice(1)
      .map(({ region }) => region);

    expect(await plusOne("fixed", 10)).toEqual([11]);
    state.gate.resolve();
    await state.left.promise;
    expect([await plusOne("gated", 20), valuesOf(into)]).toEqual([[21], [0]]);
    for (const { region } of seen.requests) expect([undefined, ...unanswered]).not.toContain(region);
  });

  test("a failure that the server reports frees the slot, and one from a gateway does not", async () => {
    let gatewayFailure: InferenceError | undefined;
    const { client, seen, plusOne } = await setUp({}, true, {
      unary: (attempt, next) =>
        attempt.operation === "infer" && gatewayFailure ? Promise.reject(gatewayFailure) : next(attempt),
    });
    await expect(client.infer("fixed", { X: filled(1, WIDTH - 1) })).rejects.toMatchObject({
      code: "INVALID_ARGUMENT",
    });
    gatewayFailure = new InferenceError("DEADLINE_EXCEEDED", "HTTP 504", { delivery: "answered" });
    await expect(plusOne("fixed", 1)).rejects.toThrow(/504/);
    gatewayFailure = undefined;
    await plusOne("fixed", 1);
    const [first, second, third] = seen.requests.map(({ region }) => region);
    expect([second === first, third === second]).toEqual([true, false]);
  });

  test("a server's refusal sends calls over the network, and is explained once", async () => {
    const { addressOf, state } = await startServer({ allowClientShm: false });
    const script = startScript(`${clientScript(transport, addressOf(transport))}
      say([...await Promise.all([call(1), call(2)]), await call(3)].map((data) => data[0]));
      await told();`);
    expect([await script.next(), state.runs, keysOf(script.process.pid)]).toEqual([[2, 3, 4], 3, []]);
    script.process.stdin!.end();
    expect((await script.exited).stderr.match(/falling back to the network.*--allow-client-shm/g)).toHaveLength(1);
  });

  test("a full filesystem sends the calls that need a new slot over the network, and fails them in strict mode", async () => {
    const { seen, plusOne, reasons, state } = await setUp();
    await plusOne("fixed", 1);
    const full = Object.assign(new Error("no space"), { errno: -constants.errno.ENOSPC, syscall: "fallocate" });
    const create = vi.spyOn(Mapping, "create").mockImplementation(() =>
      explained("create", () => {
        throw full;
      }),
    );
    onTestFinished(() => create.mockRestore());
    const results = [
      await plusOne("open", 2, 8 * WIDTH),
      await plusOne("open", 3, 8 * WIDTH),
      await plusOne("fixed", 4),
    ];
    expect([results, state.runs, seen.shared()]).toEqual([[[3], [4], [5]], 4, [["X", "Y"], [], [], ["X", "Y"]]]);
    const refusal = errorLike("RESOURCE_EXHAUSTED", /filesystem is full.*--shm-size/);
    expect(reasons).toMatchObject([refusal]);
    await expect((await setUp({ strict: true })).plusOne("fixed", 1)).rejects.toMatchObject(refusal);
  });

  test("in strict mode, a server's refusal fails the call and names the flag", async () => {
    const disabled = await setUp({ strict: true }, false);
    await expect(disabled.plusOne("fixed", 1)).rejects.toMatchObject(errorLike("UNIMPLEMENTED", /--allow-client-shm/));
    // A server in another container looks for the key and finds nothing.
    const elsewhere = await setUp({ strict: true }, true, {
      unary: (attempt, next) =>
        next(
          attempt.operation === "systemSharedMemoryRegister"
            ? { ...attempt, request: { ...attempt.request, key: testKey() } }
            : attempt,
        ),
    });
    await expect(elsewhere.plusOne("fixed", 1)).rejects.toThrow(/Unable to open.*--ipc/);
    expect([disabled.state.runs, elsewhere.state.runs]).toEqual([0, 0]);
  });

  test.each([
    ["unbounded", undefined, [[], [], []]],
    ["bounded by the caller", (_: string, { inputs }: InferRequest) => Number(inputs.SIZE!.data[0]), [[], ["Y"], []]],
  ])("%s outputs of 1 kB, 8 MB and 1 kB each come from one run", async (_, maxOutputBytes, shared) => {
    const { client, seen, regions } = await setUp({ maxPoolBytes: 10 * MB, maxOutputBytes });
    const results = [];
    for (const size of [1000, 8 * MB, 1000]) {
      results.push((await client.infer("sized", { SIZE: tensor(Uint32Array.of(size)) })).outputs.Y!.data as Uint8Array);
    }
    expect(results.map((data) => [data.length, data[0], data.at(-1)])).toEqual([
      [1000, 1, 1],
      [8 * MB, 2, 2],
      [1000, 3, 3],
    ]);
    expect(seen.shared()).toEqual(shared);
    await client.close();
    expect(await regions()).toEqual([]);
  });

  test("an output that passes the caller's bound fails, and the model is not run again", async () => {
    const { client, state } = await setUp({ maxOutputBytes: 100_000 });
    const call = client.infer("sized", { SIZE: tensor(Uint32Array.of(100_001)) });
    await expect(call).rejects.toThrow(/\(100000 bytes\) should be at least 100001/);
    expect(state.runs).toBe(1);
  });

  test("the pool stays under its cap whatever the sizes, and nothing is left after close", async () => {
    const held = new Map<string, number>();
    let peakBytes = 0;
    const { client, seen, plusOne, regions } = await setUp({ maxPoolBytes: MB }, true, {
      unary(attempt, next) {
        if (attempt.operation === "systemSharedMemoryRegister") held.set(attempt.request.key, attempt.request.byteSize);
        peakBytes = Math.max(
          peakBytes,
          [...held].reduce((sum, [key, size]) => sum + (exists(key) ? size : 0), 0),
        );
        return next(attempt);
      },
    });
    for (const lengths of [Array<number>(20).fill(20_000), [200_000], [300_000], [60_000, 100_000, 30_000]]) {
      const results = await Promise.all(lengths.map((length, index) => plusOne("open", index, length)));
      expect(results).toEqual(lengths.map((_, index) => [index + 1]));
    }
    expect(seen.shared().slice(20, 22)).toEqual([["X"], []]);
    expect(peakBytes).toBeGreaterThan(MB / 2);
    expect(peakBytes).toBeLessThanOrEqual(MB);
    await client.close();
    expect([await regions(), [...held.keys()].filter(exists)]).toEqual([[], []]);
  });

  test("after SIGKILL the next start removes the dead owner's objects, and only those", async () => {
    const { addressOf, regions, connect: connectTo } = await startServer();
    const start = () =>
      startScript(`${clientScript(transport, addressOf(transport))} say((await call(1))[0]); await told();`);
    const [killed, living] = [start(), start()];
    await Promise.all([killed.next(), living.next()]);
    const stranger = testKey();
    writeFileSync(pathOf(stranger), "not ours");
    const [deadKeys, livingKeys] = [keysOf(killed.process.pid), keysOf(living.process.pid)];
    expect([deadKeys.length, livingKeys.length]).toEqual([1, 1]);
    killed.process.kill("SIGKILL");
    await killed.exited;

    const client = connectTo(transport, { interceptors: [sharedMemory()] });
    expect([...deadKeys, ...livingKeys, stranger].map(exists)).toEqual([false, true, true]);
    await client.infer("fixed", { X: filled(1) });
    await client.close();
    expect((await regions()).map(({ key }) => key)).toEqual(livingKeys);
    // A program that never closes its client still ends, and takes its objects with it.
    living.process.stdin!.end();
    expect([await living.exited, livingKeys.map(exists)]).toEqual([{ code: 0, signal: null, stderr: "" }, [false]]);
  });

  test("regions are registered again after a restart, and each call runs once", async () => {
    const { server, client, addressOf, plusOne, seen, reasons } = await setUp();
    const round = () => Promise.all([1, 2, 3].map((value) => plusOne("fixed", value)));
    await round();
    const port = Number(addressOf(transport).split(":").at(-1));
    await server.close();
    const restarted = await startServer(transport === "http" ? { httpPort: port } : { grpcPort: port });
    await vi.waitFor(async () => expect(await client.isServerLive()).toBe(true), { timeout: 30_000 });
    expect([await round(), restarted.state.runs, reasons]).toEqual([[[2], [3], [4]], 3, []]);
    expect(seen.shared().at(-1)).toEqual(["X", "Y"]);
  });

  test("a server that never keeps a region, as behind a load balancer, is used over the network", async () => {
    const { plusOne, state, reasons } = await setUp({}, true, {
      unary: (attempt, next) =>
        attempt.operation === "systemSharedMemoryRegister" ? Promise.resolve() : next(attempt),
    });
    expect([await plusOne("fixed", 1), await plusOne("fixed", 2), state.runs]).toEqual([[2], [3], 2]);
    expect(reasons).toMatchObject([errorLike("FAILED_PRECONDITION", /several servers/)]);
  });

  test("a slot that someone shrank is replaced, and an idle one is given back", async () => {
    const { plusOne, regions, seen } = await setUp();
    await plusOne("fixed", 1);
    truncateSync(pathOf((await regions())[0]!.key), 0);
    expect([await plusOne("fixed", 2), seen.shared()[1]]).toEqual([[3], ["X", "Y"]]);

    const idle = await setUp({ idleTimeoutMs: 10 });
    await idle.plusOne("fixed", 1);
    await vi.waitFor(() => expect(exists(`/${idle.seen.requests[0]!.region}`)).toBe(false), { timeout: 30_000 });
    expect([await idle.regions(), await idle.plusOne("fixed", 2)]).toEqual([[], [3]]);
  });

  test("one interceptor serves several clients and replicas, each with its own regions", async () => {
    const [first, second, refusing] = await Promise.all([
      startServer(),
      startServer(),
      startServer({ allowClientShm: false }),
    ]);
    const interceptors = [sharedMemory({ onFallback() {} })];
    const lone = first.connect(transport, { interceptors });
    const spread = connect(transport, [second.addressOf(transport), refusing.addressOf(transport)], { interceptors });
    const calls = [lone, ...Array<typeof lone>(6).fill(spread)].map((client, index) =>
      client.infer("fixed", { X: filled(index) }),
    );
    expect((await Promise.all(calls)).map(({ outputs }) => outputs.Y!.data[WIDTH - 1])).toEqual([1, 2, 3, 4, 5, 6, 7]);
    expect((await second.regions()).length).toBeGreaterThan(0);
    await spread.close();
    expect([(await first.regions()).length, await second.regions()]).toEqual([1, []]);
  });
});

test("a stream's inputs are shared, also after the server has lost them, and its outputs are not", async () => {
  const parts = defineModel({
    decoupled: true,
    inputs: { X: { datatype: "FP32", dims: [WIDTH] } },
    outputs: { Y: { datatype: "FP32", dims: [WIDTH] } },
    async *execute({ inputs }) {
      for (const step of [1, 2]) yield { Y: filled(inputs.X.data[WIDTH - 1]! + step) };
    },
  });
  const { server, regions } = await startServer({ models: { parts } });
  await using client = new GrpcClient(server.grpcAddress, { interceptors: [sharedMemory({ strict: true })] });
  const collect = async (responses: AsyncIterable<InferResponse>) => {
    const all = [];
    for await (const { outputs } of responses) all.push(outputs.Y!.data);
    return all.flatMap(valuesOf);
  };
  expect(await collect(client.inferStream("parts", { X: filled(10) }))).toEqual([11, 12]);
  const before = await regions();
  await server.client.unregisterSystemSharedMemory({ all: true });
  expect(await collect(client.inferStream("parts", { X: filled(20) }))).toEqual([21, 22]);
  expect([before.map(({ byteSize }) => byteSize), await regions()]).toEqual([[WIDTH * 4], before]);

  for await (const _ of client.inferStream("parts", { X: filled(30) })) break;
  const stream = client.openStream();
  const results = Promise.all([40, 50].map((value) => collect(stream.send("parts", { X: filled(value) }))));
  await stream.end();
  expect((await results).flat()).toEqual([41, 42, 51, 52]);
  // The slot of the stream that was left early is retired, so these two got new ones.
  expect(await regions()).toHaveLength(3);
});

test("without the addon, calls go over the network and the reason is given once", async () => {
  const { server } = await startServer();
  const script = startScript(
    `${clientScript("http", server.httpAddress)} say([(await call(1))[0], (await call(2))[0]]);`,
    {
      env: { XINFER_SHM_ADDON: "missing.node" },
    },
  );
  expect(await script.next()).toEqual([2, 3]);
  expect((await script.exited).stderr.match(/falling back to the network.*missing\.node/g)).toHaveLength(1);
});

test("worker threads each have their own pool, and one that is stopped takes only its own objects along", async () => {
  const { server } = await startServer();
  const script = startScript(`
    import { once } from "node:events";
    import { Worker } from "node:worker_threads";
    const source = ${JSON.stringify(`${clientScript("http", server.httpAddress)}
      import { parentPort } from "node:worker_threads";
      parentPort.on("message", async (value) => parentPort.postMessage((await call(value))[0]));`)}
      .replace(/"(@x\\/\\w+)"/g, (_, name) => JSON.stringify(import.meta.resolve(name)));
    const start = () => new Worker(new URL("data:text/javascript," + encodeURIComponent(source)), { execArgv: [] });
    const ask = async (worker, value) => (worker.postMessage(value), (await once(worker, "message"))[0]);
    const [stopped, kept] = [start(), start()];
    const results = await Promise.all([ask(stopped, 1), ask(kept, 2)]);
    await stopped.terminate();
    say([...results, await ask(kept, 3)]);
    await told();
    process.exit();`);
  expect([await script.next(), keysOf(script.process.pid).length]).toEqual([[2, 3, 4], 1]);
  script.process.stdin!.end();
  expect([await script.exited, keysOf(script.process.pid)]).toEqual([{ code: 0, signal: null, stderr: "" }, []]);
});
