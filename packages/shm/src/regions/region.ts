import type { CallOptions, InferenceClient } from "@x/client";
import { checkOptionNames } from "@x/client/internal";
import {
  type Datatype,
  InferenceError,
  type Shape,
  type SharedMemoryOwner,
  type SharedMemoryRange,
  Tensor,
  tensorFromBytes,
  type TensorLike,
  tensorToBytes,
} from "@x/protocol";
import {
  allocateBytes,
  asTensor,
  checkDatatype,
  type Deferred,
  deferred,
  describeValue,
  elementCount,
  elementSize,
  invalidArgument,
  quote,
  readByteStrings,
} from "@x/protocol/internal";
import { checkRange } from "../memory/checks.js";
import { generateName } from "../memory/owned-objects.js";
import { usedBytes } from "../used-bytes.js";
import { type Departure, type RegionCalls, Registrations } from "./registrations.js";

/** Where in a region a tensor starts: a number of bytes, or `{ offset }`. The start of the region by default. */
export type Position = number | { readonly offset?: number | undefined };

const POSITION_NAMES = new Set(["offset"]);

/** What differs between the memory of a system region and of a CUDA region. */
export interface Storage {
  /** Where the region starts in the memory that servers are given. The offsets below and in ranges include it. */
  readonly origin: number;
  readonly byteSize: number;
  /** Throws if the memory can no longer be trusted. */
  check?(): void;
  write(offset: number, source: Uint8Array): Promise<void> | void;
  read(offset: number, target: Uint8Array): Promise<void> | void;
  /** The bytes in place, where this process can see them. */
  view?(offset: number, byteSize: number): Uint8Array;
  /** Lets go of the memory. `unanswered` means that a server may still be working on a request that names it. */
  release(departures: readonly Departure[], unanswered: boolean): Promise<void> | void;
}

/** The name that an option asks for, or a unique one. */
export function regionName(name: string | undefined): string {
  if (name === undefined) return generateName();
  if (typeof name === "string" && name !== "") return name;
  throw invalidArgument(`a region's name must be a string that is not empty, but got ${describeValue(name)}`);
}

/** Memory that this process shares with servers, so that tensors travel by reference. */
export abstract class Region implements AsyncDisposable {
  /** The name that the region is registered under. */
  readonly name: string;
  readonly byteSize: number;
  readonly #label: string;
  readonly #storage: Storage;
  readonly #registrations: Registrations;
  readonly #owner: SharedMemoryOwner;
  /** Calls and copies in flight. */
  #users = 0;
  #unanswered = false;
  #idle: Deferred<void> | undefined;
  #closing: Promise<void> | undefined;
  #released = false;

