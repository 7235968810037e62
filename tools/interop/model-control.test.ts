// Every case runs on the real Triton and on our server. Where they differ, the case says so.
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { GrpcClient } from "@x/grpc";
import { HttpClient, tensor } from "@x/http";
import { checkRepository } from "@x/stub";
import { afterAll, describe, expect, test, vi } from "vitest";
import { adder, chain, int32, removeScratch, scratchFolder, TWINS } from "./twins.js";

const EXPLICIT = "--model-control-mode=explicit";
const eventually = (check: () => unknown) => vi.waitFor(check, { timeout: 60_000, interval: 50 });
const flagsFor = (...repositories: string[]) => repositories.map((path) => `--model-repository=${path}`);

/** What a model adds to its input. */
async function added(client: HttpClient | GrpcClient, model: string): Promise<unknown> {
  return (await client.infer(model, { X: tensor(Int32Array.of(0)) }, { retry: false })).outputs["Y"]!.data[0];
}

afterAll(removeScratch);

test("a config that Triton refuses and our server loads has a warning", async () => {
  const hinted = [int32("X"), int32("HINT")];
  const fromStream = { modelName: "stream", modelVersion: -1, inputMap: { X: "X" }, outputMap: { Y: "Y" } };
  const lenient = {
    no_platform: chain(["plain"]),
    stream_and_input: chain([], {
      ensembleScheduling: {
        step: [
          { ...fromStream, outputMap: { Y: "part" } },
          { ...fromStream, modelName: "hinted", inputMap: { X: "X", HINT: "part" } },
        ],
      },
    }),
    stream_and_output: chain([], {
      output: [int32("Y"), int32("Z")],
      ensembleScheduling: { step: [fromStream, { ...fromStream, modelName: "plain", outputMap: { Y: "Z" } }] },
    }),
    gpus_on_cpu: adder(0, { instanceGroup: [{ kind: "KIND_CPU", gpus: [0] }] }),
    other_runtime: adder(0, { runtime: "libother.so" }),
  };
  const steps = {
    plain: adder(0),
    hinted: adder(0, { input: hinted }),
    stream: adder(0, { modelTransactionPolicy: { decoupled: true } }),
  };
  const names = Object.keys(lenient).sort();
  for (const twin of TWINS) {
    const repository = twin.repository({ ...steps, ...lenient });
    const file = join(repository, "no_platform/config.pbtxt");
    writeFileSync(file, readFileSync(file, "utf8").replace('platform: "ensemble"', ""));
    await using server = await twin.start([...flagsFor(repository), "--exit-on-error=false"], "/v2");
    await using client = new HttpClient(server.httpAddress);
    const ready = (await client.getModelRepositoryIndex({ ready: true })).map(({ name }) => name);
    expect(ready.sort()).toEqual([...Object.keys(steps), ...(twin.name === "Triton" ? [] : names)].sort());
    if (twin.name === "Triton") continue;
    const problems = await checkRepository(repository);
    expect(problems.map(({ model, severity }) => [model, severity])).toEqual(names.map((name) => [name, "warning"]));
  }
});

describe.each(TWINS)("$name", (twin) => {
  test("under namespacing, an ensemble's step is looked up again as models come and go", async () => {
    const first = twin.repository({ step: adder(1), ours: chain(["step"]) });
    const second = twin.repository({ step: adder(2), theirs: chain(["step"]) });
    const third = twin.repository({});
    const polling = ["--model-namespacing=true", "--model-control-mode=poll", "--repository-poll-secs=1"];
    await using server = await twin.start([...flagsFor(first, second, third), ...polling]);
    await using client = new HttpClient(server.httpAddress);
    const both = () => Promise.all([added(client, "ours"), added(client, "theirs")]);
    expect(await both()).toEqual([1, 2]);
    await expect(added(client, "step")).rejects.toThrow("ambiguity");

    rmSync(join(first, "step"), { recursive: true });
    await eventually(async () => expect(await both()).toEqual([2, 2]));
    expect(await added(client, "step")).toBe(2);

    twin.add(third, { step: adder(3) });
    await eventually(() => expect(added(client, "step")).rejects.toThrow("ambiguity"));
    await eventually(async () => expect(await client.isModelReady("ours")).toBe(false));
    await eventually(async () => expect(await added(client, "theirs")).toBe(2));
  });

  test("unloading a step waits for its ensemble's load", async () => {
    const gate = join(scratchFolder(), "gate");
    const slow = adder(2, { parameters: { gate: { stringValue: gate } } });
    const repository = twin.repository({ quick: adder(1), slow, both: chain(["quick", "slow"]) });
    await using server = await twin.start([...flagsFor(repository), EXPLICIT]);
    await using client = new HttpClient(server.httpAddress);
    // A load holds one of Triton's HTTP threads, and with it any other connection that the thread serves.
    await using caller = new GrpcClient(server.grpcAddress);
    const loading = client.loadModel("both");
    await eventually(() => expect(existsSync(`${gate}.reached`)).toBe(true));
    await eventually(async () => expect(await added(caller, "quick")).toBe(1));
    const unloading = client.unloadModel("quick");
    for (let call = 0; call < 50; call++) expect(await added(caller, "quick")).toBe(1);
    writeFileSync(gate, "");
    await Promise.all([loading, unloading]);
    await eventually(async () =>
      expect(await Promise.all(["quick", "slow", "both"].map((model) => client.isModelReady(model)))).toEqual([
        false,
        true,
        false,
      ]),
    );
  });

  test("with --exit-on-error=false, a missing repository leaves the server up, and neither live nor ready", async () => {
    const flags = [...flagsFor(join(scratchFolder(), "missing")), "--exit-on-error=false"];
    await using server = await twin.start(flags, "/v2");
    await using client = new HttpClient(server.httpAddress, { retry: false });
    expect([await client.isServerLive(), await client.isServerReady()]).toEqual([false, false]);
  });

  test("a plain load keeps a config override on Triton, and returns to the file on our server", async () => {
    await using server = await twin.start([...flagsFor(twin.repository({ m: adder(1) })), EXPLICIT]);
    await using client = new HttpClient(server.httpAddress);
    await client.loadModel("m", { config: { ...adder(5), backend: twin.name === "Triton" ? "python" : "node" } });
    expect(await added(client, "m")).toBe(5);
    await client.loadModel("m");
    expect(await added(client, "m")).toBe(twin.name === "Triton" ? 5 : 1);
  });
});
