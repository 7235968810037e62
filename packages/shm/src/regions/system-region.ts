import { checkOptionNames } from "@x/client/internal";
import { describeValue, invalidArgument } from "@x/protocol/internal";
import { checkCount, normalizeKey } from "../memory/checks.js";
import { Mapping } from "../memory/mapping.js";
import {
  closeObject,
  createObject,
  generateName,
  isGeneratedKey,
  removeAbandonedObjects,
} from "../memory/owned-objects.js";
import { Region, regionName } from "./region.js";

/** What {@link SystemRegion.create} takes. */
export interface CreateSystemRegionOptions {
  readonly byteSize: number;
  /** The name to register under. Unique by default. */
  readonly name?: string | undefined;
  /** The object's name in the operating system, such as `/my_region`. Unique by default. It must not exist yet. */
  readonly key?: string | undefined;
  /** Permission bits. `0o600` by default; `0o660` or `0o666` lets in a server that runs as another user. */
  readonly mode?: number | undefined;
}

/** What {@link SystemRegion.open} takes. */
export interface OpenSystemRegionOptions {
  readonly key: string;
  /** The name to register under. Unique by default. */
  readonly name?: string | undefined;
  /** Where in the object the region starts. A multiple of 8, so that views are aligned. */
  readonly offset?: number | undefined;
  /** The rest of the object by default. */
  readonly byteSize?: number | undefined;
}

const CREATE_NAMES = new Set<keyof CreateSystemRegionOptions>(["byteSize", "name", "key", "mode"]);
const OPEN_NAMES = new Set<keyof OpenSystemRegionOptions>(["key", "name", "offset", "byteSize"]);

interface Placement {
  readonly name: string;
  readonly key: string;
  readonly offset: number;
  readonly byteSize: number;
}

/**
 * System shared memory, for a server on the same machine.
 * @example
 * await using region = SystemRegion.create({ byteSize: 1 << 20 });
 * await region.register(client);
 * const image = region.tensor("FP32", [1, 3, 224, 224]); // fill image.data in place
 * await client.infer("resnet", { image });
 */
export class SystemRegion extends Region {
  /** The object's name in the operating system, by which other processes open it. */
  readonly key: string;
  /** The whole region. Its length is 0 once the region is closed. */
  readonly buffer: ArrayBuffer;

  private constructor(mapping: Mapping, { name, key, offset, byteSize }: Placement) {
    const buffer = mapping.view(offset, byteSize);
    // Triton 2.51 adds a registration's offset twice, and so reads and writes the wrong bytes. It is always sent 0.
    const registered = { key, offset: 0, byteSize: offset + byteSize };
    super(
      name,
      {
        origin: offset,
        byteSize,
        check: () => mapping.checkIntact(),
        write: (start, source) => mapping.write(start, source),
        read: (start, target) => mapping.read(start, target),
        view: (start, size) => new Uint8Array(buffer, start - offset, size),
        // A server that is still working has a mapping of its own, which outlives ours.
        release: () => closeObject(mapping),
      },
      {
        register: (server, options) => server.registerSystemSharedMemory(name, { ...options, ...registered }),
        unregister: (server, options) => server.unregisterSystemSharedMemory(name, options),
        async isSame(server, options, wasRegistered) {
          // Under names that the program chose, the server may hold an earlier run's object, long since removed.
          if (!wasRegistered && !isGeneratedKey(key) && !isGeneratedKey(`/${name}`)) return false;
          const [found] = await server.getSystemSharedMemoryStatus(name, options);
          return found?.key === key && found.offset === 0 && found.byteSize === registered.byteSize;
        },
      },
    );
    this.key = key;
    this.buffer = buffer;
  }

  /** Creates a zeroed region with all its space reserved. It is removed on `close()` or when the process ends. */
  static create(options: CreateSystemRegionOptions): SystemRegion {
    checkOptionNames(options, CREATE_NAMES, "SystemRegion.create");
    const { byteSize, mode } = options;
    const generated = generateName();
    const name = regionName(options.name ?? generated);
    const key = normalizeKey(options.key ?? generated);
    removeAbandonedObjects();
    return SystemRegion.#over(createObject(key, byteSize, mode), { name, key, offset: 0, byteSize });
  }

  /** Opens an object that this or another process created. `close()` leaves the object to its creator. */
  static open(options: OpenSystemRegionOptions): SystemRegion {
    checkOptionNames(options, OPEN_NAMES, "SystemRegion.open");
    const key = normalizeKey(options.key);
    const name = regionName(options.name);
    const { offset = 0 } = options;
    if (offset % 8 !== 0)
      throw invalidArgument(`a region's offset must be a multiple of 8, but got ${describeValue(offset)}`);
    const mapping = Mapping.open(key);
    const { byteSize = mapping.byteSize - offset } = options;
    return SystemRegion.#over(mapping, { name, key, offset, byteSize });
  }

  static #over(mapping: Mapping, placement: Placement): SystemRegion {
    try {
      const region = new SystemRegion(mapping, placement);
      checkCount("byteSize", region.byteSize, 1);
      return region;
    } catch (error) {
      closeObject(mapping);
      throw error;
    }
  }
}
