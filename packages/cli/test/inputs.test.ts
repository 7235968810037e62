import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { double, tensor } from "@x/protocol";
import { serve } from "@x/stub";
import { afterAll, expect, it, vi } from "vitest";
import { writeTree } from "../../stub/test/server/support.js";
import { type InputSources, readRequests } from "../src/inputs/requests.js";
import { identity, npyFile } from "./support.js";

const oddNames = Object.fromEntries(
  ["data", "__proto__", "a=b"].map((name) => [name, { datatype: "INT32", dims: [-1] }]),
);
const server = await serve({
  models: {
    floats: identity("FP32", [-1]),
    halves: identity("FP16", [-1]),
    longs: identity("INT64", [-1]),
    bytes: identity("UINT8", [-1]),
    texts: identity("BYTES", [-1], 4),
    odd: { ...identity("INT32", [-1]), inputs: oddNames },
  },
});
afterAll(() => server.close());
const stderr = vi.spyOn(process.stderr, "write").mockReturnValue(true);

const requests = async (model: string, { inputData, ...sources }) =>
  readRequests(await server.client.model(model), { ...sources, inputData: inputData && [inputData].flat() });
const valueOf = async (model: string, sources: InputSources) =>
  (await requests(model, sources))[0]!.inputs["X"]!.toArray();
const typed = (model: string, value: string) => valueOf(model, { input: [value] });

function file(name: string, content: string | Uint8Array): string {
  const path = join(writeTree({}), name);
  writeFileSync(path, content);
  return path;
}

const SAVED_AS: Record<string, (text: string) => string | Uint8Array> = {
  "as it is": (text) => text,
  "with a BOM and CRLF": (text) => `\uFEFF${text.replaceAll("\n", "\r\n")}`,
  "without a last line break": (text) => text.trimEnd(),
  "as UTF-16": (text) => Buffer.from(`\uFEFF${text}`, "utf16le"),
  "as big-endian UTF-16": (text) => Buffer.from(`\uFEFF${text}`, "utf16le").swap16(),
};

it.each(Object.entries(SAVED_AS))("reads every text format the same when saved %s", async (_, save) => {
  const grid = [
    [1.5, -2],
    [3, 1000],
  ];
  expect(await valueOf("floats", { inputData: file("a.json", save('{"X":\n[[1.5, -2], [3, 1e3]]}\n')) })).toEqual(grid);
  expect(await typed("floats", `@${file("a.json", save("[[1.5, -2],\n[3, 1e3]]\n"))}`)).toEqual(grid);
  expect(await typed("floats", `@${file("a.csv", save('# x,y\n1.5,"-2"\n\n3, 1e3\n'))}`)).toEqual(grid);
  expect(await typed("floats", `@${file("a.csv", save("1.5;-2;\n3;1000;\n"))}`)).toEqual(grid);
  expect(await typed("floats", `@${file("a.txt", save("1.5  -2\n3 1E+03\n"))}`)).toEqual(grid);
  expect(await typed("texts", `@${file("a.txt", save("héllo\nworld\n"))}`)).toBe("héllo\nworld");
  expect(await valueOf("texts", { lines: [file("a", save("é\n\nb\n\n"))] })).toEqual([["é"], [""], ["b"]]);
});

it("reads typed values by the input's datatype", async () => {
  expect(await typed("longs", "X=9007199254740993,-1")).toEqual([9007199254740993n, -1n]);
  expect(await typed("longs", "[9007199254740993]")).toEqual([9007199254740993n]);
  expect(await typed("floats", "nan -inf -0")).toEqual([Number.NaN, -Infinity, -0]);
  expect(await typed("texts", "X=[INST] 1=1")).toBe("[INST] 1=1");
  expect(await typed("texts", '["a", {"b64": "Yg=="}]')).toEqual(["a", "b"]);
  expect(await valueOf("texts", { text: ['X=["a"]'] })).toBe('["a"]');
  expect(await valueOf("floats", { input: ["1,2"], shape: [["X", [2, 1]]] })).toEqual([[1], [2]]);
});

