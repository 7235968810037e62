import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { tensor } from "@x/protocol";
import { afterAll, expect, test } from "vitest";
import { expectFailure } from "../../../conformance/test/helpers.js";
import { fromRoot } from "../../../paths.js";
import { listen } from "../../../ports.js";
import { doing, useTriton } from "./support.js";

/** The first block of code in this language on a page of the manual. */
function example(page: string, language: string): string {
  return readFileSync(fromRoot("docs", page), "utf8").split(`\`\`\`${language}\n`)[1]!.split("```")[0]!;
}

const TENSORS = `
  input { name: "TEXT" data_type: TYPE_STRING dims: -1 }
  output { name: "VECTOR" data_type: TYPE_FP32 dims: [-1, 384] }`;
const ENCODER = `export default {
  execute: ({ inputs }) => ({ VECTOR: inputs.TEXT.strings().map((text) => new Array(384).fill(text.length)) }),
};`;

const collector = createServer((request, response) => request.resume().on("end", () => response.end()));
afterAll(() => void collector.close());

const at = useTriton(async (repository) => {
  const node = (code: string, config = "") => ({ "config.pbtxt": `backend: "node"${config}`, "1/model.ts": code });
  await repository.write("word_count", node(example("deploying-into-triton.md", "ts")));
  await repository.write("encoder", node(ENCODER, TENSORS));
  await repository.write("ported", node(example("porting-python-models.md", "ts"), TENSORS));
  await repository.write("original", {
    "config.pbtxt": `backend: "python"${TENSORS}`,
    "1/model.py": example("porting-python-models.md", "python"),
  });
  for (const name of ["caller", "observe"]) await repository.add(name);
  const url = `opentelemetry,url=http://${await listen(collector)}/v1/traces`;
  const tracing = ["mode=opentelemetry", "level=TIMESTAMPS", "rate=0", url];
  return { sanitized: false, args: tracing.map((setting) => `--trace-config=${setting}`) };
});

test("the deployment page's model answers its request", async () => {
  expect(await at.http.generate("word_count", { TEXT: "one two three" })).toMatchObject({ WORDS: 3 });
});

test("the porting page's two models give the same outputs and errors", async () => {
  for (const model of ["original", "ported"]) {
    const { outputs } = await at.grpc.infer(model, { TEXT: tensor(["a", "bcd"]) });
    expect(outputs["VECTOR"]).toEqual(tensor(new Float32Array(768).fill(1).fill(3, 384), { shape: [2, 384] }));
    await expectFailure(at.grpc.infer(model, { TEXT: tensor(["a", ""]) }), "INVALID_ARGUMENT", "a text is empty");
  }
  const page = await (await fetch(at.triton.metricsUrl, { headers: { connection: "close" } })).text();
  expect(page.match(/^texts_total.*/gm)?.sort()).toEqual([
    'texts_total{model="original"} 2',
    'texts_total{model="ported"} 2',
  ]);
});

test("a model has its request's trace context, and its calls stay in that trace", async () => {
  const trace = "0af7651916cd43dd8448eb211c80319c";
  const headers = { traceparent: `00-${trace}-b7ad6b7169203331-01` };
  for (const [model, action] of [
    ["observe", ""],
    ["caller", "pass observe"],
  ] as const) {
    const { outputs } = await at.grpc.infer(model, doing(action), { headers });
    expect(JSON.parse(outputs["REPORT"]!.strings()[0]!).traceContext.traceparent).toContain(trace);
  }
});
