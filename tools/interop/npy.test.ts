// The command's .npy reader and writer, against numpy's own.
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { plainValues } from "@x/protocol/internal";
import { afterAll, beforeAll, expect, it } from "vitest";
import { readNpy } from "../../packages/cli/src/npy/read.js";
import { writeNpy } from "../../packages/cli/src/npy/write.js";
import { fromRoot } from "../paths.js";
import { pythonEnvironment } from "../python/environment.js";

const folder = mkdtempSync(join(tmpdir(), "xinfer-npy-"));
const read = (name: string) => readNpy(readFileSync(join(folder, name)), name);
let expected: Record<string, { shape: number[]; values: string[] }>;

async function numpy<Result>(action: "write" | "compare"): Promise<Result> {
  const python = await pythonEnvironment("tritonclient");
  return JSON.parse(await python.run([fromRoot("tools/interop/python/numpy_files.py"), action, folder])) as Result;
}

beforeAll(async () => {
  expected = await numpy("write");
});
afterAll(() => rmSync(folder, { recursive: true }));

it("reads every dtype, version, byte order and layout", () => {
  expect(Object.keys(expected)).toHaveLength(14 * 4 * 2 * 2 * 3);
  for (const [name, array] of Object.entries(expected)) {
    const tensor = read(name);
    expect({ name, shape: tensor.shape, values: Array.from(plainValues(tensor), String) }).toEqual({ name, ...array });
  }
});

it("writes files that numpy loads as the same arrays", async () => {
  for (const name of Object.keys(expected))
    writeFileSync(join(folder, `copy-${name}`), Buffer.concat(writeNpy(read(name), name)));
  expect(await numpy("compare")).toEqual([]);
});

it.each([
  ["pickled.npy", "pickled Python objects"],
  ["complex.npy", "complex numbers"],
  ["dates.npy", ": dates"],
  ["structured.npy", "structured array"],
  ["archive.npz", "is a .npz archive"],
])("refuses %s by name", (name, message) => {
  expect(() => read(name)).toThrow(message);
});
