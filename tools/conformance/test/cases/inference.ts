import { double, tensor } from "@x/protocol";
import { expect, test } from "vitest";
import { pair, rows } from "../helpers.js";
import type { Target } from "../target.js";

export function inferenceCases({ client }: Target): void {
  async function inspect(options: Parameters<ReturnType<typeof client>["infer"]>[2]) {
    const { outputs, ...response } = await client().infer("inspect", { INPUT0: tensor(Int32Array.of(0)) }, options);
    return { response, report: JSON.parse(outputs.REPORT!.strings()[0]!) };
  }

  test("a response names its model and version, and has every output", async () => {
    expect(await client().infer("simple", { INPUT0: rows(5, 3), INPUT1: rows(2, 3) })).toEqual({
      model: "simple",
      version: "1",
      id: "",
      parameters: {},
      outputs: { OUTPUT0: rows(7, 3), OUTPUT1: rows(3, 3) },
    });
  });

  test("the id reaches the model and comes back", async () => {
    const id = 'é "1"';
    expect(await inspect({ id })).toMatchObject({ response: { id }, report: { id } });
  });

  test("the highest version answers unless another is named", async () => {
    expect(await inspect({})).toMatchObject({ response: { version: "2" }, report: { version: "2" } });
    expect(await inspect({ version: "1" })).toMatchObject({ response: { version: "1" }, report: { version: "1" } });
  });

  test("custom parameters reach the model", async () => {
    const parameters = { text: "é", empty: "", no: false, zero: 0, count: -3, ratio: 0.25 };
    const { report } = await inspect({ parameters: { ...parameters, whole: double(1) } });
    expect(report.parameters).toEqual({ ...parameters, whole: 1 });
  });

  test("only the outputs that are asked for come back", async () => {
    const { outputs } = await client().infer("simple", pair, { outputs: ["OUTPUT1"] });
    expect(outputs).toEqual({ OUTPUT1: rows(3) });
  });

  test("an output is written into the caller's array", async () => {
    const into = new Int32Array(16);
    const { outputs } = await client().infer("simple", pair, { outputs: { OUTPUT0: { into } } });
    expect(into).toEqual(rows(7).data);
    expect((outputs.OUTPUT0!.data as Int32Array).buffer).toBe(into.buffer);
  });

  test("classification gives the best classes of each row, with labels", async () => {
    const INPUT0 = tensor(Float32Array.of(0.5, 3.25, -1, 2, 9, 0, 0.0078125, -1), { shape: [2, 4] });
    const classes = async (classification: number) =>
      (await client().infer("scores", { INPUT0 }, { outputs: { OUTPUT0: { classification } } })).outputs.OUTPUT0!;
    expect((await classes(2)).toArray()).toEqual([
      ["3.250000:1:bee", "2.000000:3:dog: a good one"],
      ["9.000000:0:ant", "0.007812:2:cat"],
    ]);
    expect((await classes(100)).shape).toEqual([2, 4]);
  });

  test("a model calls another model", async () => {
    expect((await client().infer("relay", pair)).outputs).toEqual({ OUTPUT0: rows(7), OUTPUT1: rows(3) });
  });

  test("an ensemble runs its steps", async () => {
    expect((await client().infer("pipeline", pair)).outputs).toEqual({ OUTPUT0: rows(10), OUTPUT1: rows(4) });
  });

  test("500 calls at once each get their own answer", async () => {
    const values = Array.from({ length: 500 }, (_, index) => index);
    const responses = await Promise.all(
      values.map((value) => client().infer("simple", { INPUT0: rows(value), INPUT1: rows(0) })),
    );
    expect(responses.map(({ outputs }) => outputs.OUTPUT0?.data[15])).toEqual(values);
  });

  test("a model handle takes plain values, and splits more rows than a batch holds", async () => {
    const model = await client().model("simple");
    const matrix = Array.from({ length: 20 }, (_, row) => Array.from({ length: 16 }, () => row));
    const { outputs } = await model.inferBatch({ INPUT0: matrix, INPUT1: matrix }, { concurrency: 2 });
    expect(outputs.OUTPUT0?.toArray()).toEqual(matrix.map((row) => row.map((value) => 2 * value)));
  });
}
