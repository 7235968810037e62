import {
  fromConfigDataType,
  type InferRequest,
  type ModelConfig,
  type RequestedOutput,
  tensorByteSize,
} from "@x/protocol";
import { elementSize } from "@x/protocol/internal";
import type { AutomaticSettings } from "./options.js";

const ALIGNMENT = 64;

/** Where one tensor goes in a slot. For an output, `byteSize` is the room that it has. */
export interface SlotRange {
  readonly name: string;
  readonly offset: number;
  readonly byteSize: number;
}

/** Which of a request's tensors go through shared memory. */
export interface TransferPlan {
  readonly inputs: readonly SlotRange[];
  readonly outputs: readonly SlotRange[];
  /** Every output that the request asks for. Naming one means naming all. */
  readonly requested: Readonly<Record<string, RequestedOutput>>;
  readonly byteSize: number;
}

/** The rows of a request to a model that batches. */
function batchSize(request: InferRequest, config: ModelConfig): number {
  const leading = Object.values(request.inputs).map(({ shape }) => shape[0] ?? config.maxBatchSize);
  return leading.length === 0 ? config.maxBatchSize : Math.min(config.maxBatchSize, Math.max(...leading));
}

function boundFromConfig(name: string, request: InferRequest, config: ModelConfig | undefined): number | undefined {
  const output = config?.output.find((candidate) => candidate.name === name);
  // A batch output takes its shape from an input, whatever its dims say.
  if (!config || !output || config.batchOutput.length > 0 || output.isShapeTensor) return undefined;
  const datatype = fromConfigDataType(output.dataType);
  if (datatype === undefined || datatype === "BYTES" || output.dims.some((size) => size < 0)) return undefined;
  const rows = config.maxBatchSize > 0 ? batchSize(request, config) : 1;
  return output.dims.reduce((product, size) => product * size, rows * elementSize(datatype));
}

/** Whether planning a request needs its model's config. */
export function needsConfig({ outputs }: InferRequest): boolean {
  return outputs === undefined || Object.values(outputs).some((output) => !output.sharedMemory);
}

/** The outputs that a request asks for, by name even when it names none. */
export function requestedOutputs(
  { outputs }: InferRequest,
  config: ModelConfig | undefined,
): TransferPlan["requested"] {
  return outputs ?? Object.fromEntries((config?.output ?? []).map(({ name }) => [name, {}]));
}

/**
 * Lays out the tensors that are worth it and fit. A server reports a too-small output only after the model has run, so
 * an output is placed only when its size is bounded. Gives nothing if no tensor is placed.
 */
export function planTransfer(
  request: InferRequest,
  requested: TransferPlan["requested"],
  config: ModelConfig | undefined,
  settings: AutomaticSettings,
): TransferPlan | undefined {
  let end = 0;
  const place = (places: SlotRange[], name: string, byteSize: number | undefined): void => {
    const offset = Math.ceil(end / ALIGNMENT) * ALIGNMENT;
    if (byteSize === undefined || byteSize < settings.minTensorBytes || offset + byteSize > settings.maxSlotBytes)
      return;
    places.push({ name, offset, byteSize });
    end = offset + byteSize;
  };

  const inputs: SlotRange[] = [];
  for (const [name, input] of Object.entries(request.inputs)) {
    if (!input.sharedMemory) place(inputs, name, tensorByteSize(input));
  }

  const outputs: SlotRange[] = [];
  for (const [name, { classification, sharedMemory, into }] of Object.entries(requested)) {
    if (classification || sharedMemory) continue;
    const bound = boundFromConfig(name, request, config) ?? into?.byteLength ?? settings.outputBound(name, request);
    place(outputs, name, bound);
  }
  return end === 0 ? undefined : { inputs, outputs, requested, byteSize: end };
}
