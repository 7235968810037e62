import { statSync, truncateSync } from "node:fs";
import type { Interceptor } from "@x/client";
import { DATATYPES, InferenceError, type Tensor, tensor } from "@x/protocol";
import { describe, expect, test } from "vitest";
import { SystemRegion } from "../src/index.js";
import { errorLike, exists, pathOf, testKey, thrownBy } from "./support/objects.js";
import { runScript, startScript } from "./support/processes.js";
import { connect, filled, startServer, TRANSPORTS, valuesOf, WIDTH } from "./support/server.js";

const BYTES = WIDTH * 4;

describe("with no server", () => {
  test("views, copies and a second opening all show the same bytes", async () => {
    await using region = SystemRegion.create({ byteSize: 8192 });
    expect([region.key, region.byteSize, region.buffer.byteLength]).toEqual([`/${region.name}`, 8192, 8192]);
    region.tensor("INT32", [2, 2], 4096).data.set([1, 2, 3, 4]);
    await using tail = SystemRegion.open({ key: region.key, offset: 4096 });
    expect([tail.byteSize, tail.name === region.name]).toEqual([4096, false]);
    const copy = await tail.read("INT32", [3], { offset: 4 });
    await tail.write(tensor(Int32Array.of(9, 9)));
    expect([...new Int32Array(region.buffer, 4096, 4)]).toEqual([9, 9, 3, 4]);
    expect(copy.toArray()).toEqual([2, 3, 4]);
  });

  test("BYTES are written by reference and read back by copy", async () => {
    await using region = SystemRegion.create({ byteSize: 64 });
    const words = await region.write(tensor(["héllo", ""]), 1);
    expect(Buffer.from(region.buffer, 1, 14).toString("hex")).toBe("0600000068c3a96c6c6f00000000");
    expect(() => words.data).toThrow(/await tensor\.read\(\)/);
    expect(region.tensor("BYTES", [2], 1).sharedMemory).toMatchObject({ offset: 1, byteSize: 14 });
    const copy = await words.read();
    await region.close();
    expect(copy.strings()).toEqual(["héllo", ""]);
  });

  test("closing empties live views, removes the object, and makes later use an error", async () => {
    const region = SystemRegion.create({ byteSize: 64 });
    const view = region.tensor("FP32", [16]);
    await Promise.all([region.close(), region.close()]);
    expect([view.data.length, view.data[0], region.buffer.byteLength]).toEqual([0, undefined, 0]);
    expect(exists(region.key)).toBe(false);
    const closed = errorLike("FAILED_PRECONDITION", /is closed/);
    expect(thrownBy(() => region.tensor("FP32", [1]))).toMatchObject(closed);
    expect(thrownBy(() => region.slice())).toMatchObject(closed);
    await expect(view.read()).rejects.toMatchObject(closed);
    await expect(region.write(filled(1, 1))).rejects.toMatchObject(closed);
  });

  test("bad input is refused with the numbers", async () => {
    await using region = SystemRegion.create({ byteSize: 64 });
    const refusals: [() => unknown, RegExp][] = [
      [() => region.tensor("FP32", [17]), /68 bytes at offset 0 pass the end of .* 64 bytes/],
      [() => region.tensor("FP64", [1], 4), /multiple of 8 bytes, but the offset is 4/],
      [() => region.tensor("FP32", [2 ** 30, 2 ** 30]), /too large/],
      [() => region.tensor("FLOAT32" as never, [1]), /FP32/],
      [() => region.tensor("BYTES", [17]), /17 string elements/],
      [() => region.slice(32, 33), /33 bytes at offset 32 pass the end/],
      [() => region.slice(-1, 1), /offset must be a whole number/],
      [() => SystemRegion.open({ key: region.key, byteSize: 65 }), /65 bytes at offset 0 pass the end/],
      [() => SystemRegion.open({ key: region.key, offset: 64 }), /byteSize must be a whole number from 1/],
      [() => SystemRegion.open({ key: region.key, offset: 4 }), /multiple of 8, but got 4/],
      [() => SystemRegion.create({ byteSize: 0 }), /byteSize must be a whole number from 1/],
      [() => SystemRegion.create(64 as never), /must be an object/],
      [() => region.tensor("FP32", [1], { byteOffset: 4 } as never), /no option 'byteOffset'/],
      [() => SystemRegion.create({ byteSize: 1, name: "" }), /name must be a string that is not empty/],
      [() => SystemRegion.create({ byteSize: 1, mode: 666 }), /mode must be .*0o666/],
    ];
    for (const [run, message] of refusals) expect(thrownBy(run)).toMatchObject(errorLike("INVALID_ARGUMENT", message));
    await expect(region.write(filled(1, 16), 4)).rejects.toThrow(/64 bytes at offset 4 pass the end/);
  });

  test("an object is private unless a mode says otherwise", async () => {
    await using own = SystemRegion.create({ byteSize: 1 });
    await using shared = SystemRegion.create({ byteSize: 1, mode: 0o666 });
    expect([own, shared].map(({ key }) => statSync(pathOf(key)).mode & 0o777)).toEqual([0o600, 0o666]);
  });

  test.each([
    ["runs out of work", ""],
    ["calls process.exit()", "process.exit();"],
  ])("a process that %s without closing leaves nothing", async (_, ending) => {
    const key = testKey();
    const reported = await runScript(
      `import { SystemRegion } from "@x/shm"; say(SystemRegion.create({ byteSize: 1, key: "${key}" }).key); ${ending}`,
    );
    expect([reported, exists(key)]).toEqual([key, false]);
  });

  test("a killed creator's object stays while another process has it open", async () => {
    const creator = startScript(
      `import { SystemRegion } from "@x/shm"; say(SystemRegion.create({ byteSize: 1 }).key); await told();`,
    );
    const opened = SystemRegion.open({ key: await creator.next<string>() });
    creator.process.kill("SIGKILL");
    await creator.exited;
    await SystemRegion.create({ byteSize: 1 }).close();
    expect(exists(opened.key)).toBe(true);
    await opened.close();
    await SystemRegion.create({ byteSize: 1 }).close();
    expect(exists(opened.key)).toBe(false);
  });
});

