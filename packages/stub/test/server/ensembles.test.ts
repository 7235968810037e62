import { renameSync } from "node:fs";
import { join } from "node:path";
import { deferred } from "@x/protocol/internal";
import { defineModel } from "@x/stub";
import { expect, it, vi } from "vitest";
import { constant, echo, ensembleFiles, inputs, outputs, start, through, valueOf, writeTree } from "./support.js";

const eventually = (check: () => unknown) => vi.waitFor(check, { timeout: 50_000, interval: 20 });

it("lets a step leave out an output that feeds only an optional input", async () => {
  const sparse = defineModel({
    inputs: { ...inputs, HINT: { ...inputs.X, optional: true } },
    outputs: { ...outputs, EXTRA: outputs.Y },
    execute: (request) => ({ Y: [request.inputs.X.data[0]! + (request.inputs.HINT ? 100 : 1)] }) as never,
  });
  const step = [
    { modelName: "sparse", inputMap: { X: "X" }, outputMap: { Y: "a", EXTRA: "b" } },
    { modelName: "sparse", inputMap: { X: "a", HINT: "b" }, outputMap: { Y: "Y" } },
  ];
  const server = await start({
    models: { sparse, both: { inputs, outputs, config: { ensembleScheduling: { step } } } },
  });
  expect(await valueOf(server, "both")).toBe(3);
});

it("under namespacing, looks a step up again as models come and go", async () => {
  const repository = [1, 2].map((value) =>
    writeTree({ "m/1/model.mjs": constant(value), ...ensembleFiles(`e${value}`, "m") }),
  );
  const [third, aside] = [writeTree({}), join(writeTree({}), "m")];
  const server = await start({
    repository: [...repository, third],
    modelNamespacing: true,
    modelControlMode: "poll",
    repositoryPollMs: 20,
  });
  renameSync(join(repository[0]!, "m"), aside);
  await eventually(async () => expect([await valueOf(server, "e1"), await valueOf(server, "e2")]).toEqual([2, 2]));
  renameSync(aside, join(third, "m"));
  await eventually(() => expect(valueOf(server, "e1")).rejects.toThrow("ambiguous"));
  expect(await valueOf(server, "e2")).toBe(2);
});

it("unloads a step only after its ensemble has loaded", async () => {
  const [reached, released] = [deferred(), deferred()];
  let loads = 0;
  const slow = { ...echo, initialize: () => ++loads > 1 && (reached.resolve(), released.promise) };
  const server = await start({ models: { slow, outer: through("slow") }, modelControlMode: "explicit" });
  const { client } = server;
  await client.unloadModel("slow");
  const loading = client.loadModel("outer");
  await reached.promise;
  const unloading = client.unloadModel("slow");
  await client.isServerLive();
  released.resolve();
  await Promise.all([loading, unloading]);
  expect([await client.isModelReady("slow"), await client.isModelReady("outer")]).toEqual([false, false]);
});
