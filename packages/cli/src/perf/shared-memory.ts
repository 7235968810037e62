import type { OutputOptions, TensorDescription } from "@x/client";
import { tensorByteSize, type Tensors } from "@x/protocol";
import { elementCount, elementSize, setOwn } from "@x/protocol/internal";
import type { Region } from "@x/shm";
import type { Route } from "../infer/send.js";
import { isDecoupled } from "../infer/send.js";
import type { Sample } from "./samples.js";

const ALIGNMENT = 64;

/** Samples that travel by reference, and the region that holds them. */
export interface Placement {
  readonly region: Region;
  readonly samples: readonly Sample[];
  /** Absent for a decoupled model, whose responses would overwrite each other. */
  readonly outputs: Record<string, OutputOptions> | undefined;
}

/**
 * Writes the samples to one registered region, once. As in `perf_analyzer`, nobody reads the outputs, so all requests
 * share their room. `outputBytes` is the room of an output whose size the config leaves open.
 */
export async function placeInSharedMemory(
  { client, model }: Route,
  samples: readonly Sample[],
  kind: "system" | "cuda",
  outputBytes: number,
): Promise<Placement> {
  let byteSize = 0;
  const reserve = (size: number): number => (byteSize += padded(size)) - padded(size);
  const rows = samples.reduce((most, sample) => Math.max(most, sample.rows), 1);
  const wanted = model.outputs.filter(
    ({ name }) => !isDecoupled(model) && (samples[0]!.outputs?.includes(name) ?? true),
  );
  const rooms = wanted.map((output) => {
    const size = fixedSize(output, rows) ?? outputBytes;
    return { name: output.name, size, offset: reserve(size) };
  });
  const places = samples.map(({ inputs }) =>
    Object.entries(inputs).map(([name, tensor]) => ({ name, tensor, offset: reserve(tensorByteSize(tensor)) })),
  );

  const { CudaRegion, SystemRegion } = await import("@x/shm");
  const region = (kind === "cuda" ? CudaRegion : SystemRegion).create({ byteSize: byteSize + ALIGNMENT });
  try {
    await region.register(client);
    const placed: Sample[] = [];
    for (const [index, sample] of samples.entries()) {
      const inputs: Tensors = {};
      for (const { name, tensor, offset } of places[index]!) setOwn(inputs, name, await region.write(tensor, offset));
      placed.push({ ...sample, inputs });
    }
    const outputs = Object.fromEntries(
      rooms.map(({ name, offset, size }) => [name, { into: region.slice(offset, size) }]),
    );
    return { region, samples: placed, outputs: rooms.length > 0 ? outputs : undefined };
  } catch (error) {
    await region.close();
    throw error;
  }
}

function padded(byteSize: number): number {
  return Math.ceil(byteSize / ALIGNMENT) * ALIGNMENT;
}

function fixedSize({ datatype, shape, batched }: TensorDescription, rows: number): number | undefined {
  const dims = batched ? [rows, ...shape.slice(1)] : shape;
  return !datatype || datatype === "BYTES" || dims.includes(-1)
    ? undefined
    : elementCount(dims) * elementSize(datatype);
}
