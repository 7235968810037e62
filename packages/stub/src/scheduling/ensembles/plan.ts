import type { ModelConfig } from "@x/protocol";
import { encloses, REQUEST, stepOrder, stepsOf, type Streams, traceStreams } from "./graph.js";

/** A step model's tensor name, and the ensemble's name for it. */
export type TensorMapping = readonly [own: string, tensor: string];

/** A step that a request needs. */
export interface PlannedStep {
  readonly index: number;
  readonly inputs: readonly TensorMapping[];
  /** Only those that something reads. */
  readonly outputs: readonly TensorMapping[];
  /** What each response sets off, for a decoupled step. */
  readonly stage: Stage | undefined;
}

/** What runs once for the request, or once for each response of one decoupled step. */
export interface Stage {
  readonly steps: PlannedStep[];
  /** The ensemble's outputs, when this stage answers. */
  outputs: readonly string[];
}

/** How to get some outputs from an ensemble. */
export interface Plan {
  readonly root: Stage;
  /** Tensors that are read more than once. Each reader gets a copy, since a model may write to its inputs. */
  readonly shared: ReadonlySet<string>;
}

/** The indexes of the steps that lead to `outputs`, in running order, and the tensors on the way. */
export function neededFor(config: ModelConfig, outputs: readonly string[]): { steps: number[]; tensors: Set<string> } {
  const tensors = new Set(outputs);
  const steps: number[] = [];
  for (const index of stepOrder(config).reverse()) {
    const { inputMap, outputMap } = stepsOf(config)[index]!;
    if (!Object.values(outputMap).some((tensor) => tensors.has(tensor))) continue;
    steps.unshift(index);
    for (const tensor of Object.values(inputMap)) tensors.add(tensor);
  }
  return { steps, tensors };
}

/** Plans the steps that lead to `outputs`. */
export function makePlan(
  config: ModelConfig,
  outputs: readonly string[],
  isDecoupled: (index: number) => boolean,
): Plan {
  const needed = neededFor(config, outputs);
  const streams = traceStreams(config, isDecoupled);
  const streamsOf = (tensor: string): Streams => streams.tensors.get(tensor) ?? [];
  const stages = new Map<number, Stage>([[REQUEST, { steps: [], outputs: [] }]]);
  const stageIn = (within: Streams): Stage => stages.get(within.at(-1) ?? REQUEST)!;
  const read = new Set<string>();
  const shared = new Set<string>();
  const noteRead = (tensor: string, within: Streams): void => {
    if (read.has(tensor) || within.length > streamsOf(tensor).length) shared.add(tensor);
    read.add(tensor);
  };

  for (const index of needed.steps) {
    const { inputMap, outputMap } = stepsOf(config)[index]!;
    const within = streams.steps.get(index)!;
    const inputs = Object.entries(inputMap);
    const stage = isDecoupled(index) ? { steps: [], outputs: [] } : undefined;
    if (stage) stages.set(index, stage);
    for (const [, tensor] of inputs) noteRead(tensor, within);
    const used = Object.entries(outputMap).filter(([, tensor]) => needed.tensors.has(tensor));
    stageIn(within).steps.push({ index, inputs, outputs: used, stage });
  }

  // The innermost stages that have an output answer, each with all the outputs that it can see.
  for (const within of outputs.map(streamsOf)) {
    const stage = stageIn(within);
    const hasInner = outputs.map(streamsOf).some((other) => other.length > within.length && encloses(within, other));
    if (hasInner || stage.outputs.length > 0) continue;
    stage.outputs = outputs.filter((tensor) => encloses(streamsOf(tensor), within));
    for (const tensor of stage.outputs) noteRead(tensor, within);
  }
  return { root: stages.get(REQUEST)!, shared };
}
