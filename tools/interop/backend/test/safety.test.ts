import { readlinkSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { GrpcClient } from "@x/grpc";
import { describe, expect, test, vi } from "vitest";
import { stageRepository } from "../../../conformance/repository.js";
import {
  addend,
  collect,
  EVENTUALLY,
  expectFailure,
  failure,
  Journal,
  only,
} from "../../../conformance/test/helpers.js";
import { startNodeTriton } from "../../peers/node-backend.js";
import { childrenOf, descriptorsOf, isRunning } from "../processes.js";
import { doing, expectLog, integers, useTriton } from "./support.js";

const at = useTriton(async (repository) => {
  for (const name of ["misbehave", "ticker", "caller"]) await repository.add(name);
  await stageRepository(repository.path, "node", ["accumulate"]);
  await stageRepository(repository.path, "python", ["sleep"]);
  const limits = ["execution-timeout-ms=3000", "unload-timeout-ms=300"];
  return {
    args: limits.map((limit) => `--backend-config=node,${limit}`),
    env: { NODE_OPTIONS: "--max-old-space-size=100" },
  };
});

const act = (action: string, model = "misbehave") => at.grpc.infer(model, doing(action)).then(only) as Promise<number>;
const expectGone = (id: number) => expect.poll(() => isRunning(id), EVENTUALLY).toBe(false);

async function expectUnloaded(model: string): Promise<void> {
  const state = async () => (await at.grpc.getModelRepositoryIndex()).find(({ name }) => name === model)?.state;
  await vi.waitFor(async () => expect(await state()).toBe("UNAVAILABLE"), EVENTUALLY);
}

/** Checks that an action ends the process, fails with the cause, and that a new process takes the next request. */
async function expectRestart(action: string, cause: RegExp): Promise<void> {
  const before = await act("report");
  await expectFailure(act(action), "INTERNAL", cause);
  expect(await act("report")).not.toBe(before);
  await expectGone(before);
}

test.each([
  ["wrongDatatype", /'ID'.*FP32/],
  ["wrongRank", /'ID'.*\[1, ?1\]/],
  ["unknownOutput", /OTHER/],
])("an output is refused: %s", (action, message) => expectFailure(act(action), "INTERNAL", message));

test("an output that the request names may not be left out", () =>
  expectFailure(at.grpc.infer("misbehave", doing("report"), { outputs: ["UNUSED"] }), "INTERNAL", /'UNUSED'/));

test.each([
  ["RESOURCE_EXHAUSTED", "UNAVAILABLE"],
  ["OUT_OF_RANGE", "INVALID_ARGUMENT"],
  ["DEADLINE_EXCEEDED", "INTERNAL"],
])("%s, which Triton lacks, arrives as %s with its name in the message", (code, nearest) =>
  expectFailure(act(`fail ${code}`), nearest, `${code}: failed as asked`),
);

describe("a process that ends fails its call with the cause, and is restarted", () => {
  test.each([
    ["exit", /'misbehave_0' ended: it exited with code 7/],
    ["abort", /killed by SIGABRT/],
    ["throwLater", /SyntaxError/],
    ["exhaustHeap", /ran out of memory/],
    ["closeChannel", /closed its channel/],
    ["spin", /stuck for 3000 ms.*execution-timeout-ms/],
  ])("%s", (action, cause) => expectRestart(action, cause));

  const response = (tensor: string) => `0a01000000 00 ${"00000000".repeat(3)} 01000000 0100000059 ${tensor} 00000000`;
  const framed = (hex: string) => {
    const bytes = Buffer.from(hex.replaceAll(" ", ""), "hex");
    return `${Buffer.from(Uint32Array.of(bytes.length).buffer).toString("hex")}${bytes.toString("hex")}`;
  };
  test.each([
    ["an absurd length", "ffffffff", /claims 4294967295 bytes/],
    ["an unknown type", framed("63 00000000"), /type 99/],
    ["a slot that is not in use", framed("0f 05000000"), /frees a slot/],
    ["a shape beyond its data", framed(response("08 01000000 0000010000000000 00 00000000")), /smaller than its shape/],
    ["a slot beyond the pool", framed(response("02 00000000 01 ffffffff 01000000")), /outside the pool/],
  ])("a frame with %s", (_, hex, cause) => expectRestart(`frame ${hex}`, cause));

  test("a stream keeps the responses that came before", async () => {
    const seen: Parameters<typeof only>[0][] = [];
    await expectFailure(collect(at.grpc.inferStream("ticker", { IN: integers(1, 2, -2) }), seen), "INTERNAL", /code 3/);
    expect(seen.map(only)).toEqual([1, 2]);
  });

  test("the processes that it started go with it", async () => {
    const child = await act("startChild");
    expect(isRunning(child)).toBe(true);
    await expectFailure(act("exit"), "INTERNAL");
    await expectGone(child);
  });

  test("it runs the code that was loaded, whatever the file holds by now", async () => {
    await at.repository.add("edited", "misbehave.ts");
    await at.grpc.loadModel("edited");
    await writeFile(join(at.repository.path, "edited/1/model.ts"), "half an edit {");
    await expectFailure(act("exit", "edited"), "INTERNAL");
    expect(await act("report", "edited")).toBeGreaterThan(0);
  });

  test("a sequence does not go on from an empty state", async () => {
    const others = childrenOf(at.triton.pid);
    const config = await at.grpc.getModelConfig("accumulate");
    await at.grpc.loadModel("accumulate", { config: { ...config, parameters: { new: { stringValue: "copy" } } } });
    const step = (start: boolean) => at.grpc.infer("accumulate", addend(1), { sequence: { id: 1, start } });
    await step(true);
    process.kill(
      childrenOf(at.triton.pid).find((id) => !others.includes(id))!,
      "SIGKILL",
    );
    await expectLog(at.triton, /'accumulate_0\w*' has been restarted/);
    await expect(step(false)).rejects.toThrow(/state/);
    await at.grpc.infer("accumulate", addend(1), { sequence: { id: 1, start: true, end: true } });
  });
});

test("a model that waits too long for another has its call failed, and the other is cancelled", async () => {
  const journal = new Journal();
  const call = at.grpc.infer("caller", doing(`sleep sleep ${journal.parameters.journal}`));
  await expectFailure(call, "INTERNAL", /DEADLINE_EXCEEDED: .*no response for 3000 ms/);
  await journal.expectEvent("cancelled");
});

describe("a model unloads", () => {
  test("after its finalize, and leaves no process or shared memory", async () => {
    const pools = () => descriptorsOf(at.triton.pid).filter((name) => name.includes("memfd:")).length;
    const before = pools();
    await at.repository.add("tidy", "misbehave.ts");
    await at.grpc.loadModel("tidy");
    const id = await act("report", "tidy");
    expect(pools()).toBe(before + 1);
    await at.grpc.unloadModel("tidy");
    await expectUnloaded("tidy");
    await expectLog(at.triton, `process ${id} finalizes`);
    expect([isRunning(id), pools()]).toEqual([false, before]);
  });

  test("while it streams without end", async () => {
    const seen: Parameters<typeof only>[0][] = [];
    const stream = collect(at.grpc.inferStream("ticker", { IN: integers(-3) }), seen);
    const failed = expectFailure(stream, "INTERNAL", /still busy 300 ms after its model was unloaded/);
    await expect.poll(() => seen.length, EVENTUALLY).toBeGreaterThan(0);
    await at.grpc.unloadModel("ticker");
    await Promise.all([failed, expectUnloaded("ticker")]);
  });

  test("in part, when a new config removes an instance that is streaming", async () => {
    const instances = (count: number) => `instance_group { count: ${count} kind: KIND_CPU }`;
    await at.repository.add("scaled", "ticker.ts", instances(2));
    await at.grpc.loadModel("scaled");
    const before = childrenOf(at.triton.pid).length;
    const seen = Array.from({ length: 16 }, (): Parameters<typeof only>[0][] => []);
    const ends = seen.map((into) => failure(collect(at.grpc.inferStream("scaled", { IN: integers(-3) }), into)));
    await expect.poll(() => seen.every(({ length }) => length > 0), EVENTUALLY).toBe(true);
    await at.repository.write("scaled", { "config.pbtxt": `backend: "node"\n${instances(1)}` });
    await at.grpc.loadModel("scaled");
    await expect.poll(() => childrenOf(at.triton.pid).length, EVENTUALLY).toBe(before - 1);
    await at.grpc.unloadModel("scaled");
    for (const { message } of await Promise.all(ends)) expect(message).toMatch(/still busy 300 ms after/);
    await expectUnloaded("scaled");
  });

  test("when its finalize never returns", { concurrent: true }, async () => {
    await at.repository.add(
      "clinging",
      "misbehave.ts",
      'parameters { key: "finalize" value { string_value: "spin" } }',
    );
    await at.grpc.loadModel("clinging");
    await at.grpc.unloadModel("clinging");
    await expectUnloaded("clinging");
    await expectLog(at.triton, /'clinging_0' did not finalize in time/);
  });

  test("when it cannot be restarted, and meanwhile refuses requests with the cause", { concurrent: true }, async () => {
    const marker = JSON.stringify(join(at.repository.path, "marker"));
    const code = `
      import { existsSync, writeFileSync } from "node:fs";
      export default {
        inputs: { DO: { datatype: "BYTES", dims: [1] } },
        initialize() { if (existsSync(${marker})) throw new Error("the database is down"); },
        execute() { writeFileSync(${marker}, ""); process.exit(1); },
      };`;
    await at.repository.write("doomed", { "config.pbtxt": 'backend: "node"', "1/model.ts": code });
    await at.grpc.loadModel("doomed");
    await expectFailure(act("", "doomed"), "INTERNAL");
    await expectFailure(act("", "doomed"), "UNAVAILABLE", /being restarted.*the database is down/s);
    await at.grpc.unloadModel("doomed");
    await expectUnloaded("doomed");
  });
});

test("a model process holds none of Triton's sockets", async () => {
  const tritons = descriptorsOf(at.triton.pid).filter((name) => name.startsWith("socket:"));
  const output = readlinkSync(`/proc/${at.triton.pid}/fd/1`);
  await expectRestart("exit", /code 7/);
  const shared = descriptorsOf(await act("report")).filter((name) => tritons.includes(name));
  expect(tritons.length).toBeGreaterThan(5);
  expect(shared.filter((name) => name !== output)).toEqual([]);
});

test("after Triton gets SIGKILL, neither a busy model process nor its child is left", async () => {
  await using triton = await startNodeTriton({ repository: at.repository.path, load: ["misbehave"] });
  await using client = new GrpcClient(triton.grpcAddress, { retry: false });
  const ids = [only(await client.infer("misbehave", doing("startChild"))) as number, ...childrenOf(triton.pid)];
  const call = expectFailure(client.infer("misbehave", doing("spin")), "UNAVAILABLE");
  await expectLog(triton, /starts spin/);
  expect(ids.map(isRunning)).toEqual([true, true]);
  process.kill(triton.pid, "SIGKILL");
  await Promise.all([call, ...ids.map(expectGone)]);
});
