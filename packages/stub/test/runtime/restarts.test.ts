import { existsSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { serve } from "@x/stub";
import { expect, onTestFinished, test, vi } from "vitest";
import { failure, ints, Journal, NO_SOCKETS, valuesOf, writeRepository } from "./harness.js";

const TENSORS = `inputs: { X: { datatype: "INT32", dims: [-1] } }, outputs: { Y: { datatype: "INT32", dims: [-1] } }`;
const BODY = `{ ${TENSORS}, async execute({ inputs }) {
  if (inputs.X.data[0] === 0) process.exit(1);
  return { Y: [own, shared, table.value, (await import("./late.mjs")).late, dependency, Number(readFileSync(data))] };
} }`;
const IMPORTS = `import { readFileSync } from "node:fs"; import { createRequire } from "node:module";
  import { shared } from "../../lib/shared.mjs"; import dependency from "dependency";
  const require = createRequire(import.meta.url), data = new URL("data.txt", import.meta.url);
  const table = require("./" + "table.json");`;

test.each([
  ["model.ts", "own.ts", `${IMPORTS} import { own } from "./own"; export default ${BODY};`],
  ["model.mjs", "own.mjs", `${IMPORTS} import { own } from "./own.mjs"; export default ${BODY};`],
])("a restart runs the %s and the imports that last loaded, whatever has been saved since", async (file, own, code) => {
  const root = writeRepository({
    [`models/m/1/${file}`]: code,
    [`models/m/1/${own}`]: "export const own = 1;",
    "common/shared.mjs": "export const shared = 2;",
    "models/m/1/table.json": '{ "value": 3 }',
    "models/m/1/late.mjs": "export const late = 4;",
    "node_modules/dependency/index.js": "module.exports = 5;",
    "models/m/1/data.txt": "6",
  });
  vi.stubEnv("TMPDIR", join(root, "tmp"));
  onTestFinished(() => void vi.unstubAllEnvs());
  symlinkSync(join(root, "common"), join(root, "models/lib"));
  const save = (path: string, text: string) => writeFileSync(join(root, path), text);
  const journal = new Journal();
  const repository = join(root, "models");
  await using server = await serve({
    ...NO_SOCKETS,
    repository,
    modelControlMode: "explicit",
    loadModels: ["m"],
    logger: journal,
  });
  const afterRestart = async () => {
    await failure(server.client.infer("m", ints(0)));
    return valuesOf(await server.client.infer("m", ints(1)));
  };
  expect(await afterRestart()).toEqual([1, 2, 3, 4, 5, 6]);
  expect(journal.lines.join()).not.toContain("has changed");

  save(`models/m/1/${file}`, "export default {{");
  rmSync(join(root, "models/m/1", own));
  save("common/shared.mjs", "export const shared = 20;");
  save("models/m/1/table.json", '{ "value": 30 }');
  save("models/m/1/late.mjs", "export const late = 40;");
  for (let round = 0; round < 2; round++) expect(await afterRestart()).toEqual([1, 2, 3, 4, 5, 6]);
  expect(await journal.take("has changed")).toMatch(/model\.\w+' has changed.*reload the model/);

  save(`models/m/1/${file}`, code);
  save(`models/m/1/${own}`, "export const own = 10;");
  await server.client.loadModel("m");
  expect(await afterRestart()).toEqual([10, 20, 30, 40, 5, 6]);
});

test.each([true, false])("while an execution blocks a model process, its last readiness, %s, stands", async (ready) => {
  const repository = writeRepository({
    "m/1/model.mjs": `import { existsSync, writeFileSync } from "node:fs";
      export default { ${TENSORS}, isReady: () => ${ready}, execute(_, { modelDirectory }) {
        writeFileSync(modelDirectory + "/started", "");
        while (!existsSync(modelDirectory + "/release")) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
        return { Y: [1] };
      } };`,
  });
  await using server = await serve({ ...NO_SOCKETS, repository });
  const blocked = server.client.infer("m", ints());
  await vi.waitUntil(() => existsSync(join(repository, "m/started")), { timeout: 30_000 });
  expect([await server.client.isModelReady("m"), await server.client.isServerReady()]).toEqual([ready, ready]);
  writeFileSync(join(repository, "m/release"), "");
  expect(valuesOf(await blocked)).toEqual([1]);
});
