import {
  type CudaRegionRegistration,
  type CudaRegionStatus,
  DEFAULT_LIMITS,
  InferenceError,
  type Limits,
  type SharedMemoryRange,
  type SystemRegionStatus,
} from "@x/protocol";
import { checkLimit, invalidArgument, quote } from "@x/protocol/internal";
import type { RegionLease, SharedMemoryRegistry } from "../contracts/shared-memory.js";
import type { ClientMemory } from "./client-memory.js";
import { openCudaMemory } from "./cuda-memory.js";
import { Lease, type ReadBudget } from "./lease.js";
import { openSystemMemory } from "./system-memory.js";

/** How a server treats client shared memory. */
export interface SharedMemoryRegistryOptions {
  /** Whether clients may register regions: `--allow-client-shm`. */
  readonly allowed: boolean;
  readonly limits?: Limits | undefined;
}

interface StatusByKind {
  system: SystemRegionStatus;
  cuda: CudaRegionStatus;
}
type Kind = keyof StatusByKind;

interface Entry {
  readonly kind: Kind;
  readonly status: StatusByKind[Kind];
  readonly memory: ClientMemory;
  leases: number;
  /** It goes on serving, new requests too, until its last lease is released. */
  unregistered: boolean;
}

const isCount = (value: number): boolean => Number.isSafeInteger(value) && value >= 0;

class Registry implements SharedMemoryRegistry {
  readonly #allowed: boolean;
  readonly #budget: ReadBudget;
  /** System and CUDA regions share one namespace. */
  readonly #entries = new Map<string, Entry>();

  constructor({ allowed, limits = DEFAULT_LIMITS }: SharedMemoryRegistryOptions) {
    this.#allowed = allowed;
    this.#budget = { limits, heldBytes: 0 };
  }

  systemStatus(name: string): SystemRegionStatus[] {
    return this.#status("system", name);
  }

  cudaStatus(name: string): CudaRegionStatus[] {
    return this.#status("cuda", name);
  }

  async registerSystem({ name, key, offset, byteSize }: SystemRegionStatus): Promise<void> {
    const status = { name, key, offset, byteSize };
    this.#checkNew(name, offset, byteSize);
    this.#add("system", status, openSystemMemory(status));
  }

  async registerCuda(region: CudaRegionRegistration): Promise<void> {
    const { name, deviceId, byteSize } = region;
    this.#checkNew(name, 0, byteSize);
    const memory = await openCudaMemory(region);
    try {
      // Another registration may have come in meanwhile.
      this.#checkNew(name, 0, byteSize);
    } catch (error) {
      await memory.close();
      throw error;
    }
    this.#add("cuda", { name, deviceId, byteSize }, memory);
  }

  async unregisterSystem(name: string): Promise<void> {
    this.#checkAllowed();
    await this.#unregister(this.#select("system", name));
  }

  async unregisterCuda(name: string): Promise<void> {
    this.#checkAllowed();
    await this.#unregister(this.#select("cuda", name));
  }

  lease(range: SharedMemoryRange, subject: string): RegionLease {
    const { region, offset, byteSize } = range;
    const entry = this.#entries.get(region);
    if (entry === undefined) {
      throw new InferenceError("NOT_FOUND", `Unable to find shared memory region: ${quote(region)}`);
    }
    const size = entry.status.byteSize;
    const isInside = isCount(offset) && offset < size;
    if (!isInside || !isCount(byteSize) || byteSize > size - offset) {
      throw invalidArgument(
        `Invalid offset${isInside ? " + byte size" : ""} for shared memory region: ${quote(region)}: ${subject} is ` +
          `${byteSize} bytes at offset ${offset}, but the region has ${size} bytes`,
      );
    }
    entry.leases++;
    return new Lease(entry.memory, range, subject, this.#budget, () => {
      entry.leases--;
      // The unregister call has long been answered, so a failure to let go has nobody to go to.
      if (entry.unregistered) this.#unregister([entry]).catch(() => {});
    });
  }

  close(): Promise<void> {
    return this.#unregister([...this.#entries.values()]).catch(() => {});
  }

  #select(kind: Kind, name: string): Entry[] {
    const entries = name === "" ? [...this.#entries.values()] : [this.#entries.get(name)];
    return entries.filter((entry): entry is Entry => entry?.kind === kind);
  }

  #status<K extends Kind>(kind: K, name: string): StatusByKind[K][] {
    const found = this.#select(kind, name).map(({ status }) => ({ ...status }) as StatusByKind[K]);
    if (name === "" || found.length > 0) return found.sort((a, b) => (a.name < b.name ? -1 : 1));
    throw new InferenceError("NOT_FOUND", `Unable to find ${kind} shared memory region: ${quote(name)}`);
  }

  #checkAllowed(): void {
    if (this.#allowed) return;
    throw new InferenceError(
      "UNIMPLEMENTED",
      "Client shared memory is disabled. Start the server with --allow-client-shm=true (allowClientShm) to enable it",
    );
  }

  #checkNew(name: string, offset: number, byteSize: number): void {
    this.#checkAllowed();
    if (name === "") throw invalidArgument("a shared memory region needs a name to be registered under");
    if (this.#entries.has(name)) {
      throw new InferenceError("ALREADY_EXISTS", `shared memory region ${quote(name)} already in manager`);
    }
    if (!isCount(offset) || !isCount(byteSize) || byteSize === 0) {
      throw invalidArgument(
        `failed to register shared memory region ${quote(name)}: invalid args: ${byteSize} bytes at offset ${offset} ` +
          `are not a range; both must be whole numbers below 2^53, and the size at least 1`,
      );
    }
    checkLimit(
      this.#budget.limits,
      "maxRegions",
      this.#entries.size + 1,
      "the number of shared memory regions would be",
    );
  }

  #add(kind: Kind, status: StatusByKind[Kind], memory: ClientMemory): void {
    this.#entries.set(status.name, { kind, status, memory, leases: 0, unregistered: false });
  }

  async #unregister(entries: readonly Entry[]): Promise<void> {
    for (const entry of entries) entry.unregistered = true;
    const unused = entries.filter((entry) => entry.leases === 0);
    for (const entry of unused) this.#entries.delete(entry.status.name);
    await Promise.all(unused.map(async (entry) => entry.memory.close()));
  }
}

/** The regions that clients have registered with one server. */
export function createSharedMemoryRegistry(options: SharedMemoryRegistryOptions): SharedMemoryRegistry {
  return new Registry(options);
}