it("sends a binary file's exact bytes", async () => {
  const content = Uint8Array.of(0xef, 0xbb, 0xbf, 13, 10);
  for (const sources of [{ input: [`@${file("a.jpg", content)}`] }, { file: [file("a.txt", content)] }])
    expect(Uint8Array.from((await requests("texts", sources))[0]!.inputs["X"]!.data[0] as Uint8Array)).toEqual(content);
  expect(await typed("bytes", `@${file("a.jpg", content)}`)).toEqual([...content]);
  expect(await typed("floats", `@${file("a.bin", new Uint8Array(Float32Array.of(1.5).buffer))}`)).toEqual([1.5]);
});

it("converts a .npy file to the model's datatype by value, and says so", async () => {
  expect(await typed("halves", file("a.npy", npyFile("'<u2'", "(2,)", Uint16Array.of(1, 2))))).toEqual([1, 2]);
  expect(stderr).toHaveBeenLastCalledWith(expect.stringContaining("from UINT16 to FP16"));
});

it("points out a file's name that is sent as text", async () => {
  const path = file("cat.jpg", "");
  expect(await typed("texts", `X=${path}`)).toBe(path);
  expect(stderr).toHaveBeenLastCalledWith(expect.stringContaining(`write @${path} to send that file`));
});

it("reads the protocol's body and perf_analyzer's data", async () => {
  const body =
    '{"id":"a","parameters":{"t":1.0,"n":1},"outputs":[{"name":"Y"}],"inputs":[{"name":"X","datatype":"FP32","shape":[1,2],"data":[1.0,2]}]}';
  expect(await requests("floats", { inputData: body })).toEqual([
    {
      id: "a",
      parameters: { t: double(1), n: 1 },
      outputs: ["Y"],
      inputs: { X: tensor([[1, 2]], { datatype: "FP32" }) },
    },
  ]);
  const data = '{"data":[{"X":[1]},{"X":{"content":[2,3],"shape":[2,1]}},{"X":{"b64":"AADAPw=="}}]}';
  const values = (await requests("floats", { inputData: data })).map(({ inputs }) => inputs["X"]!.toArray());
  expect(values).toEqual([[1], [[2], [3]], [1.5]]);
});

it.each([
  ["a header", "x,y\n1.5,-2\n3,4\n"],
  ["a quoted header and semicolons", '"Länge (m)";"y, z"\n1.5;-2\n3;4\n'],
  ["a title and an empty row above the header", "Export; 2 rows,\n,\nx,y\n1.5,-2\n3,4\n"],
  ["pandas' index and column numbers", ",0,1\n0,1.5,-2\n1,3,4\n"],
  ["R's row names", '"","x","y"\n"first",1.5,-2\n"second",3,4\n'],
  ["a header over blanks and a typeset minus", "x y\n1.5 \u22122\n3 4\n"],
])("reads a table with %s as it reads a bare one", async (_, text) => {
  expect(await typed("floats", `@${file("a.csv", text)}`)).toEqual([
    [1.5, -2],
    [3, 4],
  ]);
  expect(stderr).toHaveBeenLastCalledWith(expect.stringContaining("is read as a header"));
});

it("takes 0,1 for data where it cannot be a header", async () => {
  for (const above of ["# data\n", "x,y\n"])
    expect(await typed("floats", `@${file("a.csv", `${above}0,1\n2,3\n`)}`)).toEqual([
      [0, 1],
      [2, 3],
    ]);
  expect(await typed("floats", `@${file("a.csv", "0,1,2\n")}`)).toEqual([0, 1, 2]);
  expect(await typed("floats", `@${file("a.csv", "nan,1\ninf,2\n")}`)).toEqual([
    [Number.NaN, 1],
    [Infinity, 2],
  ]);
  expect(await typed("longs", `@${file("a.csv", "0\n7\n")}`)).toEqual([0n, 7n]);
  expect(stderr).toHaveBeenLastCalledWith(expect.stringContaining("is read as the value 0"));
});

