import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { tensor } from "@x/protocol";
import { describe, expect, it } from "vitest";
import { start, writeTree } from "./support.js";

function labelled(bytes: Uint8Array) {
  const labelFilename = join(writeTree({}), "labels.txt");
  writeFileSync(labelFilename, bytes);
  const scores = {
    inputs: { X: { datatype: "FP32", dims: [2] } },
    outputs: { Y: { datatype: "FP32", dims: [2], labelFilename } },
    execute: ({ inputs }) => ({ Y: inputs.X }),
  };
  return start({ models: { scores } });
}

describe("a label file", () => {
  it.each([
    ["UTF-8", Buffer.from("café\nthé\n")],
    ["UTF-8 with a byte order mark", Buffer.from("\uFEFFcafé\r\nthé")],
    ["UTF-16, as PowerShell does", Buffer.from("\uFEFFcafé\r\nthé\r\n", "utf16le")],
    ["big-endian UTF-16", Buffer.from("\uFEFFcafé\nthé\n", "utf16le").swap16()],
    ["UTF-8 with carriage returns alone", Buffer.from("café\rthé\r")],
  ])("gives the same labels when saved as %s", async (_, bytes) => {
    const { client } = await labelled(bytes);
    const options = { outputs: { Y: { classification: 2 } } };
    const { outputs } = await client.infer("scores", { X: tensor(Float32Array.of(1, 2)) }, options);
    expect(outputs["Y"]!.strings()).toEqual(["2.000000:1:thé", "1.000000:0:café"]);
  });

  it.each([
    ["Latin-1", Buffer.from("café\nthé\n", "latin1")],
    ["UTF-16 without its mark", Buffer.from("tea\nmilk\n", "utf16le")],
  ])("is refused by name when saved as %s", async (_, bytes) => {
    await expect(labelled(bytes)).rejects.toThrow(/labels\.txt.*it is not UTF-8 text; save it as UTF-8/);
  });
});
