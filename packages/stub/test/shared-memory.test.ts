import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { readFileSync, rmSync, statSync, symlinkSync, truncateSync, writeFileSync } from "node:fs";
import { type LimitOptions, type Tensor, tensor } from "@x/protocol";
import { resolveLimits } from "@x/protocol/internal";
import { Mapping } from "@x/shm/mapping";
import { expect, onTestFinished, test } from "vitest";
import { createSharedMemoryRegistry } from "../src/shared-memory/index.js";

function newKey(): { key: string; path: string } {
  const key = `/stub-test-${randomUUID()}`;
  onTestFinished(() => rmSync(`/dev/shm${key}`, { force: true }));
  return { key, path: `/dev/shm${key}` };
}

/** A registry with region "r": bytes 8 to 71 of an object whose 80 bytes count up from 0. */
async function setUp(limits: LimitOptions = {}) {
  const registry = createSharedMemoryRegistry({ allowed: true, limits: resolveLimits(limits) });
  onTestFinished(() => registry.close());
  const { key, path } = newKey();
  writeFileSync(
    path,
    Uint8Array.from({ length: 80 }, (_, index) => index),
  );
  const region = { name: "r", key, offset: 8, byteSize: 64 };
  await registry.registerSystem(region);
  const lease = (offset: number, byteSize: number) => registry.lease({ region: "r", offset, byteSize }, "input 'X'");
  return { registry, region, path, lease };
}

async function expectRefusal(run: () => unknown, code: string, message: RegExp): Promise<void> {
  await expect((async () => run())()).rejects.toMatchObject({ code, message: expect.stringMatching(message) });
}

test("tensors are read and written at the region's offset plus their own", async () => {
  const { lease, path } = await setUp();
  expect((lease(1, 4).read("UINT16", [2]) as Tensor).data).toEqual(Uint16Array.of(0x0a09, 0x0c0b));
  await lease(3, 20).write(tensor(["hi"]));
  expect([...readFileSync(path).subarray(10, 18)]).toEqual([10, 2, 0, 0, 0, 104, 105, 17]);
  expect((lease(3, 6).read("BYTES", [1]) as Tensor).strings()).toEqual(["hi"]);
});

test("system and CUDA regions share their names, but not their status or their unregistering", async () => {
  const { registry, region } = await setUp();
  const cuda = { name: "r", deviceId: 0, byteSize: 8, rawHandle: new Uint8Array(64) };
  await expectRefusal(() => registry.registerSystem(region), "ALREADY_EXISTS", /'r' already in manager/);
  await expectRefusal(() => registry.registerCuda(cuda), "ALREADY_EXISTS", /'r' already in manager/);
  await expectRefusal(() => registry.cudaStatus("r"), "NOT_FOUND", /Unable to find cuda shared memory region: 'r'/);
  await Promise.all([registry.unregisterCuda(""), registry.unregisterCuda("r"), registry.unregisterSystem("other")]);
  expect([registry.systemStatus(""), registry.systemStatus("r"), registry.cudaStatus("")]).toEqual([
    [region],
    [region],
    [],
  ]);
  await registry.unregisterSystem("");
  expect(registry.systemStatus("")).toEqual([]);
});

test("a region in use that is unregistered serves, and keeps its name, until its last request ends", async () => {
  const { registry, region, lease } = await setUp();
  const held = lease(0, 1);
  await registry.unregisterSystem("r");
  const later = lease(0, 1);
  await expectRefusal(() => registry.registerSystem(region), "ALREADY_EXISTS", /already in manager/);
  expect((held.read("UINT8", [1]) as Tensor).toArray()).toEqual([8]);
  held.release();
  expect([(later.read("UINT8", [1]) as Tensor).toArray(), registry.systemStatus("")]).toEqual([[8], [region]]);
  later.release();
  await expectRefusal(() => lease(0, 1), "NOT_FOUND", /Unable to find shared memory region: 'r'/);
  await registry.registerSystem(region);
  held.release();
  expect(registry.systemStatus("")).toEqual([region]);
  await expectRefusal(() => held.write(tensor(Uint8Array.of(1))), "INTERNAL", /after its request ended/);
});

test("switched off, only status answers", async () => {
  const registry = createSharedMemoryRegistry({ allowed: false });
  expect([registry.systemStatus(""), registry.cudaStatus("")]).toEqual([[], []]);
  for (const call of [
    () => registry.registerSystem({ name: "r", key: "/k", offset: 0, byteSize: 1 }),
    () => registry.registerCuda({ name: "r", deviceId: 0, byteSize: 1, rawHandle: new Uint8Array(64) }),
    () => registry.unregisterSystem(""),
    () => registry.unregisterCuda(""),
  ]) {
    await expectRefusal(call, "UNIMPLEMENTED", /Client shared memory is disabled.*--allow-client-shm/);
  }
});

