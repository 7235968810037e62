import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync, readFileSync, readlinkSync, statSync } from "node:fs";
import { isSharedMemoryAvailable } from "@x/shm/mapping";
import { serve } from "@x/stub";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { restartDelayMs, modelEnvironment } from "@x/runtime/internal";
import {
  collect,
  failure,
  filled,
  ints,
  isRunning,
  Journal,
  NO_SOCKETS,
  REPOSITORY,
  type Served,
  serveModels,
  valuesOf,
  writeRepository,
} from "./harness.js";

const SOON = { timeout: 30_000, interval: 20 };
const TENSORS = `inputs: { X: { datatype: "INT32", dims: [-1] } }, outputs: { Y: { datatype: "INT32", dims: [-1] } }`;

const act = ({ client }: Served, name: string, inputs = ints(1)) =>
  client.infer("unary", inputs, { parameters: { act: name } });
const processOf = async (served: Served) => valuesOf(await act(served, "pid"))[0]!;

/** The bytes that each pool of a process holds. */
function poolBytes(processId: number): number[] {
  const paths = readdirSync(`/proc/${processId}/fd`).map((name) => `/proc/${processId}/fd/${name}`);
  const isPool = (path: string) =>
    statSync(path, { throwIfNoEntry: false }) && readlinkSync(path).startsWith("/memfd:");
  return paths.filter(isPool).map((path) => statSync(path).blocks * 512);
}

describe("a model process that ends", () => {
  test("fails its call with the cause, is not ready until its restart, and harms no other model", async () => {
    await using served = await serveModels("process", ["unary", "stream"]);
    const first = await processOf(served);
    expect(first).not.toBe(process.pid);
    const dying = failure(act(served, "exit"));
    const queued = act(served, "echo", ints(8));
    expect((await dying).message).toMatch(/^INTERNAL: Stub process 'unary_0\w*' is not healthy: it exited with code 3/);
    expect(await served.client.isModelReady("unary")).toBe(false);
    expect(await collect(served.client.inferStream("stream", ints(1, 2)))).toEqual([1, 2]);
    expect(valuesOf(await queued)).toEqual([8]);
    expect(await served.client.isModelReady("unary")).toBe(true);
    const second = await processOf(served);
    expect([second === first, isRunning(first)]).toEqual([false, false]);
    await served.server.close();
    expect(isRunning(second)).toBe(false);
  });

  test("names a signal, an uncaught exception or a broken channel, and outlives what should not end it", async () => {
    await using served = await serveModels("process", ["unary"]);
    const child = await processOf(served);
    process.kill(child, "SIGINT");
    process.kill(child, "SIGTERM");
    await act(served, "stray");
    await served.journal.take("nobody waits");
    await act(served, "strayHostile");
    expect(await processOf(served)).toBe(child);
    const waiting = failure(act(served, "wait"));
    await served.journal.take("waiting");
    process.kill(child, "SIGKILL");
    expect((await waiting).message).toContain("was killed by SIGKILL");
    expect((await failure(act(served, "crash"))).message).toMatch(
      /uncaught exception: .*model\.ts:\d+: TypeError: from a timer/,
    );
    expect((await failure(act(served, "garble"))).message).toContain("channel is broken");
    expect(valuesOf(await act(served, "echo"))).toEqual([1]);
  });

  test("says that it ran out of memory", async () => {
    vi.stubEnv("NODE_OPTIONS", "--max-old-space-size=48");
    const stderr = vi.spyOn(process.stderr, "write").mockReturnValue(true);
    onTestFinished(() => {
      vi.unstubAllEnvs();
      stderr.mockRestore();
    });
    await using served = await serveModels("process", ["unary"]);
    expect((await failure(act(served, "hoard"))).message).toContain("ran out of memory");
    expect(stderr.mock.calls.join()).toContain("heap");
  });

  test("delivers what it had sent, and its streams never look complete", async () => {
    await using served = await serveModels("process", ["stream"]);
    const bystander = served.client.inferStream("stream", ints(1), { parameters: { act: "wait" } });
    await bystander.next();
    const stream = served.client.inferStream("stream", ints(), { parameters: { act: "exit" } });
    for (let Y = 0; Y < 20; Y++) expect(valuesOf((await stream.next()).value!)).toEqual([Y]);
    expect((await failure(stream.next())).message).toContain("exited with code 4");
    expect((await failure(bystander.next())).code).toBe("INTERNAL");
  });

  test("never lets a sequence go on from an empty state", async () => {
    await using served = await serveModels("process", ["steps"]);
    const step = (id: number, x: number, start: boolean) =>
      served.client.infer("steps", ints(x), { sequence: { id, start } });
    await step(1, 5, true);
    await failure(step(2, -1, true));
    await served.journal.take("has been restarted");
    expect((await failure(step(1, 1, false))).message).toMatch(/sequence/);
    expect(valuesOf(await step(1, 1, true))).toEqual([1]);
  });

  test("is restarted ever more slowly while that fails", async () => {
    const repository = writeRepository({
      "m/1/model.mjs": `import { existsSync, writeFileSync } from "node:fs";
        const mark = new URL("mark", import.meta.url);
        export default { ${TENSORS},
          initialize() { if (existsSync(mark)) throw new Error("marked"); },
          execute() { writeFileSync(mark, ""); process.exit(1); } };`,
    });
    const journal = new Journal();
    await using server = await serve({ ...NO_SOCKETS, repository, logger: journal });
    await failure(server.client.infer("m", ints()));
    expect(await journal.take("restarting")).toContain("in 100 ms");
    expect(await journal.take("restarting")).toMatch(/marked.*in 200 ms/);
    expect([2, 6, 7, 2000].map(restartDelayMs)).toEqual([400, 6400, 10_000, 10_000]);
  });
});

