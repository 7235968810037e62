import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import type { ClientOptions, InferenceClient, Interceptor } from "@x/client";
import { GrpcClient } from "@x/grpc";
import { HttpClient } from "@x/http";
import { DATATYPES, tensor } from "@x/protocol";
import { sharedMemory, SystemRegion } from "@x/shm";
import { serve } from "@x/stub";
import { afterAll, beforeAll, describe, expect, test, vi } from "vitest";
import { stageRepository } from "../conformance/repository.js";
import { fromRoot } from "../paths.js";
import { pythonEnvironment } from "../python/environment.js";
import { startTriton } from "./peers/triton.js";

const MODELS = ["simple", "echo", "identity", "sleep"] as const;

interface Server {
  readonly httpAddress: string;
  readonly grpcAddress: string;
  close(): Promise<void>;
}

async function startOurs(): Promise<Server> {
  const repository = await mkdtemp(join(tmpdir(), "xinfer-shm-"));
  await stageRepository(repository, "node", MODELS);
  const server = await serve({ repository, allowClientShm: true });
  const close = () => server.close().finally(() => rm(repository, { recursive: true }));
  return { httpAddress: server.httpAddress, grpcAddress: server.grpcAddress, close };
}

const counting = (start: number, length: number) => Float32Array.from({ length }, (_, index) => start + index);
const sameBytes = (a: unknown, b: Float32Array) =>
  Buffer.from((a as Float32Array).slice().buffer).equals(Buffer.from(b.buffer));

