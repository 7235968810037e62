import type { ModelConfig } from "@x/protocol";

/** One instance that a config asks for. */
export interface PlannedInstance {
  readonly name: string;
  /** It loads, but gets no work. */
  readonly passive: boolean;
  /** The device that it runs on, unless that is the CPU. */
  readonly gpu: number | undefined;
}

/** The instances of a completed config. A group has `count` of them on each of its GPUs. */
export function planInstances({ instanceGroup }: ModelConfig): PlannedInstance[] {
  return instanceGroup.flatMap(({ name, count, passive, gpus }) =>
    (gpus.length > 0 ? gpus : [undefined]).flatMap((gpu) =>
      Array.from({ length: count }, (_, index) => ({
        name: `${name}_${index}${gpus.length > 1 ? `_gpu${gpu}` : ""}`,
        passive,
        gpu,
      })),
    ),
  );
}