  /** @internal */
  protected constructor(name: string, storage: Storage, calls: RegionCalls) {
    this.name = name;
    this.byteSize = storage.byteSize;
    this.#label = `shared memory region ${quote(name)}`;
    this.#storage = storage;
    this.#registrations = new Registrations(calls);
    this.#owner = {
      isRegisteredAt: (address) => this.#registrations.has(address),
      borrow: () => this.#borrow(),
      tensorAt: (range, datatype, shape) => this.#outputAt(range, datatype, shape),
      read: (range, datatype, shape) => this.#read(range, datatype, shape),
    };
  }

  /** Whether `close()` has been called. */
  get closed(): boolean {
    return this.#closing !== undefined;
  }

  /**
   * Makes the region known to a client's server. With several replicas, it goes to each one that can reach the memory,
   * and calls that use it go only to those. Call it again after a server has restarted.
   */
  async register(client: InferenceClient, options: CallOptions = {}): Promise<void> {
    const done = this.#borrow();
    await this.#registrations.add(client, options).finally(() => done(true));
  }

  /** Unregisters the region from a client's servers, or from every server that has it. `close()` does this too. */
  unregister(client?: InferenceClient, options: CallOptions = {}): Promise<void> {
    return this.#registrations.remove(client, options);
  }

  /** A range for a server to write an output to: `outputs: { name: { into: region.slice(offset, byteSize) } }`. */
  slice(offset = 0, byteSize = this.byteSize - offset): SharedMemoryRange {
    this.#checkOpen();
    return this.#range(offset, byteSize);
  }

  /**
   * The tensor at `position`, to send by reference. In a system region it is a view to fill in place. BYTES and CUDA
   * memory have no view, so there its `data` throws: see `write()` and `tensor.read()`.
   */
  tensor<D extends Datatype>(datatype: D, shape: Shape, position?: Position): Tensor<D> {
    this.#checkOpen();
    const range = this.#rangeFor(checkDatatype(datatype, "the tensor"), shape, position);
    if (datatype === "BYTES") {
      if (this.#storage.view) return this.#outputAt(range, datatype, shape) as Tensor<D>;
      throw invalidArgument("the size of BYTES in CUDA memory is not known; use write() or read()");
    }
    if (this.#storage.view && range.offset % elementSize(datatype) !== 0) {
      throw invalidArgument(
        `a view of ${datatype} must start at a multiple of ${elementSize(datatype)} bytes, but the offset is ${offsetOf(position)}`,
      );
    }
    return this.#tensorAt(range, datatype, shape) as Tensor<D>;
  }

  /** Copies a tensor to `position`, and returns a tensor that refers to the copy, to send by reference. */
  async write<D extends Datatype>(tensor: TensorLike<D>, position?: Position): Promise<Tensor<D>> {
    const source = asTensor(tensor, "the tensor to write");
    const bytes = tensorToBytes(source);
    const range = this.#range(offsetOf(position), bytes.length);
    const done = this.#borrow();
    try {
      await this.#storage.write(range.offset, bytes);
      return this.#tensorAt(range, source.datatype, source.shape) as Tensor<D>;
    } finally {
      done(true);
    }
  }

  /** Copies the tensor at `position` into ordinary memory. */
  async read<D extends Datatype>(datatype: D, shape: Shape, position?: Position): Promise<Tensor<D>> {
    const range = this.#rangeFor(checkDatatype(datatype, "the tensor"), shape, position);
    return (await this.#read(range, datatype, shape)) as Tensor<D>;
  }

  /**
   * Waits for the calls that are using the region, unregisters it and frees it. Views then have length 0. It may be
   * called any number of times, and does not fail because a server has gone.
   */
  close(): Promise<void> {
    return (this.#closing ??= this.#close());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #close(): Promise<void> {
    await this.#drain();
    await this.#registrations.clear(async (departures) => {
      // A caller that was just answered may have begun to read its result.
      await this.#drain();
      this.#released = true;
      await this.#storage.release(departures, this.#unanswered);
    });
  }

  async #drain(): Promise<void> {
    while (this.#users > 0) {
      await (this.#idle = deferred()).promise;
      // Lets the last call's result reach its caller while its views still have their bytes.
      await new Promise(setImmediate);
    }
  }

  #checkOpen(isOver = this.closed): void {
    if (isOver) throw new InferenceError("FAILED_PRECONDITION", `${this.#label} is closed`, { delivery: "not-run" });
  }

  #borrow(isOver = this.closed): (finished: boolean) => void {
    this.#checkOpen(isOver);
    this.#storage.check?.();
    this.#users++;
    return (finished) => {
      if (!finished) this.#unanswered = true;
      if (--this.#users === 0) this.#idle?.resolve();
    };
  }

  #range(offset: number, byteSize: number): SharedMemoryRange {
    checkRange(offset, byteSize, this.byteSize, this.#label);
    return { region: this.name, offset: this.#storage.origin + offset, byteSize, owner: this.#owner };
  }

  /** Exactly the tensor's bytes or, for BYTES, all that it could take. */
  #rangeFor(datatype: Datatype, shape: Shape, position: Position | undefined): SharedMemoryRange {
    const offset = offsetOf(position);
    const count = elementCount(shape);
    return this.#range(offset, datatype === "BYTES" ? this.byteSize - offset : count * elementSize(datatype));
  }

  /** A server reports an output's shape but not its size. Knowing the size lets the output be sent on as an input. */
  #outputAt(range: SharedMemoryRange, datatype: Datatype, shape: Shape): Tensor {
    this.#checkOpen(this.#released);
    const byteSize = this.#usedBytes(range, datatype, shape);
    return this.#tensorAt(byteSize === range.byteSize ? range : { ...range, byteSize }, datatype, shape);
  }

  #usedBytes(range: SharedMemoryRange, datatype: Datatype, shape: Shape): number {
    const bytes = datatype === "BYTES" ? this.#storage.view?.(range.offset, range.byteSize) : undefined;
    return usedBytes({ datatype, shape }, range.byteSize, bytes, `the tensor in ${this.#label}`);
  }

  #tensorAt(range: SharedMemoryRange, datatype: Datatype, shape: Shape): Tensor {
    const canView = datatype !== "BYTES" && range.offset % elementSize(datatype) === 0;
    const bytes = canView ? this.#storage.view?.(range.offset, range.byteSize) : undefined;
    if (bytes === undefined) return Tensor.reference(datatype, [...shape], range);
    const { data } = tensorFromBytes(datatype, [...shape], bytes, { subject: this.#label });
    return new Tensor(datatype, [...shape], data, range);
  }

  async #read(range: SharedMemoryRange, datatype: Datatype, shape: Shape): Promise<Tensor> {
    const done = this.#borrow(this.#released);
    try {
      const bytes = allocateBytes(this.#usedBytes(range, datatype, shape));
      await this.#storage.read(range.offset, bytes);
      this.#storage.check?.();
      const subject = `the tensor in ${this.#label}`;
      if (datatype !== "BYTES") return tensorFromBytes(datatype, [...shape], bytes, { subject });
      return new Tensor(datatype, [...shape], readByteStrings(bytes, elementCount(shape), subject));
    } finally {
      done(true);
    }
  }
}

function offsetOf(position: Position | undefined): number {
  if (typeof position !== "object") return position ?? 0;
  checkOptionNames(position, POSITION_NAMES, "a position in a region");
  return position.offset ?? 0;
}
