import {
  type Datatype,
  InferenceError,
  type Limits,
  type SharedMemoryRange,
  type Tensor,
  tensorFromBytes,
  tensorToBytes,
} from "@x/protocol";
import {
  allocateBytes,
  checkLimit,
  elementCount,
  elementSize,
  formatShape,
  invalidArgument,
} from "@x/protocol/internal";
import type { RegionLease } from "../contracts/shared-memory.js";
import type { ClientMemory } from "./client-memory.js";

/** What the leases of one server have copied out and not yet released. */
export interface ReadBudget {
  readonly limits: Limits;
  heldBytes: number;
}

/** One request's use of one range of a client's region. */
export class Lease implements RegionLease {
  readonly #range: SharedMemoryRange;
  readonly #subject: string;
  readonly #budget: ReadBudget;
  readonly #onRelease: () => void;
  #memory: ClientMemory | undefined;
  #heldBytes = 0;

  constructor(
    memory: ClientMemory,
    range: SharedMemoryRange,
    subject: string,
    budget: ReadBudget,
    onRelease: () => void,
  ) {
    this.#memory = memory;
    this.#range = range;
    this.#subject = subject;
    this.#budget = budget;
    this.#onRelease = onRelease;
  }

  read(datatype: Datatype, shape: number[]): Tensor | Promise<Tensor> {
    const memory = this.#open();
    const subject = this.#subject;
    const { offset, byteSize } = this.#range;
    const { limits, heldBytes } = this.#budget;
    const expected = datatype === "BYTES" ? byteSize : elementCount(shape, subject) * elementSize(datatype);
    if (byteSize !== expected) {
      throw invalidArgument(
        `input byte size mismatch for ${subject}. Expected ${expected} bytes for ${datatype} ${formatShape(shape)}, ` +
          `got ${byteSize} in shared memory`,
      );
    }
    // A request of a few bytes can name any amount of shared memory.
    const total = heldBytes + byteSize;
    checkLimit(limits, "maxSharedInputBytes", total, `with ${subject}, the inputs held from shared memory would be`);
    const bytes = allocateBytes(byteSize);
    this.#budget.heldBytes = total;
    this.#heldBytes += byteSize;
    const decode = () => tensorFromBytes(datatype, shape, bytes, { subject, limits });
    return memory.read(offset, bytes)?.then(decode) ?? decode();
  }

  write(tensor: Tensor): Promise<void> | undefined {
    const memory = this.#open();
    const { offset, byteSize } = this.#range;
    const bytes = tensorToBytes(tensor);
    if (bytes.length <= byteSize) return memory.write(offset, bytes);
    throw new InferenceError(
      "INTERNAL",
      `shared memory size specified with the request for ${this.#subject} (${byteSize} bytes) should be at least ` +
        `${bytes.length} bytes to hold the results`,
    );
  }

  release(): void {
    if (this.#memory === undefined) return;
    this.#memory = undefined;
    this.#budget.heldBytes -= this.#heldBytes;
    this.#onRelease();
  }

  // After a release the descriptor may have been closed, and its number given to another file.
  #open(): ClientMemory {
    if (this.#memory) return this.#memory;
    throw new InferenceError("INTERNAL", `the shared memory of ${this.#subject} was used after its request ended`);
  }
}
