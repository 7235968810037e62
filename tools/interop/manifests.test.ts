import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { fromRoot } from "../paths.js";
import { pythonEnvironment, type PythonEnvironment } from "../python/environment.js";
import { removeScratch, scratchFolder } from "./twins.js";

const PAGE = fromRoot("docs/production.md");
let python: PythonEnvironment;

beforeAll(async () => {
  python = await pythonEnvironment("kserve");
});
afterAll(removeScratch);

async function check(page: string): Promise<unknown> {
  return JSON.parse(await python.run([fromRoot("tools/interop/python/check_manifests.py"), page]));
}

test("the manual's manifests fit their schemas, and KServe's service asks for what the runtime offers", async () => {
  expect(await check(PAGE)).toMatchObject({
    faults: [],
    manifests: [
      { kind: "Service" },
      { kind: "Deployment" },
      {
        kind: "ServingRuntime",
        spec: { supportedModelFormats: [{ name: "xinfer", autoSelect: true }], protocolVersions: ["v2", "grpc-v2"] },
      },
      {
        kind: "InferenceService",
        spec: { predictor: { model: { modelFormat: { name: "xinfer" }, protocolVersion: "v2" } } },
      },
    ],
  });
});

test("a misspelt field and a value of the wrong type are found", async () => {
  const page = join(scratchFolder(), "page.md");
  writeFileSync(
    page,
    readFileSync(PAGE, "utf8").replace("replicas: 3", "replicas: three").replace("storageUri:", "storageUrl:"),
  );
  expect(await check(page)).toMatchObject({
    faults: ["Deployment.spec.replicas must be int", "InferenceService.spec.predictor.model.storageUrl is unknown"],
  });
});
