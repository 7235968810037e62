import { join } from "node:path";
import { Cancellation, DEFAULT_LIMITS, type SequenceId } from "@x/protocol";
import { createModelConfig } from "@x/protocol/config";
import { expect, onTestFinished, test } from "vitest";
import { openModel } from "../src/host/open-model.js";
import type { ModelHost } from "../src/contracts/host.js";
import type { ModelSource } from "../src/contracts/source.js";
import { ints, Journal, REPOSITORY } from "../../stub/test/runtime/harness.js";
import definition from "../../stub/test/runtime/models/steps/1/model.js";

const modelDirectory = join(REPOSITORY, "steps");
const model = { name: "steps", version: "1" };

test.each<ModelSource>([
  { ...model, kind: "inline", definition },
  { ...model, kind: "node", modelDirectory, file: join(modelDirectory, "1", "model.ts") },
])("an instance of kind $kind drops the state of a sequence that ends or expires", async (source) => {
  const opened = await openModel(source, { log: new Journal(), limits: DEFAULT_LIMITS } as unknown as ModelHost);
  const instance = await opened.createInstance(createModelConfig({ ...opened.declared, name: "steps" }), "steps_0");
  onTestFinished(() => instance.close());
  async function step(id: SequenceId, start: boolean, end = false): Promise<unknown> {
    let outcome: unknown;
    await instance.execute([
      {
        request: { model: "steps", version: "", id: "", inputs: ints(1), parameters: {}, sequence: { id, start, end } },
        outputNames: ["Y"],
        batchSize: 1,
        call: { cancellation: new Cancellation() },
        times: { queueStart: 0, computeStart: 0, computeInputEnd: 0, computeOutputStart: 0, computeEnd: 0 },
        send: ({ outputs }) => void (outcome = outputs["Y"]!.data[0]),
        finish: (error) => void (outcome ??= error?.code),
      },
    ]);
    return outcome;
  }

  expect([await step(7, true), await step(7n, false), await step("7", true)]).toEqual([1, 2, 1]);
  instance.dropSequence(7);
  expect([await step(7, false), await step("7", false, true), await step("7", false)]).toEqual([
    "FAILED_PRECONDITION",
    2,
    "FAILED_PRECONDITION",
  ]);
});
