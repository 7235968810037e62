// Uses `context.client` as the input DO says, and reports what came of it as JSON.
import { defineModel, type ExecutionContext, type InferenceError, tensor } from "@x/stub";

const row = (value: number) => tensor(new Int32Array(16).fill(value), { shape: [1, 16] });
const asking = (text: string) => ({ DO: tensor([text]) });

type Action = (client: ExecutionContext["client"], ...words: string[]) => Promise<unknown>;

const actions: Record<string, Action> = {
  async add(client, model) {
    const options = { id: "inner", outputs: ["OUTPUT1"] };
    const { outputs, id, version } = await client.infer(model, { INPUT0: row(5), INPUT1: row(2) }, options);
    return [Object.keys(outputs), outputs["OUTPUT1"]!.data[0], id, version];
  },
  async large(client, model) {
    const data = Float32Array.from({ length: 500_000 }, (_, index) => index);
    const calls = Array.from({ length: 20 }, (_, call) => client.infer(model, { INPUT0: tensor(data.subarray(call)) }));
    const echoes = (await Promise.all(calls)).map(({ outputs }) => outputs["OUTPUT0"]!.data as Float32Array);
    return echoes.every((echo, call) => echo.length === 500_000 - call && echo.every((x, at) => x === at + call));
  },
  async stream(client, model, ...values) {
    const seen: unknown[] = [];
    try {
      const inputs = { IN: tensor(Int32Array.from(values, Number)) };
      for await (const { outputs } of client.inferStream(model, inputs)) seen.push(outputs["OUT"]!.data[0]);
    } catch (error) {
      seen.push((error as InferenceError).code);
    }
    return seen;
  },
  async longStream(client, model) {
    let next = 0;
    const inputs = { COUNT: tensor(Int32Array.of(700)), SIZE: tensor(Int32Array.of(10_000)) };
    for await (const { outputs } of client.inferStream(model, inputs)) if (outputs["OUT"]!.data[0] === next) next++;
    return next;
  },
  async steps(client, model) {
    await using sequence = client.sequence(model);
    const step = async () => (await sequence.infer({ INPUT: tensor(Int32Array.of(4), { shape: [1, 1] }) })).outputs;
    return [(await step())["OUTPUT"]!.data[0], (await step())["OUTPUT"]!.data[0]];
  },
  async parameters(client, model) {
    return (await client.infer(model, asking("parameters"), { parameters: { a: "é", b: -3, c: true } })).parameters;
  },
  sleep: (client, model, journal) =>
    client.infer(model, { DELAY_MS: tensor(Uint32Array.of(600_000), { shape: [1, 1] }) }, { parameters: { journal } }),
  classify: (client, model) =>
    client.infer(model, { INPUT0: row(5), INPUT1: row(2) }, { outputs: { OUTPUT0: { classification: 1 } } }),
  unary: (client, model) => client.infer(model, { IN: tensor(Int32Array.of(1)) }),
  pass: async (client, model, ...rest) =>
    JSON.parse((await client.infer(model, asking(rest.join(" ")))).outputs["REPORT"]!.strings()[0]!) as unknown,
  describe: async (client, model) => ({
    live: await client.isServerLive(),
    ready: [await client.isModelReady(model), await client.isModelReady("absent")],
    server: (await client.getServerMetadata()).name,
    platform: (await client.getModelMetadata(model)).platform,
    maxBatchSize: (await client.getModelConfig(model)).maxBatchSize,
    listed: (await client.getModelRepositoryIndex({ ready: true })).some(({ name }) => name === model),
    statistics: (await client.getInferenceStatistics(model)).modelStats[0]?.name,
  }),
  async load(client, model) {
    const code = "export default { execute: () => ({ Y: 42 }) };";
    const [input, output] = [[], [{ name: "Y", dataType: "TYPE_INT32" as const, dims: [1] }]];
    await client.loadModel(model, { config: { backend: "node", input, output }, files: { "1/model.js": code } });
    const { outputs } = await client.infer(model, {});
    await client.unloadModel(model);
    return [outputs["Y"]!.data[0], await client.isModelReady(model)];
  },
  logSettings: (client) => client.getLogSettings(),
};

export default defineModel({
  inputs: { DO: { datatype: "BYTES", dims: [1] } },
  outputs: { REPORT: { datatype: "BYTES", dims: [1] } },
  async execute({ inputs }, { client, config, send }) {
    const [action = "", ...words] = inputs.DO.strings()[0]!.split(" ");
    const outputs = { REPORT: JSON.stringify(await actions[action]!(client, ...words)) };
    return config.modelTransactionPolicy?.decoupled ? send(outputs) : outputs;
  },
});
