import { join } from "node:path";
import { defineModel, type ModelDefinition, serve } from "@x/stub";
import { expect, test } from "vitest";
import { ints, NO_SOCKETS, writeRepository } from "./harness.js";

const TENSORS = `inputs: { X: { datatype: "INT32", dims: [-1] } }, outputs: { Y: { datatype: "INT32", dims: [-1] } }`;
const CALLER = `import { inspect } from "node:util";
  export default { ${TENSORS}, async execute({ inputs }, { client, respond }) {
    const code = new TextEncoder().encode(${JSON.stringify(`export default { ${TENSORS}, execute: () => ({ Y: [42] }) };`)});
    const step = { id: 2n ** 63n + 1n, start: true, end: true };
    const calls = {
      live: () => client.isServerLive(),
      unknownReady: () => client.isModelReady("absent"),
      server: () => client.getServerMetadata(),
      metadata: () => client.getModelMetadata("seer", { version: "1" }),
      unknownMetadata: () => client.getModelMetadata("absent"),
      config: () => client.getModelConfig("seer"),
      statistics: () => client.getInferenceStatistics("seer"),
      trace: () => client.getTraceSettings(),
      log: () => client.updateLogSettings({ logVerboseLevel: 0 }),
      regions: () => client.getSystemSharedMemoryStatus(),
      upload: () => client.loadModel("sent", { config: { backend: "node" }, files: { "1/model.mjs": code } }),
      uploaded: () => client.infer("sent", inputs),
      index: async () => (await client.getModelRepositoryIndex({ ready: true })).map(({ name }) => name).sort(),
      unload: () => client.unloadModel("sent", { unloadDependents: true }),
      options: () => client.infer("seer", inputs, {
        id: "r7", sequence: step, priority: 3, queueTimeoutMs: 1.5, headers: { "x-tenant": "a" },
        parameters: { big: -(2n ** 62n), half: 0.5, text: "é" }, outputs: { Y: { classification: 1 } },
      }).then(({ outputs, ...rest }) => ({ ...rest, Y: outputs.Y.strings() })),
    };
    const parameters = {};
    for (const [name, call] of Object.entries(calls))
      parameters[name] = inspect(await call().catch((error) => "failed with " + error.message), { depth: null, sorted: true });
    return respond({ Y: [] }, { parameters });
  } };`;

const seer = defineModel({
  inputs: { X: { datatype: "INT32", dims: [-1] } },
  outputs: { Y: { datatype: "INT32", dims: [-1] } },
  config: { sequenceBatching: {} },
  execute: ({ inputs, parameters, sequence }, { respond }) =>
    respond({ Y: inputs.X }, { parameters: { ...parameters, sequence: String(sequence!.id) } }),
});

test("every kind of call gives a model in a process what it gives an inline one", async () => {
  const repository = writeRepository({ "caller/1/model.mjs": CALLER });
  const { default: caller } = (await import(join(repository, "caller/1/model.mjs"))) as { default: ModelDefinition };
  const run = async (options: object) => {
    await using server = await serve({ ...NO_SOCKETS, modelControlMode: "explicit", record: true, ...options });
    const { parameters } = await server.client.infer("caller", ints(5, 9));
    const { priority, queueTimeoutMs, headers } = server.requests.find(({ model }) => model === "seer")!;
    return { parameters, priority, queueTimeoutMs, headers };
  };
  const inProcess = await run({ repository, loadModels: ["caller"], models: { seer } });
  expect(inProcess).toEqual(await run({ repository: writeRepository({}), models: { seer, caller } }));
  const failed = Object.entries(inProcess.parameters).filter(([, text]) => (text as string).includes("failed with"));
  expect(failed.map(([name]) => name)).toEqual(["unknownMetadata"]);
  expect(inProcess).toMatchObject({ priority: 3, queueTimeoutMs: 1.5, headers: { "x-tenant": "a" } });
  expect(inProcess.parameters["options"]).toMatch(/'9:1'.*-4611686018427387904n.*'9223372036854775809'/s);
});