it("reads JSON Lines as requests, or as the rows of one input", async () => {
  const lines = await requests("floats", {
    inputData: file("a.txt", '{"X": [1]}\r\n\r\n{"X": {"shape": [1.0, 2.0], "data": [2, 3]}}'),
  });
  expect(lines.map(({ inputs }) => inputs["X"]!.toArray())).toEqual([[1], [[2, 3]]]);
  expect(await typed("floats", `@${file("a.JSONL", "[1, 2]\n[3, 4]\n")}`)).toEqual([
    [1, 2],
    [3, 4],
  ]);
});

it("keeps odd input names as names", async () => {
  const [request] = await requests("odd", { inputData: '{"data":[1],"__proto__":[2]}', input: ["a=b=3"] });
  const values = Object.entries(request!.inputs).map(([name, value]) => [name, value.toArray()]);
  expect(values).toEqual([
    ["data", [1]],
    ["__proto__", [2]],
    ["a=b", 3],
  ]);
});

it.each<[string, string, () => InputSources]>([
  ["line 2 of input 'X'", "floats", () => ({ input: [`@${file("a.csv", "1,2\n3\n")}`] })],
  ["'5 2' where a number belongs", "floats", () => ({ input: ["1,5 2,5"] })],
  ["'#DIV/0!' where a number belongs", "floats", () => ({ input: ["1,2\n#DIV/0!,3"] })],
  ["is empty, so the column lacks a value", "floats", () => ({ input: ["1\n\n3"] })],
  [
    "may be data or the header that pandas writes",
    "floats",
    () => ({ input: [`@${file("a.csv", "0,1,2\n5,6,7\n")}`] }),
  ],
  [
    "may be data or the header that pandas writes",
    "floats",
    () => ({ input: [`@${file("a.csv", "Title\n0\t1\n5\t6\n")}`] }),
  ],
  ["may be data or the header that pandas writes", "floats", () => ({ input: [`@${file("a.csv", "0\n0.5\n")}`] })],
  ["'NA' where a number belongs", "floats", () => ({ input: [`@${file("a.csv", "NA\n1\n")}`] })],
  ["'x' where a number belongs", "floats", () => ({ input: [`@${file("a.csv", "x,1\n2,3\n")}`] })],
  ["line 2 of", "floats", () => ({ inputData: file("a.jsonl", '{"X": [1]}\n{"X": [1}\n') })],
  ["1.5", "floats", () => ({ inputData: '{"X": {"shape": [1.5], "data": [1]}}' })],
  ["one entry for each entry", "floats", () => ({ inputData: '{"data": [{"X": [1]}], "validation_data": []}' })],
  ["with no extension", "floats", () => ({ inputData: writeTree({ "X.bin": "abcd" }) })],
  ["names a last column that has no values", "floats", () => ({ input: [`@${file("a.csv", "x,y\n1,\n2,\n")}`] })],
  ["has no lines", "texts", () => ({ lines: [file("a.txt", "")] })],
  ["'1,5' where a number belongs", "floats", () => ({ input: ["1,5;2,5"] })],
  ["an empty cell", "floats", () => ({ input: ["1\t\t2"] })],
  [
    "300 at index 1, which does not fit UINT8",
    "bytes",
    () => ({ input: [`@${file("a.npy", npyFile("'<i4'", "(2,)", Int32Array.of(1, 300)))}`] }),
  ],
  ["is not UTF-8 text", "texts", () => ({ input: [`@${file("a.txt", Buffer.from("é", "latin1"))}`] })],
  ["pass it with --file", "floats", () => ({ input: [`@${file("a.jpg", "abcd")}`] })],
  ["has 3 bytes, but each element of FP32 takes 4", "floats", () => ({ file: [file("a", "abc")] })],
  ["there is no such file", "floats", () => ({ input: ["@missing.npy"] })],
  ["is not valid JSON", "floats", () => ({ inputData: '{"X": [1,]}' })],
  ["is not base64", "texts", () => ({ inputData: '{"X": {"b64": "a b"}}' })],
  ["did you mean 'X'?", "floats", () => ({ input: ["x=1"] })],
  ["is given twice", "floats", () => ({ input: ["X=1", "2"] })],
  ["say which input", "odd", () => ({ input: ["1"] })],
])("refuses: %s", async (message, model, sources) => {
  await expect(requests(model, sources())).rejects.toThrow(message);
});