describe("a model process that is stuck", () => {
  test("is ended after the deadline, but not while it waits for a reader", async () => {
    await using served = await serveModels("process", ["unary", "stream"], { executionTimeoutMs: 1500 });
    const stalled = served.client.inferStream("stream", ints(1), { parameters: { act: "endless" } });
    await stalled.next();
    await processOf(served);
    expect((await failure(act(served, "spin"))).message).toMatch(/stuck for 1500 ms.*executionTimeoutMs/);
    await processOf(served);
    for (let Y = 2; Y < 1000; Y++) expect(valuesOf((await stalled.next()).value!)).toEqual([Y]);
    await stalled.return();
  });

  test("has delivered the response that it yielded before", async () => {
    await using served = await serveModels("process", ["stream"], { executionTimeoutMs: 1000 });
    const stream = served.client.inferStream("stream", ints(), { parameters: { act: "block" } });
    expect(valuesOf((await stream.next()).value!)).toEqual([1]);
    expect((await failure(stream.next())).message).toContain("stuck");
  });

  test("is killed when the server closes", async () => {
    const served = await serveModels("process", ["unary"], { exitTimeoutMs: 0 });
    const child = await processOf(served);
    const spinning = failure(act(served, "spin"));
    await served.journal.take("spinning");
    await served.server.close();
    await spinning;
    expect(await served.journal.take("model process")).toContain("too busy to finalize");
    await vi.waitUntil(() => !isRunning(child), SOON);
  });

  test("fails its load after the deadline", async () => {
    const repository = writeRepository({ "m/1/model.mjs": "for (;;);" });
    expect((await failure(serve({ ...NO_SOCKETS, repository, loadTimeoutMs: 200 }))).message).toMatch(
      /did not load within 200 ms.*loadTimeoutMs/,
    );
  });
});

