import { type InferRequest, type SharedMemoryRange, Tensor, type Tensors } from "@x/protocol";
import { getOwn, quote, setOwn } from "@x/protocol/internal";
import type { RegionLease, SharedMemoryRegistry } from "../contracts/shared-memory.js";

/** Whether any of a request's tensors is in a client's shared memory. */
export function usesSharedMemory({ inputs, outputs }: InferRequest): boolean {
  for (const name in inputs) if (inputs[name]!.sharedMemory) return true;
  for (const name in outputs) if (outputs[name]!.sharedMemory) return true;
  return false;
}

/** One request's use of clients' shared memory. Every range is checked before anything is read or run. */
export class RegionAccess {
  readonly #inputs = new Map<string, RegionLease>();
  readonly #outputs = new Map<string, { lease: RegionLease; range: SharedMemoryRange }>();

  constructor(registry: SharedMemoryRegistry, { inputs, outputs = {} }: InferRequest) {
    try {
      for (const [name, { sharedMemory: range }] of Object.entries(inputs)) {
        if (range) this.#inputs.set(name, registry.lease(range, `input ${quote(name)}`));
      }
      for (const [name, { sharedMemory: range }] of Object.entries(outputs)) {
        if (range) this.#outputs.set(name, { lease: registry.lease(range, `output ${quote(name)}`), range });
      }
    } catch (error) {
      this.release();
      throw error;
    }
  }

  /** The inputs, all in ordinary memory. */
  read(given: Tensors): Tensors | Promise<Tensors> {
    const inputs = { ...given };
    const reading = inTurn([...this.#inputs], ([name, lease]) => {
      const tensor = lease.read(given[name]!.datatype, given[name]!.shape);
      if (tensor instanceof Promise) return tensor.then((read) => setOwn(inputs, name, read));
      setOwn(inputs, name, tensor);
      return undefined;
    });
    return reading ? reading.then(() => inputs) : inputs;
  }

  /** Writes the outputs that were asked for in shared memory, and replaces each in `outputs` by a reference. */
  write(outputs: Tensors): Promise<void> | undefined {
    return inTurn([...this.#outputs], ([name, { lease, range }]) => {
      const tensor = getOwn(outputs, name);
      if (!tensor) return undefined;
      setOwn(outputs, name, Tensor.reference(tensor.datatype, tensor.shape, range));
      return lease.write(tensor);
    });
  }

  release(): void {
    for (const lease of this.#inputs.values()) lease.release();
    for (const { lease } of this.#outputs.values()) lease.release();
  }
}

/** One step after another, so that none is still running when a failure is reported. Synchronous while they are. */
function inTurn<T>(items: readonly T[], step: (item: T) => Promise<void> | undefined): Promise<void> | undefined {
  for (const [index, item] of items.entries()) {
    const running = step(item);
    if (running) return running.then(() => inTurn(items.slice(index + 1), step));
  }
  return undefined;
}
