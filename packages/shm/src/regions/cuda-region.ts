import { checkOptionNames } from "@x/client/internal";
import { quote } from "@x/protocol/internal";
import { becomesTrue } from "../clean-up.js";
import { DeviceMemory } from "../memory/device-memory.js";
import { isGeneratedKey } from "../memory/owned-objects.js";
import { Region, regionName } from "./region.js";
import type { Departure } from "./registrations.js";

/** What {@link CudaRegion.create} takes. */
export interface CreateCudaRegionOptions {
  readonly byteSize: number;
  /** The GPU's index in this process. 0 by default. */
  readonly deviceId?: number | undefined;
  /** The same GPU's index in the server, if its CUDA_VISIBLE_DEVICES differs. */
  readonly serverDeviceId?: number | undefined;
  /** The name to register under. Unique by default. */
  readonly name?: string | undefined;
}

const CREATE_NAMES = new Set<keyof CreateCudaRegionOptions>(["byteSize", "deviceId", "serverDeviceId", "name"]);

/** Memory that a server may use, kept from the collector: once freed, it would be handed to our next allocation. */
const held = new Set<DeviceMemory>();

/**
 * Whether a server has let go of a region. One that is still in use stays listed after it has been unregistered. A
 * server that cannot be reached may be alive behind a broken link or proxy, so only its own answer counts.
 */
async function hasLetGo(name: string, departure: Departure, unanswered: boolean): Promise<boolean> {
  const { server, options, failure, wasEarlier } = departure;
  if (failure) return false;
  if (wasEarlier && !unanswered) return true;
  const isGone = async () => (await server.getCudaSharedMemoryStatus(options)).every((region) => region.name !== name);
  return becomesTrue(isGone).catch(() => false);
}

/**
 * Memory on a GPU, for a server in another process on the same machine. JavaScript cannot see it, so tensors are
 * copied in with `write()` and out with `tensor.read()`.
 * @example
 * await using region = CudaRegion.create({ byteSize: 1 << 20, deviceId: 0 });
 * await region.register(client);
 * await client.infer("resnet", { image: await region.write(image) });
 */
export class CudaRegion extends Region {
  readonly deviceId: number;
  readonly #memory: DeviceMemory;

  private constructor(name: string, memory: DeviceMemory, serverDeviceId: number) {
    const { byteSize, ipcHandle: rawHandle } = memory;
    super(
      name,
      {
        origin: 0,
        byteSize,
        write: (offset, source) => memory.write(offset, source),
        read: (offset, target) => memory.read(offset, target),
        async release(departures, unanswered) {
          const outcomes = await Promise.all(departures.map((departure) => hasLetGo(name, departure, unanswered)));
          if (outcomes.every(Boolean)) {
            held.delete(memory);
            return memory.close();
          }
          process.emitWarning(
            `CUDA region ${quote(name)} keeps its ${byteSize} bytes until this process ends, because a server may ` +
              "still be using them. Let its calls finish, and close it while its servers can be reached.",
            "SharedMemoryWarning",
          );
        },
      },
      {
        register: (server, options) =>
          server.registerCudaSharedMemory(name, { ...options, rawHandle, deviceId: serverDeviceId, byteSize }),
        unregister: (server, options) => server.unregisterCudaSharedMemory(name, options),
        isSame: async (_server, _options, wasRegistered) => wasRegistered || isGeneratedKey(`/${name}`),
      },
    );
    this.deviceId = memory.deviceId;
    this.#memory = memory;
    held.add(memory);
  }

  /** Allocates zeroed memory on a device. Says what is missing when there is no driver or no such device. */
  static create(options: CreateCudaRegionOptions): CudaRegion {
    checkOptionNames(options, CREATE_NAMES, "CudaRegion.create");
    const { byteSize, deviceId = 0, serverDeviceId = deviceId, name } = options;
    return new CudaRegion(regionName(name), DeviceMemory.allocate(byteSize, deviceId), serverDeviceId);
  }

  /** The 64 bytes of the IPC handle, by which another process opens this memory. */
  get rawHandle(): Uint8Array {
    return this.#memory.ipcHandle;
  }

  /** Waits for work that other CUDA code in this process has queued on the device. `write()` does so by itself. */
  synchronize(): Promise<void> {
    return this.#memory.synchronize();
  }
}
