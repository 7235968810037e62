import type { InferenceClient } from "@x/client";
import { Cancellation, type InferRequest } from "@x/protocol";
import { tensor } from "@x/stub";
import { describe, expect, it, onTestFinished } from "vitest";
import { assemble } from "../../src/server/assemble.js";
import { writeRepository } from "../runtime/harness.js";
import { connect, echo, start } from "./support.js";

const LENGTH = 64 * 1024;
const filled = (value: number) => ({ X: tensor(new Int32Array(LENGTH).fill(value)) });
const cached = { ...echo, config: { responseCache: { enable: true } } };
const options = { models: { echo, cached }, cacheBytes: 1 << 24, record: true };

async function inferOnCore(model: string, spent: ArrayBufferLike[] | undefined) {
  const { repository, service } = assemble(options, () => undefined);
  await repository.start();
  onTestFinished(() => repository.stop());
  const inputs = filled(7);
  const request: InferRequest = { model, version: "", id: "", parameters: {}, inputs };
  const { outputs } = await service.unary("infer", request, { cancellation: new Cancellation(), spent });
  return { input: inputs.X.data, output: outputs["Y"]!.data as Int32Array };
}

describe("the memory of an answered request", () => {
  it("is freed, or listed for the caller to free, when the caller offers that", async () => {
    const spent: ArrayBufferLike[] = [];
    const { input, output } = await inferOnCore("echo", spent);
    expect(input).toHaveLength(0);
    expect(output.at(-1)).toBe(7);
    expect(spent.map((buffer) => buffer === output.buffer)).toEqual([true]);
  });

  it("is left alone for any other caller, and for a model whose responses are cached", async () => {
    const spent: ArrayBufferLike[] = [];
    expect((await inferOnCore("echo", undefined)).input).toHaveLength(LENGTH);
    expect((await inferOnCore("cached", spent)).input).toHaveLength(LENGTH);
    expect(spent).toEqual([]);
  });

  it.each(["http", "grpc"] as const)(
    "is freed early for a model process, alone or in a batch, over %s",
    async (transport) => {
      const column = '{ datatype: "INT32", dims: [-1] }';
      const model = (batching: string) => `export default { maxBatchSize: 4, config: { ${batching} },
      inputs: { X: ${column} }, outputs: { Y: ${column} }, execute: ({ inputs }) => ({ Y: inputs.X }) };`;
      const repository = writeRepository({
        "alone/1/model.mjs": model(""),
        "batched/1/model.mjs": model("dynamicBatching: { maxQueueDelayMicroseconds: 60e6, preserveOrdering: true }"),
      });
      const server = await start({ repository, record: true });
      const client: InferenceClient = connect(server, transport);
      const values = Array.from({ length: 12 }, (_, index) => index);
      const row = (value: number) => ({ X: tensor(filled(value).X.data, { shape: [1, LENGTH] }) });
      const summary = (data: unknown) => [(data as Int32Array).length, ...new Set(data as Int32Array)];
      for (const name of ["alone", "batched"]) {
        const replies = await Promise.all(values.map((value) => client.infer(name, row(value))));
        expect(replies.map(({ outputs }) => summary(outputs["Y"]!.data))).toEqual(
          values.map((value) => [LENGTH, value]),
        );
      }
      expect(server.requests.map(({ inputs }) => inputs["X"]!.data.length)).toEqual(Array(24).fill(LENGTH));
    },
  );

  it.each(["http", "grpc"] as const)("reaches no other reply or record over %s", async (transport) => {
    const server = await start(options);
    const client: InferenceClient = connect(server, transport);
    const values = Array.from({ length: 24 }, (_, index) => index % 6);
    const distinct = (data: unknown) => [...new Set(data as Int32Array)];
    for (const model of ["echo", "cached"]) {
      const replies = await Promise.all(values.map((value) => client.infer(model, filled(value))));
      expect(replies.map(({ outputs }) => distinct(outputs["Y"]!.data))).toEqual(values.map((value) => [value]));
    }
    expect(server.requests.map(({ inputs }) => inputs["X"]!.data.length)).toEqual(Array(48).fill(LENGTH));
  });
});