describe("a model process's surroundings", () => {
  test.each([
    ["the addon", {}],
    ["no addon", { XINFER_SHM_ADDON: "/absent.node" }],
  ])("with %s, it exits when the server is killed, idle or busy", async (_, variables) => {
    const model = (body: string) =>
      `export default { ${TENSORS}, execute() { console.log("child", process.pid, process.execArgv.join()); ${body} } };`;
    const repository = writeRepository({
      "idle/1/model.mjs": model("return { Y: [] };"),
      "busy/1/model.mjs": model("for (;;);"),
    });
    const script = `import { serve, tensor } from "@x/stub";
      const { client } = await serve({ ...${JSON.stringify({ ...NO_SOCKETS, repository })} });
      for (const name of ["idle", "busy"]) await client.infer(name, { X: tensor(new Int32Array(100000)) });`;
    const server = spawn(process.execPath, ["--input-type=module", "-e", script], {
      cwd: REPOSITORY,
      env: { ...process.env, ...variables, FORCE_COLOR: undefined },
      stdio: ["ignore", "pipe", "inherit"],
    });
    onTestFinished(() => void server.kill("SIGKILL"));
    let output = "";
    server.stdout.on("data", (chunk) => (output += chunk));
    await vi.waitUntil(() => output.split("\n").length > 2, SOON);
    const children = [...output.matchAll(/child (\d+)/g)].map((match) => Number(match[1]));
    onTestFinished(() => children.filter(isRunning).forEach((child) => process.kill(child, "SIGKILL")));
    expect(children.map(isRunning)).toEqual([true, true]);
    expect(output).not.toContain("--input-type");
    server.kill("SIGKILL");
    await once(server, "exit");
    await vi.waitUntil(() => !children.some(isRunning), SOON);
  });

  test("it inherits no inspector or test runner", () => {
    const NODE_OPTIONS =
      '--inspect-brk=9229 --max-old-space-size=64 --inspect-port 9230 --test-reporter="a b" --inspect';
    const environment = modelEnvironment({ NODE_OPTIONS, NODE_TEST_CONTEXT: "child", HOME: "/home" });
    expect(environment).toEqual({ NODE_OPTIONS: "--max-old-space-size=64", HOME: "/home" });
  });

  test("its pool is reused, shrinks when idle, and goes with it", async () => {
    expect(isSharedMemoryAvailable()).toBe(true);
    await using served = await serveModels("process", ["unary"]);
    const megabytes = () => poolBytes(process.pid).map((bytes) => Math.round(bytes / 2 ** 20));
    for (let round = 0; round < 5; round++) await act(served, "echo", filled(2 ** 21, round));
    expect(megabytes()).toEqual([16]);
    await vi.waitUntil(() => megabytes()[0] === 0, SOON);
    expect(new Set(valuesOf(await act(served, "echo", filled(2 ** 18, 9))))).toEqual(new Set([9]));
    await failure(act(served, "exit", filled(2 ** 21, 1)));
    await served.server.close();
    expect(megabytes()).toEqual([]);
    expect(readFileSync("/proc/self/maps", "utf8")).not.toContain("memfd:");
  });

  test("without the addon, large tensors cross the socket", async () => {
    const repository = writeRepository({
      "m/1/model.mjs": `export default { ${TENSORS}, execute: ({ inputs }) => ({ Y: inputs.X }) };`,
    });
    const script = `import { isSharedMemoryAvailable } from "@x/shm/mapping";
      import { serve, tensor } from "@x/stub";
      const server = await serve(${JSON.stringify({ ...NO_SOCKETS, repository })});
      const X = tensor(Int32Array.from({ length: 1e6 }, (_, index) => index));
      const { outputs } = await server.client.infer("m", { X });
      console.log(isSharedMemoryAvailable(), outputs.Y.data.length, outputs.Y.data.every((y, index) => y === index));
      await server.close();`;
    const env = { ...process.env, XINFER_SHM_ADDON: "/absent.node", NO_COLOR: "1", FORCE_COLOR: undefined };
    const server = spawn(process.execPath, ["--input-type=module", "-e", script], {
      cwd: REPOSITORY,
      env,
      stdio: ["ignore", "pipe", "inherit"],
    });
    expect((await server.stdout.toArray()).join("")).toBe("false 1000000 true\n");
  });
});
