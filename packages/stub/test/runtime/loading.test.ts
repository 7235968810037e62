import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import * as everything from "@x/stub";
import { describe, expect, test } from "vitest";
import * as sdk from "@x/runtime";
import { readDefinition } from "@x/runtime/internal";
import { failure, ints, NO_SOCKETS, valuesOf, writeRepository } from "./harness.js";

const { serve } = everything;
const TENSORS = `inputs: { X: { datatype: "INT32", dims: [-1] } }, outputs: { Y: { datatype: "INT32", dims: [-1] } }`;
const USES_SDK = `import { defineModel, tensor } from "@x/stub";
  import { elementSize } from "@x/protocol";
  export default defineModel({ ${TENSORS}, execute: () => ({ Y: tensor(Int32Array.of(elementSize("INT32"))) }) });`;

test("TypeScript, ES modules and CommonJS load from a folder with no node_modules", async () => {
  const repository = writeRepository({
    "ts/1/model.ts": `import { tensor } from "@x/stub"; import { Size } from "./size.js";
      export default { ${TENSORS}, execute: (): object => ({ Y: tensor(Int32Array.of(Size.Four)) }) };`,
    "ts/1/size.ts": "export enum Size { Four = 4 }",
    "mjs/1/model.mjs": USES_SDK,
    "js/1/model.js": USES_SDK,
    "cjs/1/model.js": `const { tensor } = require("@x/stub");
      module.exports = { ${TENSORS}, execute: () => ({ Y: tensor(Int32Array.of(4)) }) };`,
    "configured/config.pbtxt": `backend: "node" instance_group { count: 2 } parameters { key: "n" value { string_value: "4" } }
      input { name: "X" data_type: TYPE_INT32 dims: -1 } output { name: "Y" data_type: TYPE_INT32 dims: 1 }`,
    "configured/1/model.mjs": `export default { initialize({ config }) { this.n = +config.parameters.n.stringValue; },
      execute() { return { Y: this.n }; } };`,
  });
  await using server = await serve({ ...NO_SOCKETS, repository });
  for (const name of ["ts", "mjs", "js", "cjs", "configured"]) {
    expect([name, ...valuesOf(await server.client.infer(name, ints()))]).toEqual([name, 4]);
  }
});

test("a JavaScript model that imports the installed SDK loads neither the server nor jiti", async () => {
  const repository = writeRepository({
    "models/m/1/model.mjs": `import * as sdk from "@x/stub"; import { createRequire } from "node:module";
      const loaded = Object.keys(createRequire(import.meta.url).cache).filter((file) => /jiti|grpc|prom-client/.test(file));
      export default sdk.defineModel({ ${TENSORS}, execute: () => ({ Y: [loaded.length, Number("serve" in sdk)] }) });`,
  });
  symlinkSync(fileURLToPath(new URL("../../../../node_modules", import.meta.url)), join(repository, "node_modules"));
  await using server = await serve({ ...NO_SOCKETS, repository: join(repository, "models") });
  expect(valuesOf(await server.client.infer("m", ints()))).toEqual([0, 0]);
});

test("a model process's SDK lacks only what runs a server", () => {
  expect(Object.keys(everything).filter((name) => !(name in sdk))).toSatisfy((names: string[]) =>
    names.every((name) => /serve|repository|tracer|standIn/i.test(name)),
  );
});

test("a broken model fails with its file and line, and the others serve", async () => {
  const broken: Record<string, [file: string, text: string, reason: RegExp]> = {
    syntax: ["model.ts", "\n\nconst x: = 1;", /model\.ts:3: SyntaxError/],
    syntaxJs: ["model.mjs", "\nexport default {{;", /model\.mjs:2: SyntaxError/],
    noExecute: [
      "model.ts",
      `// one\nexport default { ${TENSORS}, excute() {} };`,
      /model\.ts:2: .*no execute.*'excute'/,
    ],
    empty: ["model.mjs", "", /model\.mjs:1: .*no execute/],
    named: [
      "model.ts",
      `export const scorer = { ${TENSORS}, execute() {} };`,
      /model\.ts:1: the file has no default export.*add "export default scorer"/,
    ],
    namedJs: ["model.mjs", "export const size = 1;", /no default export.*export default defineModel/],
    inShared: ["model.ts", 'import "../../lib/broken.js";', /lib[\\/]broken\.ts:2: SyntaxError/],
    revoked: [
      "model.mjs",
      "const { proxy, revoke } = Proxy.revocable({}, {}); revoke(); throw proxy;",
      /model\.mjs:1: /,
    ],
    topLevel: ["model.mjs", "\n\n\nnull.x;", /model\.mjs:4: TypeError/],
    noImport: ["model.ts", '\nimport x from "absent-package";\nexport default x;', /model\.ts:2: .*absent-package/],
    throws: [
      "model.ts",
      `type A = 1;\nexport default { ${TENSORS}, execute() {},\n async initialize() {\n throw new Error("no weights"); } };`,
      /model\.ts:4: initialize threw: no weights/,
    ],
    throwsText: [
      "model.mjs",
      `export default { ${TENSORS}, execute() {},\n initialize() { throw "text"; } };`,
      /model\.mjs:2: initialize threw: text/,
    ],
    exits: ["model.mjs", "process.exit(7);", /exited with code 7/],
  };
  const files = Object.entries(broken).map(([name, [file, text]]) => [`${name}/1/${file}`, text]);
  const repository = writeRepository({
    ...Object.fromEntries(files),
    "lib/broken.ts": "\nconst x: = 1;",
    "good/1/model.mjs": USES_SDK,
  });
  await using server = await serve({ ...NO_SOCKETS, repository, exitOnError: false });
  const reasons = Object.fromEntries(
    (await server.client.getModelRepositoryIndex()).map(({ name, reason }) => [name, reason]),
  );
  for (const [name, [, , reason]] of Object.entries(broken)) expect.soft(reasons[name], name).toMatch(reason);
  expect(valuesOf(await server.client.infer("good", ints()))).toEqual([4]);
});

test("an inline model's initialize fails the start", async () => {
  const initialize = () => Promise.reject(new Error("no weights"));
  const X = { datatype: "INT32", dims: [1] };
  const models = { m: { inputs: { X }, outputs: { X }, execute: () => ({}), initialize } };
  expect((await failure(serve({ ...NO_SOCKETS, models }))).message).toMatch(/'m'.*initialize threw: no weights/);
});

describe("a definition", () => {
  const execute = () => ({});
  test.each([
    [execute, /must be an object/],
    [{ execute: 1 }, /execute must be a function/],
    [{ execute, executeBatch: execute }, /keep one/],
    [{ execute, concurrency: 0 }, /concurrency must be/],
    [{ execute, inputs: [] }, /inputs must be an object/],
    [{ execute, inputs: { X: { datatype: "float32", dims: [1] } } }, /input 'X'.*did you mean FP32/],
    [{ execute, outputs: { Y: { datatype: "FP32", shape: [1] } } }, /output 'Y' has no setting 'shape'.*dims/],
    [{ execute, outputs: { Y: { datatype: "FP32" } } }, /output 'Y' needs dims/],
  ])("%j is refused", (definition, message) => {
    expect(() => readDefinition(definition)).toThrow(message);
  });
});
