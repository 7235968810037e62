import { readFileSync } from "node:fs";
import type { ModelConfig } from "@x/protocol";
import { messageOf, quote } from "@x/protocol/internal";
import { decodeText } from "@x/protocol/internal/text";
import { resolveInside } from "./files.js";
import type { ConfigProblem } from "./problems.js";

/** The class labels of each output that has some. */
export type Labels = ReadonlyMap<string, readonly string[]>;

/** Reads the label files. An inline model has no folder, so its paths are the program's own. */
export function readLabels(
  config: ModelConfig,
  directory: string | undefined,
  problems: ConfigProblem[],
): Map<string, readonly string[]> {
  const labels = new Map<string, readonly string[]>();
  for (const [index, { name, labelFilename }] of config.output.entries()) {
    if (!labelFilename) continue;
    try {
      const path = directory === undefined ? labelFilename : resolveInside(directory, labelFilename);
      if (path === undefined) throw new Error("it must lie inside the model's folder");
      labels.set(name, decodeText(readFileSync(path), "it").split("\n"));
    } catch (error) {
      const message = `cannot read the label file ${quote(labelFilename)} of output ${quote(name)}: ${messageOf(error)}`;
      problems.push({ path: ["output", index, "labelFilename"], message });
    }
  }
  return labels;
}
