import { extname, join } from "node:path";
import type { ModelHandle } from "@x/client";
import { type Tensor, type Tensors, tensorToBytes } from "@x/protocol";
import { invalidArgument, quote } from "@x/protocol/internal";
import { saveFile } from "../files.js";
import { writeNpy } from "../npy/write.js";

/** The outputs that were asked for, each with the file that it goes to, if any. */
export type OutputChoices = ReadonlyMap<string, string | undefined>;

/** Reads `NAME`, `NAME=file`, or `file.npy` for a model's only output. */
export function chooseOutputs(model: ModelHandle, specs: readonly string[]): OutputChoices {
  const names = model.outputs.map(({ name }) => name).sort((a, b) => b.length - a.length);
  const choices = new Map<string, string | undefined>();
  for (const spec of specs) {
    const named = names.find((name) => spec === name || spec.startsWith(`${name}=`));
    const isFile = named === undefined && names.length === 1 && !spec.includes("=") && extname(spec) !== "";
    const name = named ?? (isFile ? names[0]! : spec.split("=")[0]!);
    if (names.length > 0 && !names.includes(name)) {
      throw invalidArgument(
        `model ${quote(model.name)} has no output ${quote(name)}; write NAME or NAME=file.npy with one of ${model.outputs.map((output) => quote(output.name)).join(", ")}, or use --output-dir`,
      );
    }
    const path = isFile ? spec : spec.slice(name.length + 1) || undefined;
    if (choices.has(name)) throw invalidArgument(`output ${quote(name)} is given twice`);
    if (path && [...choices.values()].includes(path)) throw invalidArgument(`two outputs would go to ${quote(path)}`);
    choices.set(name, path);
  }
  return choices;
}

/** Where outputs are saved. Responses of a stream are told apart by `ordinal`. */
export interface Destination {
  readonly choices: OutputChoices;
  readonly directory: string | undefined;
  readonly ordinal: number | undefined;
}

/** Writes each output that has a destination, and gives the paths by name. */
export async function saveOutputs(outputs: Tensors, destination: Destination): Promise<Map<string, string>> {
  const { choices, directory, ordinal } = destination;
  const saved = new Map<string, string>();
  for (const [name, tensor] of Object.entries(outputs)) {
    // The name is the server's, and must not choose the folder.
    let path = choices.get(name) ?? (directory && join(directory, `${encodeURIComponent(name)}.npy`));
    if (!path) continue;
    const extension = /\.[^./\\]*$/.exec(path)?.[0] ?? "";
    if (ordinal !== undefined) path = `${path.slice(0, path.length - extension.length)}.${ordinal}${extension}`;
    const isNpy = extension.toLowerCase() === ".npy";
    await saveFile(path, isNpy ? writeNpy(tensor, `output ${quote(name)}`) : rawBytes(tensor));
    saved.set(name, path);
  }
  return saved;
}

/** Little-endian elements, or those of BYTES with a line break between them. */
export function rawBytes(tensor: Tensor): Uint8Array[] {
  if (tensor.datatype !== "BYTES") return [tensorToBytes(tensor)];
  return (tensor as Tensor<"BYTES">).data.flatMap((element, index) =>
    index ? [Buffer.from("\n"), element] : [element],
  );
}
