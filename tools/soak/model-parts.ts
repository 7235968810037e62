import type { ModelContext } from "@x/stub";

/** One input and one output of any length. */
export const VECTORS = {
  inputs: { X: { datatype: "INT32", dims: [-1] } },
  outputs: { Y: { datatype: "INT32", dims: [-1] } },
} as const;

/** Tells the soak which process to kill. */
export function announce({ log, name }: ModelContext): void {
  log.info(`process of ${name} is ${process.pid}`);
}