describe.each(TRANSPORTS)("over %s", (transport) => {
  async function setUp(byteSize = 2 * BYTES) {
    const harness = await startServer();
    const client = harness.connect(transport);
    const region = SystemRegion.create({ byteSize });
    await region.register(client);
    return { ...harness, client, region, into: { Y: { into: region.slice(byteSize / 2) } } };
  }

  test("a round trip happens in place", async () => {
    const { client, region, into, regions } = await setUp();
    expect(await regions()).toEqual([{ name: region.name, key: region.key, offset: 0, byteSize: 2 * BYTES }]);
    const X = region.tensor("FP32", [WIDTH]);
    for (const value of [1, 5]) {
      X.data.fill(value);
      const { outputs } = await client.infer("fixed", { X }, { outputs: into });
      expect(valuesOf(outputs.Y!.data)).toEqual([value + 1]);
      expect((outputs.Y!.data as Float32Array).buffer).toBe(region.buffer);
    }
    await region.close();
    expect(await regions()).toEqual([]);
  });

  test("every datatype travels, at odd offsets, mixed with ordinary tensors", async () => {
    const { client, region } = await setUp();
    const values = (datatype: string) =>
      datatype === "BYTES" ? ["é", "", "x"] : datatype === "BOOL" ? [true, false] : [1, 0, 100];
    for (const parity of [0, 1]) {
      const inputs: Record<string, Tensor> = {};
      const outputs: Record<string, { into?: ReturnType<typeof region.slice> }> = {};
      for (const [index, datatype] of DATATYPES.entries()) {
        const plain = tensor(values(datatype), { datatype });
        inputs[`IN_${datatype}`] = index % 2 === parity ? await region.write(plain, 1 + index * 33) : plain;
        outputs[`OUT_${datatype}`] = (index >> 1) % 2 === parity ? { into: region.slice(1000 + index * 41, 40) } : {};
      }
      const response = await client.infer("echo", inputs, { outputs });
      for (const datatype of DATATYPES) {
        const output = await response.outputs[`OUT_${datatype}`]!.read();
        expect(output).toEqual(tensor(values(datatype), { datatype }));
      }
    }
  });

  test("a region that starts inside its object is registered from the object's start", async () => {
    const { client, region } = await setUp();
    await using part = SystemRegion.open({ key: region.key, offset: 24, byteSize: 16 });
    await part.register(client);
    expect(await client.getSystemSharedMemoryStatus(part.name)).toMatchObject([{ offset: 0, byteSize: 40 }]);
    const { outputs } = await client.infer(
      "open",
      { X: await part.write(filled(1, 2)) },
      { outputs: { Y: { into: part.slice(8) } } },
    );
    expect([outputs.Y!.toArray(), region.tensor("FP32", [6], 20).toArray()]).toEqual([
      [2, 2],
      [0, 1, 1, 2, 2, 0],
    ]);
    await region.close();
  });

  test("an output with room to spare can be sent on as an input", async () => {
    const { client, region, into } = await setUp();
    const first = await client.infer("open", { X: filled(1, 3) }, { outputs: into });
    const second = await client.infer("open", { X: first.outputs.Y! });
    expect(second.outputs.Y!.toArray()).toEqual([3, 3, 3]);
    await region.close();
  });

  test("an output that does not fit is refused with both sizes", async () => {
    const { client, region } = await setUp();
    const call = client.infer("open", { X: filled(1, 3) }, { outputs: { Y: { into: region.slice(0, 11) } } });
    await expect(call).rejects.toMatchObject(errorLike("INTERNAL", /\(11 bytes\) should be at least 12 bytes/));
    await region.close();
  });

  test("closing a region during a call waits for it", async () => {
    const { client, region, into, state } = await setUp();
    const events: string[] = [];
    const X = await region.write(filled(1));
    const call = client.infer("gated", { X }, { outputs: into }).then(({ outputs }) => {
      events.push(`answered ${valuesOf(outputs.Y!.data).join()}`);
    });
    const closing = region.close().then(() => events.push("closed"));
    await state.entered.promise;
    await expect(client.infer("fixed", { X })).rejects.toThrow(/is closed/);
    expect([events, X.data.length]).toEqual([[], WIDTH]);
    state.gate.resolve();
    await Promise.all([call, closing]);
    expect([events, X.data.length]).toEqual([["answered 2", "closed"], 0]);
  });

  test("a region that shrinks in the middle of a call fails it, and both sides live", async () => {
    const { client, region, into, state } = await setUp();
    const X = await region.write(filled(1));
    const call = client.infer("gated", { X }, { outputs: into });
    await state.entered.promise;
    truncateSync(pathOf(region.key), 0);
    state.gate.resolve();
    await expect(call).rejects.toThrow(/was shrunk/);
    await expect(client.infer("fixed", { X })).rejects.toMatchObject(errorLike("DATA_LOSS", /was shrunk/));
    expect((await client.infer("open", { X: filled(1, 1) })).outputs.Y!.toArray()).toEqual([2]);
    await region.close();
  });

  test("registering again is harmless, but another object's name is not taken over", async () => {
    const { client, region, server, regions } = await setUp();
    await region.register(client);
    await region.register(server.client);
    await region.unregister(client);
    expect(await regions()).toEqual([]);
    await region.close();

    const names = { name: "mine", key: testKey(), byteSize: 8 };
    const earlier = SystemRegion.create(names);
    await client.registerSystemSharedMemory(names.name, { key: names.key, byteSize: 8 });
    await earlier.close();
    await using later = SystemRegion.create(names);
    await expect(later.register(client)).rejects.toMatchObject({ code: "ALREADY_EXISTS" });
  });

  test("closing keeps asking a server that refuses to unregister a region in use", async () => {
    const harness = await startServer();
    let refusals = 2;
    const busy: Interceptor = {
      unary: (attempt, next) =>
        attempt.operation === "systemSharedMemoryUnregister" && refusals-- > 0
          ? Promise.reject(new InferenceError("INTERNAL", "Cannot unregister region 'r', it is currently in use."))
          : next(attempt),
    };
    const region = SystemRegion.create({ byteSize: 8 });
    await region.register(harness.connect(transport, { interceptors: [busy] }));
    await region.close();
    expect([refusals, await harness.regions()]).toEqual([-1, []]);
  });

  test("a region that is closed after its client is still unregistered", async () => {
    const { client, region, server } = await setUp();
    await client.close();
    await region.close();
    expect(await server.client.getSystemSharedMemoryStatus()).toEqual([]);
  });

  test("closing works after the client and the server have gone", async () => {
    const { client, region, server } = await setUp();
    await Promise.all([client.close(), server.close()]);
    await region.close();
    expect(exists(region.key)).toBe(false);
  });

  test("with replicas, a region is used only with the server that has it", async () => {
    const [refusing, accepting] = await Promise.all([startServer({ allowClientShm: false }), startServer()]);
    const client = connect(transport, [refusing.addressOf(transport), accepting.addressOf(transport)]);
    await using region = SystemRegion.create({ byteSize: BYTES });
    await expect(region.register(client.replicas[0]!)).rejects.toThrow(/--allow-client-shm/);
    await region.register(client);
    const X = await region.write(filled(1));
    await Promise.all(Array.from({ length: 6 }, () => client.infer("fixed", { X })));
    expect([refusing.state.runs, accepting.state.runs]).toEqual([0, 6]);
  });
});
