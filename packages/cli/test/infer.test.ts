import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { tensor } from "@x/protocol";
import { deferred } from "@x/protocol/internal";
import { defineModel, serve } from "@x/stub";
import { afterAll, describe, expect, it } from "vitest";
import { accumulate, start, writeTree } from "../../stub/test/server/support.js";
import { formatResponse } from "../src/infer/format.js";
import { readNpy } from "../src/npy/read.js";
import { AWKWARD, expectRefusal, identity, launch, npyFile, stdoutOf, words, xinfer } from "./support.js";

const server = await serve({
  record: true,
  models: {
    floats: identity("FP32", [2], 2),
    longs: identity("INT64", [-1]),
    texts: identity("BYTES", [1], 2),
    odd: {
      ...identity("INT32", [1]),
      outputs: { [AWKWARD]: { datatype: "INT32", dims: [1] } },
      execute: () => ({ [AWKWARD]: [7] }),
    },
    grid: { ...identity("INT32", [-1, -1]), decoupled: true, execute: () => undefined },
    accumulate,
    words,
  },
});
afterAll(() => server.close());
const http = ["infer", "-u", server.httpAddress];
const saved = (...path: string[]) => readNpy(readFileSync(join(...path)), "the file").toArray();

describe.each(["http", "grpc"] as const)("over %s", (protocol) => {
  const infer = ["infer", "-i", protocol, "-u", server[`${protocol}Address`]];

  it("prints exact JSON, and sends the request's options", async () => {
    const options = ["--id", "r1", "--parameter", "t=1.0", "--parameter", 'n="1"', "-H", "X-Team: a b"];
    const stdout = await stdoutOf([...infer, "longs", "X=[9007199254740993]", ...options, "--json"]);
    expect(JSON.parse(stdout)).toMatchObject({
      model: "longs",
      id: "r1",
      outputs: { Y: { datatype: "INT64", shape: [1] } },
    });
    expect(stdout).toContain('"data": [9007199254740993]');
    expect(server.requests.at(-1)).toMatchObject({
      parameters: { t: 1, n: "1" },
      headers: { "x-team": "a b" },
    });
  });

  it("prints a stream's responses, and then its failure", async () => {
    expect(await xinfer([...infer, "words", "a b fail"])).toEqual({
      code: 1,
      stdout: 'text_output: ["a."]\ntext_output: ["b."]\n',
      stderr: expect.stringMatching(/^error: .*no more words/),
    });
  });

  it("cancels an endless stream when its reader leaves", async () => {
    const cancelled = deferred();
    const endless = defineModel({
      ...words,
      async *execute(_, { signal }) {
        signal.addEventListener("abort", () => cancelled.resolve());
        for (;;) yield { text_output: ["y".repeat(1000)] };
      },
    });
    const address = (await start({ models: { endless } }))[`${protocol}Address`];
    const { child, done } = launch(["infer", "endless", "go", "-i", protocol, "-u", address, "--json"]);
    await once(child.stdout, "data");
    child.stdout.destroy();
    expect(await done).toMatchObject({ code: 0, stderr: "" });
    await cancelled.promise;
  });
});

it("adds the batch dimension, and prints FP32 in its fewest digits", async () => {
  expect(await stdoutOf([...http, "-m", "floats", "0.1,2"])).toBe("Y  FP32 [1,2]\n[[0.1, 2]]\n");
});

it("takes .npy from a pipe, splits what is over the batch limit, and saves .npy", async () => {
  const cwd = writeTree({});
  const stdin = npyFile("'<f8'", "(3, 2)", Float64Array.of(1, 3, 5, 2, 4, 6), { fortran: true });
  expect(await stdoutOf([...http, "floats", "@-", "-o", "out/y.npy"], { cwd, stdin })).toBe("");
  expect(saved(cwd, "out", "y.npy")).toEqual([
    [1, 2],
    [3, 4],
    [5, 6],
  ]);
});

it("gives bytes that are not text as base64", async () => {
  const stdout = await stdoutOf([...http, "texts", "--file", "X=-", "--json"], { stdin: Uint8Array.of(0xff, 0) });
  expect(JSON.parse(stdout).outputs.Y.data).toEqual([[{ b64: "/wA=" }]]);
});

it("prints a stream's bare text, or numbers its files", async () => {
  const cwd = writeTree({});
  expect(await stdoutOf([...http, "words", "a b", "--raw"])).toBe("a.b.");
  await stdoutOf([...http, "words", "a b", "--output-dir", "."], { cwd });
  expect(readdirSync(cwd).map((name) => [name, saved(cwd, name)])).toEqual([
    ["text_output.0.npy", ["a."]],
    ["text_output.1.npy", ["b."]],
  ]);
});

it("keeps an output's name inside the folder, and on one line", async () => {
  const cwd = writeTree({});
  const { stderr } = await xinfer([...http, "odd", "1", "--output-dir", "out"], { cwd });
  expect(readdirSync(cwd, { recursive: true })).toEqual(["out", join("out", `${encodeURIComponent(AWKWARD)}.npy`)]);
  expect(stderr).toMatch(/^[ -~]+\n$/);
});

it("carries a sequence from one command to the next", async () => {
  await stdoutOf([...http, "accumulate", "2", "--sequence-id", "7", "--sequence-start"]);
  expect(await stdoutOf([...http, "accumulate", "3", "--sequence-id", "7", "--sequence-end"])).toContain("[5]");
});

it("shows only the edges of a large tensor", () => {
  const outputs = {
    Y: tensor(
      Int32Array.from({ length: 2000 }, (_, index) => index),
      { shape: [2, 1000] },
    ),
  };
  expect(formatResponse({ model: "m", version: "1", id: "", parameters: {}, outputs })).toBe(
    "Y  INT32 [2,1000]\n[[0, 1, 2, ..., 997, 998, 999],\n [1000, 1001, 1002, ..., 1997, 1998, 1999]]\n",
  );
});

it.each([
  ["has shape [3], but model 'floats' expects [2]", ["floats", "1,2,3"]],
  ["needs input 'X'", ["floats"]],
  ["has no output 'Z'", ["floats", "1,2", "-o", "Z"]],
  ["from [2,2] into [1,4]; use --grpc", ["grid", "[[1,2],[3,4]]"]],
])("refuses: %s", (message, args) => expectRefusal([...http, ...args], message));
