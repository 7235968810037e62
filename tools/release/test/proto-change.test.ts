import { afterEach, beforeAll, expect, test } from "vitest";
import { listPackages } from "../packages.js";
import { copyOfRepository } from "./scratch.js";

const PROTO = "proto/inference/model_config.proto";
const DEPENDENTS = listPackages().map(({ manifest }) => `${manifest.name}#build`);
let copy;

beforeAll(async () => {
  copy = await copyOfRepository();
  await copy.run("npm", "run", "build");
});
afterEach(() => copy.run("git", "reset", "--quiet", "--hard", "first"));

const npm = (...args) => copy.run("npm", "run", "--silent", ...args);
const addField = () => copy.edit(PROTO, "message ModelConfig {", "message ModelConfig {\n  string added_field = 900;");

async function outdatedBuilds() {
  const { tasks } = JSON.parse(await copy.run(process.execPath, "tools/build/turbo.mjs", "build", "--dry-run=json"));
  return tasks
    .filter((task) => DEPENDENTS.includes(task.taskId) && task.cache.status === "MISS")
    .map((task) => task.taskId);
}

test("an untouched copy is up to date and passes every check", async () => {
  await copy.run("git", "tag", "first");
  expect(await outdatedBuilds()).toEqual([]);
  for (const check of ["generate:check", "proto:check", "api:check"]) await npm(check);
});

test("a new field appears in the types, rebuilds the dependents and shows in the API snapshot", async () => {
  addField();
  expect((await outdatedBuilds()).sort()).toEqual(DEPENDENTS.toSorted());
  await npm("build");
  copy.write(
    "tools/probe.ts",
    'import type { ModelConfig } from "@x/http";\nexport type Added = ModelConfig["addedField"];',
  );
  await copy.run("node_modules/.bin/tsc", "--project", "tools", "--noEmit");
  const program =
    'import { parseModelConfig } from "@x/protocol/config"; console.log(parseModelConfig("added_field: \'new\'").addedField);';
  expect(await copy.node("probe.mjs", program)).toBe("new");
  await npm("proto:check");
  await expect(npm("api:check")).rejects.toThrow("packages/protocol/api/protocol.api.md");
  await copy.run("git", "clean", "--force", "--quiet");
});

test("stale generated code fails, even after a build has repaired the files on disk", async () => {
  addField();
  await copy.commit();
  await expect(npm("generate:check")).rejects.toThrow("Generated code is stale");
  await npm("build");
  await expect(npm("generate:check")).rejects.toThrow("Generated code is stale");
});

test("a change that breaks the wire fails", async () => {
  copy.edit(PROTO, "max_batch_size = 4", "max_batch_size = 904");
  await expect(npm("proto:check")).rejects.toThrow(/max_batch_size.* was deleted/);
});