test.each([
  [{ offset: 17 }, /64 bytes at offset 17 pass the end of .* which has 80 bytes/],
  [{ offset: Number.MAX_SAFE_INTEGER }, /at offset 9007199254740991 pass the end/],
  [{ byteSize: 2 ** 64 }, /18446744073709552000 bytes at offset 8 are not a range/],
  [{ offset: -1 }, /at offset -1 are not a range/],
  [{ byteSize: 0 }, /0 bytes at offset 8 are not a range/],
  [{ name: "" }, /needs a name/],
  [{ key: "///" }, /invalid shared memory key/],
  [{ key: "/../shm/x" }, /invalid shared memory key/],
  [{ key: "//triton_python_backend_shm_region_1" }, /reserved prefix/],
])("registering with %j is refused", async (change, message) => {
  const { registry, region } = await setUp();
  await expectRefusal(() => registry.registerSystem({ ...region, name: "s", ...change }), "INVALID_ARGUMENT", message);
  expect(registry.systemStatus("")).toHaveLength(1);
});

test("only a real object can be registered: not a missing one, a pipe, or the server's own memory", async () => {
  const { registry } = await setUp();
  using internal = Mapping.sealed(4096);
  const [missing, pipe, link] = [newKey(), newKey(), newKey()];
  execFileSync("mkfifo", [pipe.path]);
  symlinkSync(`/proc/self/fd/${internal.descriptor}`, link.path);
  const register = (key: string) => registry.registerSystem({ name: "s", key, offset: 0, byteSize: 1 });
  for (const { key } of [missing, pipe, link]) {
    await expectRefusal(() => register(key), "INTERNAL", /Unable to open shared memory region/);
  }
  await expectRefusal(() => register(`/../../proc/self/fd/${internal.descriptor}`), "INVALID_ARGUMENT", /invalid/);
});

test("a CUDA handle of the wrong length is refused with the numbers", async () => {
  const { registry } = await setUp();
  const region = { name: "c", deviceId: 0, byteSize: 8, rawHandle: new Uint8Array(65) };
  await expectRefusal(() => registry.registerCuda(region), "INVALID_ARGUMENT", /has 64 bytes, but this one has 65/);
});

test("ranges, input sizes and output sizes are checked, with the numbers", async () => {
  const { lease, path } = await setUp();
  const before = readFileSync(path);
  await expectRefusal(() => lease(64, 0), "INVALID_ARGUMENT", /Invalid offset for .*at offset 64.* has 64 bytes/);
  await expectRefusal(() => lease(-1, 1), "INVALID_ARGUMENT", /Invalid offset for/);
  await expectRefusal(() => lease(1, 64), "INVALID_ARGUMENT", /Invalid offset \+ byte size.*64 bytes at offset 1/);
  await expectRefusal(() => lease(1, 2 ** 64), "INVALID_ARGUMENT", /Invalid offset \+ byte size/);
  await expectRefusal(() => lease(0, 12).read("FP32", [2]), "INVALID_ARGUMENT", /mismatch.*Expected 8 bytes.*got 12/);
  await expectRefusal(() => lease(0, 8).read("BYTES", [1]), "INVALID_ARGUMENT", /incomplete string data/);
  await expectRefusal(() => lease(0, 7).write(tensor(new Float32Array(2))), "INTERNAL", /\(7 bytes\) .* at least 8/);
  expect(readFileSync(path)).toEqual(before);
});

test("an object that shrinks under a request is an error, and is not grown again", async () => {
  const { lease, path } = await setUp();
  const held = lease(0, 64);
  truncateSync(path, 20);
  const shrunk = /'r' was shrunk .* needs 72 bytes, but its object has 20/;
  await expectRefusal(() => held.read("UINT8", [64]), "INVALID_ARGUMENT", shrunk);
  await expectRefusal(() => held.write(tensor(new Uint8Array(64))), "INVALID_ARGUMENT", shrunk);
  expect(statSync(path).size).toBe(20);
});

test("limits bound the regions, and the bytes held for requests in flight", async () => {
  const { registry, region, lease } = await setUp({ maxRegions: 1, maxSharedInputBytes: 100 });
  await expectRefusal(() => registry.registerSystem({ ...region, name: "s" }), "RESOURCE_EXHAUSTED", /maxRegions/);
  const [first, second] = [lease(0, 64), lease(0, 64)];
  await first.read("UINT8", [64]);
  await expectRefusal(() => second.read("UINT8", [64]), "RESOURCE_EXHAUSTED", /128 bytes.*maxSharedInputBytes/);
  first.release();
  expect((await second.read("UINT8", [64])).shape).toEqual([64]);
});
