import { closeSync, constants, fstatSync, openSync, readSync, writeSync } from "node:fs";
import { InferenceError, type SystemRegionStatus } from "@x/protocol";
import { invalidArgument, messageOf, quote } from "@x/protocol/internal";
import { Mapping, normalizeKey } from "@x/shm/mapping";
import type { ClientMemory } from "./client-memory.js";

/** Triton's Python backend keeps its own state under these keys, and may share this machine. Ours have no key at all. */
const RESERVED_PREFIX = "/triton_python_backend_shm_region_";
/** Node refuses to move 2 GiB in one call. */
const MAX_TRANSFER_BYTES = 2 ** 30;

interface OpenObject extends ClientMemory {
  size(): number;
}

/**
 * A client can shrink its object at any moment, and touching a mapping of what is gone kills a process. So the object is
 * only ever read and written as a file, where a missing part is a short read.
 */
class ObjectFile implements OpenObject {
  readonly #descriptor: number;
  readonly #region: SystemRegionStatus;

  constructor(key: string, region: SystemRegionStatus) {
    // Anyone can put a link or a pipe in this folder.
    this.#descriptor = openSync(`/dev/shm${key}`, constants.O_RDWR | constants.O_NOFOLLOW | constants.O_NONBLOCK);
    this.#region = region;
    if (fstatSync(this.#descriptor).isFile()) return;
    this.close();
    throw new Error("it is not a shared-memory object");
  }

  size(): number {
    return fstatSync(this.#descriptor).size;
  }

  read(offset: number, target: Uint8Array): undefined {
    this.#transfer(readSync, this.#region.offset + offset, target);
  }

  write(offset: number, source: Uint8Array): undefined {
    const position = this.#region.offset + offset;
    // A write past the end would grow the object again, and hide that the rest of it was lost.
    if (this.size() < this.#region.offset + this.#region.byteSize) throw this.#shrunk();
    this.#transfer(writeSync, position, source);
  }

  close(): undefined {
    closeSync(this.#descriptor);
  }

  #transfer(
    move: (descriptor: number, bytes: Uint8Array, start: number, length: number, position: number) => number,
    position: number,
    bytes: Uint8Array,
  ): void {
    for (let done = 0; done < bytes.length;) {
      let moved: number;
      try {
        moved = move(this.#descriptor, bytes, done, Math.min(bytes.length - done, MAX_TRANSFER_BYTES), position + done);
      } catch (cause) {
        const details = `cannot use shared memory region ${quote(this.#region.name)}: ${messageOf(cause)}`;
        const isFull = (cause as NodeJS.ErrnoException).code === "ENOSPC";
        throw new InferenceError(isFull ? "RESOURCE_EXHAUSTED" : "INTERNAL", details, { cause });
      }
      if (moved === 0) throw this.#shrunk();
      done += moved;
    }
  }

  #shrunk(): InferenceError {
    const { name, offset, byteSize } = this.#region;
    return invalidArgument(
      `shared memory region ${quote(name)} was shrunk after it was registered: it needs ${offset + byteSize} bytes, ` +
        `but its object has ${this.size()}`,
    );
  }
}

/** macOS cannot read an object as a file, and does not let anyone resize one, so there a mapping is safe. */
function mapObject(key: string, region: SystemRegionStatus): OpenObject {
  const mapping = Mapping.open(key);
  return {
    size: () => mapping.byteSize,
    read(offset, target) {
      mapping.read(region.offset + offset, target);
    },
    write(offset, source) {
      mapping.write(region.offset + offset, source);
    },
    close() {
      mapping.close();
    },
  };
}

/** Opens a client's system region. It never creates, resizes or removes the object, and on Linux needs no addon. */
export function openSystemMemory(region: SystemRegionStatus): ClientMemory {
  const key = normalizeKey(region.key);
  if (key.startsWith(RESERVED_PREFIX)) {
    throw invalidArgument(
      `cannot register shared memory region ${quote(region.name)} with key ${quote(region.key)} as the key contains ` +
        `the reserved prefix ${quote(RESERVED_PREFIX.slice(1))}`,
    );
  }
  let object: OpenObject;
  try {
    object = process.platform === "linux" ? new ObjectFile(key, region) : mapObject(key, region);
  } catch (cause) {
    const reason = (cause as NodeJS.ErrnoException).syscall ? (cause as NodeJS.ErrnoException).code : messageOf(cause);
    throw new InferenceError("INTERNAL", `Unable to open shared memory region: ${quote(region.key)} (${reason})`, {
      cause,
    });
  }
  const size = object.size();
  if (region.offset <= size && region.byteSize <= size - region.offset) return object;
  void object.close();
  throw invalidArgument(
    `failed to register shared memory region ${quote(region.name)}: invalid args: ${region.byteSize} bytes at offset ` +
      `${region.offset} pass the end of ${quote(region.key)}, which has ${size} bytes`,
  );
}