// Every case runs on both servers, so a difference between them fails here.
describe.each([
  ["the real Triton", () => startTriton({ models: MODELS })],
  ["our server", startOurs],
])("%s", (name, start) => {
  let server: Server;
  beforeAll(async () => {
    server = await start();
  });
  afterAll(() => server?.close());

  describe.each(["http", "grpc"] as const)("over %s", (transport) => {
    const address = () => (transport === "http" ? server.httpAddress : server.grpcAddress);
    const connect = (options?: ClientOptions): InferenceClient =>
      transport === "http" ? new HttpClient(address(), options) : new GrpcClient(address(), options);

    /** Automatic mode that may not fall back, and the tensors that each request sent by reference. */
    function connectAutomatic(options: Parameters<typeof sharedMemory>[0]) {
      const shared: string[][] = [];
      const spy: Interceptor = {
        unary(attempt, next) {
          if (attempt.operation === "infer") {
            const tensors = Object.entries({ ...attempt.request.inputs, ...attempt.request.outputs });
            shared.push(tensors.filter(([, it]) => it.sharedMemory).map(([name]) => name));
          }
          return next(attempt);
        },
      };
      return { shared, client: connect({ interceptors: [sharedMemory({ strict: true, ...options }), spy] }) };
    }

    test("a region carries 16 MB each way in place, and is gone after close", async () => {
      await using client = connect();
      const region = SystemRegion.create({ byteSize: 32_000_000 });
      await region.register(client);
      const { name, key, byteSize } = region;
      expect(await client.getSystemSharedMemoryStatus()).toEqual([{ name, key, offset: 0, byteSize }]);
      const INPUT0 = region.tensor("FP32", [4_000_000]);
      INPUT0.data.set(counting(1, 4_000_000));
      const outputs = { OUTPUT0: { into: region.slice(16_000_000) } };
      const { data } = (await client.infer("identity", { INPUT0 }, { outputs })).outputs.OUTPUT0!;
      expect(sameBytes(data, counting(1, 4_000_000))).toBe(true);
      await region.close();
      expect([data.length, await client.getSystemSharedMemoryStatus()]).toEqual([0, []]);
    });

    test("every datatype travels at odd offsets, in a region that starts inside its object", async () => {
      await using client = connect();
      await using whole = SystemRegion.create({ byteSize: 2 * 65_536 });
      await using region = SystemRegion.open({ key: whole.key, offset: 65_536 });
      await region.register(client);
      for (const datatype of DATATYPES) {
        const sent = tensor(datatype === "BYTES" ? ["é", "", "x"] : datatype === "BOOL" ? [true, false] : [1, 0, 100], {
          datatype,
        });
        const inputs = { [`IN_${datatype}`]: await region.write(sent, 3) };
        const outputs = { [`OUT_${datatype}`]: { into: region.slice(101, 99) } };
        const response = await client.infer("echo", inputs, { outputs });
        expect(await response.outputs[`OUT_${datatype}`]!.read()).toEqual(sent);
        expect(await whole.read(datatype, sent.shape, 65_536 + 101)).toEqual(sent);
      }
    });

    test("shared and ordinary tensors mix, whichever comes first", async () => {
      await using client = connect();
      await using region = SystemRegion.create({ byteSize: 128 });
      await region.register(client);
      const row = (value: number) => tensor(new Int32Array(16).fill(value), { shape: [1, 16] });
      for (const index of [0, 1]) {
        const inputs = { INPUT0: row(7), INPUT1: row(2), [`INPUT${index}`]: await region.write(row([7, 2][index]!)) };
        const outputs = { OUTPUT0: {}, OUTPUT1: {}, [`OUTPUT${index}`]: { into: region.slice(64) } };
        const { OUTPUT0, OUTPUT1 } = (await client.infer("simple", inputs, { outputs })).outputs;
        expect([OUTPUT0!.clone(), OUTPUT1!.clone()]).toEqual([row(9), row(5)]);
      }
    });

    test("an output that does not fit is refused with both sizes", async () => {
      await using client = connect();
      await using region = SystemRegion.create({ byteSize: 11 });
      await region.register(client);
      const call = client.infer(
        "identity",
        { INPUT0: tensor(counting(0, 3)) },
        { outputs: { OUTPUT0: { into: region.slice() } } },
      );
      await expect(call).rejects.toMatchObject({
        code: "INTERNAL",
        message: expect.stringMatching(/11 bytes.* 12 bytes/),
      });
    });

    test("automatic mode gives 15 calls at once their own results, also after the server lost its regions", async () => {
      const { client, shared } = connectAutomatic({ maxOutputBytes: 400_000 });
      const round = async (base: number) => {
        const sent = Array.from({ length: 15 }, (_, index) => counting(base + index, 100_000));
        const responses = await Promise.all(sent.map((data) => client.infer("identity", { INPUT0: tensor(data) })));
        return () => responses.map(({ outputs }, index) => sameBytes(outputs.OUTPUT0!.data, sent[index]!));
      };
      const first = await round(0);
      // Triton holds a request's regions, and counts its run, a moment after it has answered.
      await vi.waitFor(() => client.unregisterSystemSharedMemory({ all: true }), { timeout: 30_000 });
      await using other = connect();
      const runs = async () => (await other.getInferenceStatistics("identity")).modelStats[0]!.executionCount;
      const before = await runs();
      const second = await round(50);
      expect([...first(), ...second()]).toEqual(Array<boolean>(30).fill(true));
      expect(new Set(shared.map(String))).toEqual(new Set(["INPUT0,OUTPUT0"]));
      await client.close();
      expect([(await runs()) - before, await other.getSystemSharedMemoryStatus()]).toEqual([15n, []]);
    });

    test("automatic mode bounds outputs by the config, and cleans up after a call that timed out", async () => {
      const { client, shared } = connectAutomatic({ minTensorBytes: 1 });
      const rows = (value: number) => tensor(new Int32Array(48).fill(value), { shape: [3, 16] });
      const { outputs } = await client.infer("simple", { INPUT0: rows(7), INPUT1: rows(2) });
      expect([outputs, shared]).toEqual([
        { OUTPUT0: rows(9), OUTPUT1: rows(5) },
        [["INPUT0", "INPUT1", "OUTPUT0", "OUTPUT1"]],
      ]);

      const delay = (ms: number) => ({ DELAY_MS: tensor(Uint32Array.of(ms), { shape: [1, 1] }) });
      await client.infer("sleep", delay(0));
      await expect(client.infer("sleep", delay(1000), { timeoutMs: 300 })).rejects.toMatchObject({
        code: "DEADLINE_EXCEEDED",
      });
      await client.close();
      await using other = connect();
      expect((await other.infer("sleep", delay(0))).outputs.TURN!.shape).toEqual([1, 1]);
      expect(await other.getSystemSharedMemoryStatus()).toEqual([]);
    });

    test("a region that is in use cannot be unregistered on Triton 2.51, and serves until its last user ends on ours", async () => {
      await using client = connect();
      await using region = SystemRegion.create({ byteSize: 4 });
      await region.register(client);
      const journal = join(await mkdtemp(join(tmpdir(), "xinfer-shm-")), "journal");
      await writeFile(journal, "");
      const options = { parameters: { journal }, outputs: { TURN: { into: region.slice() } } };
      const call = client.infer("sleep", { DELAY_MS: tensor(Uint32Array.of(600_000), { shape: [1, 1] }) }, options);
      await vi.waitFor(async () => expect(await readFile(journal, "utf8")).toContain("started"), { timeout: 30_000 });
      const outcome = await client.unregisterSystemSharedMemory(region.name).then(() => "deferred", String);
      expect(await client.getSystemSharedMemoryStatus()).toMatchObject([{ name: region.name }]);
      await rm(dirname(journal), { recursive: true });
      expect((await call).outputs.TURN!.data[0]).toBeGreaterThan(0);
      expect(outcome).toMatch(name === "our server" ? "deferred" : /in use/);
      if (name === "our server") expect(await client.getSystemSharedMemoryStatus()).toEqual([]);
      else await vi.waitFor(() => client.unregisterSystemSharedMemory(region.name), { timeout: 30_000 });
    });

    test("the official client's system regions work", async () => {
      const python = await pythonEnvironment("tritonclient");
      const seen = await python.run([fromRoot("tools/interop/shared-memory-client.py"), transport, address()]);
      expect(JSON.parse(seen)).toEqual({
        registered: ["in", "out"],
        shared: [17, 13],
        mixed: [25, 5],
        words: ["héllo", ""],
        tooSmall: expect.stringMatching(/\(63 bytes\) should be at least 64 bytes/),
        pastEnd: expect.stringMatching(/Invalid offset \+ byte size for shared memory region: 'out'/),
        twice: expect.stringMatching(/'in' already in manager/),
        afterOne: ["out"],
        afterAll: [],
      });
    });
  });
});
