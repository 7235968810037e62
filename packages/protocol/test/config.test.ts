import { describe, expect, test } from "vitest";
import {
  createModelConfig,
  formatModelConfig,
  locateConfigField,
  modelConfigFromJson,
  modelConfigToJson,
  parseModelConfig,
} from "../src/config/index.js";
import { InferenceError, resolveLimits } from "../src/index.js";

const TEXT = `# A comment with a { brace
name: "m"
backend: "node"
max_batch_size: 8
input [
  { name: "A" data_type: TYPE_FP32 dims: [ 3, -1 ] },
  {
    name: "B", data_type: TYPE_STRING
    dims: 1
    reshape: { shape: [ ] }
  }
]
output { name: "Y" data_type: TYPE_INT64 dims: 2 dims: 4 }
output { name: "Z" data_type: TYPE_BOOL dims: 1 }
dynamic_batching {
  max_queue_delay_microseconds: 5000000000
  priority_queue_policy { key: 2 value { timeout_action: DELAY } }
}
parameters { key: "some_Key" value: { string_value: "é" } }
model_transaction_policy { decoupled: True }
`;

describe("parseModelConfig", () => {
  const config = parseModelConfig(TEXT);

  test("gives the public shape", () => {
    expect(config).toMatchObject({
      name: "m",
      platform: "",
      maxBatchSize: 8,
      input: [
        { name: "A", dataType: "TYPE_FP32", dims: [3, -1], optional: false, format: "FORMAT_NONE" },
        { name: "B", dataType: "TYPE_STRING", dims: [1], reshape: { shape: [] } },
      ],
      output: [{ name: "Y", dims: [2, 4] }, { name: "Z" }],
      dynamicBatching: { maxQueueDelayMicroseconds: 5e9, priorityQueuePolicy: { 2: { timeoutAction: "DELAY" } } },
      parameters: { some_Key: { stringValue: "é" } },
      modelTransactionPolicy: { decoupled: true },
    });
    expect(config).not.toHaveProperty("sequenceBatching");
    expect(config.input[0]).not.toHaveProperty("reshape");
  });

  test.each([
    ["a BOM", `\uFEFF${TEXT}`],
    ["CRLF", TEXT.replaceAll("\n", "\r\n")],
    ["CR", TEXT.replaceAll("\n", "\r")],
    ["UTF-8 bytes with a BOM", Buffer.from(`\uFEFF${TEXT}`)],
    ["UTF-16LE bytes", Buffer.from(`\uFEFF${TEXT}`, "utf16le")],
    ["UTF-16BE bytes", Buffer.from(`\uFEFF${TEXT}`, "utf16le").swap16()],
    ["a Latin-1 comment", Buffer.concat([Buffer.from("# café\n", "latin1"), Buffer.from(TEXT)])],
  ])("reads the same with %s", (_, source) => {
    expect(parseModelConfig(source)).toStrictEqual(config);
  });

  test("refuses a Latin-1 value instead of changing it", () => {
    expect(() => parseModelConfig(Buffer.from(TEXT, "latin1"))).toThrow("config.pbtxt:19: this line is not UTF-8");
  });

  test("an empty file is the default config", () => {
    expect(parseModelConfig("# nothing\n")).toStrictEqual(createModelConfig());
  });

  test.each([
    ["max_batch_size: 8", "max_batch_size: ${max_batch}", /:4: \$\{max_batch\} is a template placeholder .*replace it/],
    ["max_batch_size: 8", "max_bach_size: 8", /:4: unknown field "max_bach_size".*did you mean max_batch_size\?/],
    ["    dims: 1", "    shape: 1", /:9: unknown field "shape".*did you mean dims\?/],
    ["TYPE_STRING", "BYTES", /:8: unknown value "BYTES".*did you mean TYPE_STRING\?/],
    ["TYPE_FP32", "TYPE_FLOAT32", /:6: .*did you mean TYPE_FP32\?/],
    ['name: "m"', "name: m", /:2: .*put the value in double quotes/],
    ['name: "m"', "name: “m”", /:2: .*use straight quotes/],
    ['name: "m"', 'name: "m', /:2: .*closing quote is missing/],
    ['name: "m"', '"name": "m"', /:2: .*looks like JSON/],
    ['name: "m"', "// m", /:2: .*comments start with #/],
    ["size: 8", 'size: "8"', /:4: .*without quotes/],
    ["size: 8", "size = 8", /:4: .*write ":"/],
    ["  }\n]", "  },\n]", /:12: .*cannot end with a comma/],
    ["decoupled: True }", "decoupled: True", /:20: this "\{" is never closed/],
    ["parameters {", "sequence_batching {}\nparameters {", /:19: .*exclude each other/],
    ["size: 8", "size: 4294967296", /:4: .*max_batch_size/],
    ["5000000000", "9007199254740993", /:16: .*max_queue_delay_microseconds.* from 0 to 9007199254740991/],
  ])("writing %s as %s is an error with file, line, cause and fix", (from, to, message) => {
    const parse = () =>
      parseModelConfig(
        TEXT.replace(from, () => to),
        { file: "m/config.pbtxt" },
      );
    expect(parse).toThrow(InferenceError);
    expect(parse).toThrow(/m\/config\.pbtxt:\d+: /);
    expect(parse).toThrow(message);
  });

  test("a map key named __proto__ stays text", () => {
    const parsed = parseModelConfig(
      'parameters { key: "__proto__" value { string_value: "v" } } metric_tags { key: "__proto__" value: "t" }',
    );
    expect(Object.entries(parsed.parameters)).toEqual([["__proto__", { stringValue: "v" }]]);
    expect(Object.entries(parsed.metricTags)).toEqual([["__proto__", "t"]]);
    expect(Object.entries(parseModelConfig(formatModelConfig(parsed)).metricTags)).toEqual([["__proto__", "t"]]);
  });

  test("a config over the limit names it", () => {
    expect(() => parseModelConfig(TEXT, { limits: resolveLimits({ maxConfigBytes: 10 }) })).toThrow(
      "limits.maxConfigBytes",
    );
  });

  test("survives text and JSON", () => {
    expect(parseModelConfig(formatModelConfig(config))).toStrictEqual(config);
    for (const omitDefaults of [true, false]) {
      expect(
        modelConfigFromJson(JSON.parse(JSON.stringify(modelConfigToJson(config, { omitDefaults })))),
      ).toStrictEqual(config);
    }
  });
});

describe("the JSON form", () => {
  test("takes either spelling, quoted numbers and enums in any case", () => {
    const config = modelConfigFromJson({ max_batch_size: "16", input: [{ dataType: "type_fp32", dims: ["-1", 2n] }] });
    expect(config).toMatchObject({ maxBatchSize: 16, input: [{ dataType: "TYPE_FP32", dims: [-1, 2] }] });
  });

  test("prints defaults as Triton does, unless told not to", () => {
    const config = { name: "m", versionPolicy: { all: {} } };
    expect(modelConfigToJson(config)).toMatchObject({ name: "m", max_batch_size: 0, input: [], parameters: {} });
    expect(modelConfigToJson(config, { omitDefaults: true })).toEqual({ name: "m", version_policy: { all: {} } });
  });

  test("a float is the same from text and from four bytes", () => {
    const config = createModelConfig({ sequenceBatching: { direct: { minimumSlotUtilization: Math.fround(0.1) } } });
    expect(config.sequenceBatching.direct.minimumSlotUtilization).toBe(0.1);
  });

  test.each([
    [{ inputs: [] }, /'inputs' does not exist; did you mean input\?/],
    [{ maxBatchSize: 1.5 }, /'max_batch_size' must be a whole number/],
    [{ maxBatchSize: "" }, /must be a number/],
    [{ input: [{ dims: [1, null] }] }, /'input\[0\]\.dims\[1\]' must be a number, but got null/],
    [{ input: {} }, /must be an array/],
    [{ dynamicBatching: {}, sequenceBatching: {} }, /cannot be set together with dynamic_batching/],
    [[], /the model config must be an object/],
  ])("refuses %j", (json, message) => {
    expect(() => modelConfigFromJson(json)).toThrow(message);
  });

  test("can skip what a newer server adds", () => {
    const config = modelConfigFromJson({ later: 1, input: [{ data_type: "TYPE_FP8" }] }, { ignoreUnknownFields: true });
    expect(config.input[0].dataType).toBe("UNRECOGNIZED");
  });
});

test.each([
  [["maxBatchSize"], 4],
  [["input", 0, "dims", 1], 6],
  [["input", 1], 7],
  [["input", 1, "dims"], 9],
  [["input", 1, "optional"], 7],
  [["output", 1, "data_type"], 14],
  [["dynamicBatching", "priorityQueuePolicy", "2"], 17],
  [["instanceGroup", 0], undefined],
])("locateConfigField finds %j on line %s", (path, line) => {
  expect(locateConfigField(TEXT, path)).toBe(line);
});
